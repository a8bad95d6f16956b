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

// A mask is added like any addend, except that where it is -inf, so is the result. A plain sum
// would be NaN there if the product were NaN or +inf. No gradient may come back to such an element.
enum class Addend : std::uint8_t { plain, mask };

// a b + addend, in one instruction. The operands are matrices, or batches of them that
// broadcast. The addend may be undefined; if not, it broadcasts to the result.
Tensor product(const Tensor& a, const Tensor& b, Transposes transposes, const Tensor& addend = {},
               Addend kind = Addend::plain);

}  // namespace wick
