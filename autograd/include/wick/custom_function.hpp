// An op of your own, with a derivative of your own.
//
//   Tensor cube(const Tensor& x) {
//     return custom_function("cube", [&] { return x * x * x; },
//         wrt(x, [](const Tensor& dy, const Tensor& x) { return dy * 3 * x * x; }, x));
//   }
//
// Give one `wrt` for each input, or one `wrt_all` for them all; op.hpp explains both. With
// `wrt_all`, the forward function may return a std::vector of several results. The forward function
// runs without recording, so it may do anything, such as read raw memory. Check your backward
// functions with `gradcheck`.
//
// A backward function can itself be differentiated if it is made of ops on dy, the inputs and
// `saved_result`. A second derivative throws if the backward function reads values on the host, or
// uses a tensor that the forward function computed from an input. It also throws if the backward
// function captures anything, since a capture may depend on an input, as x.item() does. Use
// `constant_captures` to promise that no capture does.
#pragma once

#include <wick/op.hpp>

namespace wick {

// Marks a backward function whose captures depend on no input, and so are constants to autograd.
//
//   wrt(x, constant_captures([scale](const Tensor& dy) { return dy * scale; }))
template <class Backward>
struct ConstantCaptures : Backward {};
template <class Backward>
ConstantCaptures<Backward> constant_captures(Backward backward) {
  return {std::move(backward)};
}

namespace detail {

template <class Backward>
inline constexpr bool kHasCaptures = !(std::is_empty_v<Backward> || std::is_pointer_v<Backward>);

// Whether a backward function has captures and is not wrapped in `constant_captures`.
template <class Backward>
inline constexpr bool kMayCaptureInput = kHasCaptures<Backward>;
template <class Backward>
inline constexpr bool kMayCaptureInput<ConstantCaptures<Backward>> = false;

// One call of a custom function. It runs the user's code, and tracks that code's dependencies.
class CustomCall {
 public:
  using Tensors = std::vector<Tensor>;

  CustomCall(const char* name, const Tensors& inputs);

  Tensors run_forward(const std::function<Tensors()>& forward);

  // A copy of `d` whose backward function is called through `run_backward`.
  template <class Backward, class... Needs>
  auto watched(const Derivative<Backward, Needs...>& d) const {
    auto wrapped = [call = *this, backward = d.backward](
                       const Tensor& dy, const Unpacked<Needs>&... saved) -> Tensor {
      const auto run = [&](const Tensors& dys) { return Tensors{backward(dys[0], saved...)}; };
      return call.run_backward(run, {dy}, kMayHoldNumbers<Backward, Needs...>,
                               kMayCaptureInput<Backward>)[0];
    };
    return Derivative<decltype(wrapped), Needs...>{d.input, std::move(wrapped), d.needs};
  }

  template <class Backward, class... Needs>
  auto watched(const JointDerivative<Backward, Needs...>& d) const {
    auto wrapped = [call = *this, backward = d.backward](const BackwardContext& context,
                                                         const Unpacked<Needs>&... saved) {
      const auto run = [&](const Tensors& dys) -> Tensors {
        return backward(BackwardContext(*context.joint_, dys, context.is_needed_), saved...);
      };
      return call.run_backward(run, context.gradients_, kMayHoldNumbers<Backward, Needs...>,
                               kMayCaptureInput<Backward>);
    };
    return JointDerivative<decltype(wrapped), Needs...>{d.inputs, std::move(wrapped), d.needs};
  }

 private:
  // Whether a plain number can reach the backward function: as a capture, or as a saved Operand.
  template <class Backward, class... Needs>
  static constexpr bool kMayHoldNumbers =
      kHasCaptures<Backward> || (std::same_as<Needs, Operand> || ...);

  Tensors run_backward(const std::function<Tensors(const Tensors&)>& backward, const Tensors& dys,
                       bool may_hold_numbers, bool may_capture_input) const;

  const char* name_;
  std::vector<std::shared_ptr<Node>> inputs_;  // the nodes of the inputs that are on the tape
  bool forward_lost_track_ = false;            // see autograd/off_tape.hpp
};

}  // namespace detail

// One result, and a `wrt` for each input. `name` must outlive the tape: pass a string literal.
template <class Forward, class... Derivatives>
Tensor custom_function(const char* name, const Forward& forward,
                       const Derivatives&... derivatives) {
  const Op op(name, derivatives.input...);
  detail::CustomCall call(name, {derivatives.input...});
  const Tensor y = call.run_forward([&] { return std::vector<Tensor>{forward()}; })[0];
  return op.record(y, call.watched(derivatives)...);
}

// With one `wrt_all`. It returns what `forward` does: a Tensor or a std::vector<Tensor>.
template <class Forward, class Backward, class... Needs>
auto custom_function(const char* name, const Forward& forward,
                     const detail::JointDerivative<Backward, Needs...>& derivative) {
  const Op op(name, derivative.inputs);
  detail::CustomCall call(name, derivative.inputs);
  // The braces put one tensor in a list, and leave a list as it is.
  std::vector<Tensor> ys = call.run_forward([&] { return std::vector<Tensor>{forward()}; });
  if constexpr (std::convertible_to<decltype(forward()), Tensor>) {
    return op.record(ys[0], call.watched(derivative));
  } else {
    return op.record(std::move(ys), call.watched(derivative));
  }
}

}  // namespace wick
