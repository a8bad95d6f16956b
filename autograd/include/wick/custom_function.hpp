// An op of your own, with a derivative of your own.
//
//   Tensor cube(const Tensor& x) {
//     return custom_function("cube", [&] { return x * x * x; },
//         wrt(x, [](const Tensor& dy, const Tensor& x) { return dy * 3 * x * x; }, x));
//   }
//
// Give one `wrt` for each input; op.hpp explains it. The forward function runs without
// gradients, so it may do anything, such as read raw memory. Check the rules with `gradcheck`.
#pragma once

#include <wick/op.hpp>

namespace wick {

namespace detail {

// One dy may be on its way to several rules. Wick's own never write to it, but a user's might.
template <class Rule, class... Needs>
auto with_own_gradient(const Derivative<Rule, Needs...>& d) {
  auto rule = [rule = d.rule](const Tensor& dy, const auto&... saved) {
    return rule(dy.clone(), saved...);
  };
  return Derivative<decltype(rule), Needs...>{d.input, std::move(rule), d.needs};
}

}  // namespace detail

// `name` must outlive the tape: pass a string literal.
template <class Forward, class... Derivatives>
Tensor custom_function(const char* name, const Forward& forward,
                       const Derivatives&... derivatives) {
  const Op op(name, derivatives.input...);
  Tensor y;
  {
    const NoGradGuard no_grad;
    // If `forward` handed back an input, a write to the result would change that input unseen.
    y = detail::unshared(forward()).detach();
  }
  return op.record(y, detail::with_own_gradient(derivatives)...);
}

}  // namespace wick
