// An op of your own, with a derivative of your own.
//
//   Tensor cube(const Tensor& x) {
//     return custom_function("cube", [&] { return x * x * x; },
//         wrt(x, [](const Tensor& dy, const Tensor& x) { return dy * 3 * x * x; }, x));
//   }
//
// Give one `wrt` for each input; op.hpp explains it. The forward function runs without
// gradients, so it may do anything, such as read raw memory. Check the rules with `gradcheck`.
//
// A rule has a derivative of its own if it is made of ops on dy, the inputs and `saved_result`. If
// it reads values on the host, or uses a tensor that the forward function computed from an input,
// a second derivative throws. Wick cannot see into a plain number that a rule captures, so such a
// number must not depend on an input; `gradgradcheck` finds one that does.
#pragma once

#include <wick/op.hpp>

namespace wick {

namespace detail {

// One call of a custom function. It runs the user's code, and watches what that depends on.
class CustomCall {
 public:
  CustomCall(const char* name, std::initializer_list<Tensor> inputs);

  Tensor run_forward(const std::function<Tensor()>& forward);
  Tensor run_rule(const std::function<Tensor(const Tensor&)>& rule, const Tensor& dy,
                  bool has_only_captures) const;

  // `d`, with a rule that goes through `run_rule`.
  template <class Rule, class... Needs>
  auto watched(const Derivative<Rule, Needs...>& d) const {
    auto rule = [call = *this, rule = d.rule](const Tensor& dy, const auto&... saved) {
      constexpr bool kHasOnlyCaptures = sizeof...(Needs) == 0 && !std::is_empty_v<Rule>;
      return call.run_rule([&](const Tensor& own) -> Tensor { return rule(own, saved...); }, dy,
                           kHasOnlyCaptures);
    };
    return Derivative<decltype(rule), Needs...>{d.input, std::move(rule), d.needs};
  }

 private:
  const char* name_;
  std::vector<std::shared_ptr<Node>> inputs_;  // of those that are on the tape
  bool forward_lost_track_ = false;            // see autograd/off_tape.hpp
};

}  // namespace detail

// `name` must outlive the tape: pass a string literal.
template <class Forward, class... Derivatives>
Tensor custom_function(const char* name, const Forward& forward,
                       const Derivatives&... derivatives) {
  const Op op(name, derivatives.input...);
  detail::CustomCall call(name, {derivatives.input...});
  const Tensor y = call.run_forward([&]() -> Tensor { return forward(); });
  return op.record(y, call.watched(derivatives)...);
}

}  // namespace wick
