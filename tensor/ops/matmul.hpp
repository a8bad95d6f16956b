// The one differentiable product that matmul, addmm and nn::linear are all made of.
#pragma once

#include "pointwise.hpp"

namespace wick {

// Reading an operand as its transpose costs nothing, and makes no view.
struct Transposes {
  bool a = false;
  bool b = false;
};

// x as a product takes it: under autocast, float32 becomes bfloat16.
inline Tensor autocast(const Tensor& x) {
  return detail::modes.autocast && x.dtype() == DType::float32 ? x.to(DType::bfloat16) : x;
}

// a b + addend, in one instruction. The operands are matrices, or batches of them that
// broadcast. The addend may be undefined; if not, it broadcasts to the result.
Tensor product(const Tensor& a, const Tensor& b, Transposes transposes, const Tensor& addend = {});

}  // namespace wick
