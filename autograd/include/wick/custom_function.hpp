// An op of your own, with a derivative of your own.
//
//   Tensor cube(const Tensor& x) {
//     return custom_function("cube", [&] { return x * x * x; },
//         wrt(x, [](const Tensor& dy, const Tensor& x) { return dy * 3 * x * x; }, x));
//   }
//
// Give one `wrt` for each input, or one `wrt_all` for them all; op.hpp explains both. With
// `wrt_all`, the forward function may return a std::vector of several results. It runs without
// gradients, so it may do anything, such as read raw memory. Check the rules with `gradcheck`.
//
// A rule has a derivative of its own if it is made of ops on dy, the inputs and `saved_result`. A
// second derivative throws if the rule reads values on the host, or uses a tensor that the forward
// function computed from an input. It also throws if the rule captures anything, since a capture
// may depend on an input, as x.item() does. `constant_captures` says that none does.
#pragma once

#include <wick/op.hpp>

namespace wick {

// A rule whose author vouches for its captures: they depend on no input, and so have no derivative.
//
//   wrt(x, constant_captures([slope](const Tensor& dy) { return dy * slope; }))
template <class Rule>
struct ConstantCaptures : Rule {};
template <class Rule>
ConstantCaptures<Rule> constant_captures(Rule rule) {
  return {std::move(rule)};
}

namespace detail {

template <class Rule>
inline constexpr bool kHasCaptures = !(std::is_empty_v<Rule> || std::is_pointer_v<Rule>);

// Whether a rule has captures that nobody has vouched for.
template <class Rule>
inline constexpr bool kMayCaptureInput = kHasCaptures<Rule>;
template <class Rule>
inline constexpr bool kMayCaptureInput<ConstantCaptures<Rule>> = false;

// One call of a custom function. It runs the user's code, and watches what that depends on.
class CustomCall {
 public:
  using Tensors = std::vector<Tensor>;

  CustomCall(const char* name, const Tensors& inputs);

  Tensors run_forward(const std::function<Tensors()>& forward);

  // `d`, with a rule that goes through `run_rule`.
  template <class Rule, class... Needs>
  auto watched(const Derivative<Rule, Needs...>& d) const {
    auto rule = [call = *this, rule = d.rule](const Tensor& dy, const auto&... saved) -> Tensor {
      const auto run = [&](const Tensors& dys) { return Tensors{rule(dys[0], saved...)}; };
      return call.run_rule(run, {dy}, kMayHoldNumbers<Rule, Needs...>, kMayCaptureInput<Rule>)[0];
    };
    return Derivative<decltype(rule), Needs...>{d.input, std::move(rule), d.needs};
  }

  template <class Rule, class... Needs>
  auto watched(const JointDerivative<Rule, Needs...>& d) const {
    auto rule = [call = *this, rule = d.rule](const BackwardContext& context,
                                              const auto&... saved) {
      const auto run = [&](const Tensors& dys) -> Tensors {
        return rule(BackwardContext(*context.joint_, dys, context.is_needed_), saved...);
      };
      return call.run_rule(run, context.gradients_, kMayHoldNumbers<Rule, Needs...>,
                           kMayCaptureInput<Rule>);
    };
    return JointDerivative<decltype(rule), Needs...>{d.inputs, std::move(rule), d.needs};
  }

 private:
  // Whether a plain number can reach the rule: among its captures, or as a saved Operand.
  template <class Rule, class... Needs>
  static constexpr bool kMayHoldNumbers =
      kHasCaptures<Rule> || (std::same_as<Needs, Operand> || ...);

  Tensors run_rule(const std::function<Tensors(const Tensors&)>& rule, const Tensors& dys,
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

// One `wrt_all`. Like `forward`, it returns a Tensor or a std::vector<Tensor>.
template <class Forward, class Rule, class... Needs>
auto custom_function(const char* name, const Forward& forward,
                     const detail::JointDerivative<Rule, Needs...>& derivative) {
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
