// The form that most functions of one tensor share: a formula, and a rule for its derivative.
//
// `evaluate` runs a formula on each element, and `fused` does the same for a rule. How they do it
// in one pass over memory is in pointwise.hpp.
//
// Read next: unary.cpp, which fills in this form for relu, exp and the rest.
#pragma once

#include "pointwise.hpp"

namespace wick {

enum class Saves : std::uint8_t { x, y };

// y = formula(x), and dx = rule(dy, x) or rule(dy, y), whichever `saves` names.
template <class Formula, class Rule>
Tensor unary(const char* name, const Tensor& x, DType dtype, Formula formula, Saves saves,
             Rule rule) {
  const Op op(name, x);
  const Tensor y = evaluate(formula, dtype, x);
  return op.record(y, wrt(x, fused(rule), saves == Saves::x ? x : y));
}

// For functions whose results are rarely whole: integers give float32.
template <class Formula, class Rule>
Tensor float_unary(const char* name, const Tensor& x, Formula formula, Saves saves, Rule rule) {
  return unary(name, x, at_least_float(x.dtype()), formula, saves, rule);
}

}  // namespace wick
