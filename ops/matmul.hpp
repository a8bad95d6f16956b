// The one differentiable matmul that `matmul`, `addmm` and `nn::linear` are all built on.
#pragma once

#include "pointwise.hpp"

namespace wick {

// Reading an operand as its transpose costs nothing, and makes no view.
struct Transposes {
  bool a = false;
  bool b = false;
};

// x as a matmul takes it: under autocast, float32 becomes bfloat16.
inline Tensor autocast(const Tensor& x) {
  return detail::modes.autocast && x.dtype() == DType::float32 ? x.to(DType::bfloat16) : x;
}

// A mask is added like any addend, except that where the mask is -inf, the result is -inf too. A
// plain sum would be NaN there if a b were NaN or +inf. The backward pass does not apply the mask,
// so the caller must see that dy is 0 at such an element, as it is after a softmax.
enum class Addend : std::uint8_t { plain, mask };

// a b + addend, in one instruction. The operands are matrices, or batches of them that
// broadcast. The addend may be undefined; if not, it broadcasts to the result.
Tensor general_matmul(const Tensor& a, const Tensor& b, Transposes transposes,
                      const Tensor& addend = {}, Addend kind = Addend::plain);

}  // namespace wick
