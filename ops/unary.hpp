// The form that most functions of one tensor share: a formula, and a backward function.
//
// `evaluate` runs a formula on each element, and `fused` does the same for the backward function.
// pointwise.hpp explains how each needs only one pass over memory.
//
// Read next: unary.cpp, which fills in this form for relu, exp and the rest.
#pragma once

#include "pointwise.hpp"

namespace wick {

enum class Saves : std::uint8_t { x, y };

// y = f(x), and dx = backward(dy, x) or backward(dy, y), whichever `saves` names.
template <class Formula, class Backward>
Tensor unary(const char* name, const Tensor& x, DType dtype, Formula f, Saves saves,
             Backward backward) {
  const Op op(name, x);
  const Tensor y = evaluate(f, dtype, x);
  return op.record(y, wrt(x, fused(backward), saves == Saves::x ? x : y));
}

// For functions such as exp, whose results are rarely integers: an integer input gives float32.
template <class Formula, class Backward>
Tensor float_unary(const char* name, const Tensor& x, Formula f, Saves saves, Backward backward) {
  return unary(name, x, at_least_float(x.dtype()), f, saves, backward);
}

}  // namespace wick
