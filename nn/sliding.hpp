// A window sliding over an image, as a strided view. Convolution and pooling both start here.
//
// With a kernel 3 wide, a row  a b c d e  is seen as  [a b c] [b c d] [c d e].  Nothing is copied:
// "the next window" and "the next element of this window" are two dimensions with the same stride.
#pragma once

#include <wick/convolution.hpp>

#include "pointwise.hpp"

namespace wick::nn {

struct Sliding {
  // Throws unless the settings make sense and the kernel fits in the padded image.
  Sliding(const Dims& shape, Size2d its_kernel, Size2d its_stride, Size2d its_padding,
          Size2d its_dilation = 1);

  Tensor pad(const Tensor& x, Scalar value) const;  // contiguous
  Tensor unpad(const Tensor& x) const;

  // [..., kernel height, kernel width, output height, output width], over a padded image.
  Tensor windows(const Tensor& x) const;

  // A *tap* is one position in the kernel, counted row by row. Returns a view of the pixel under
  // that tap in every window: [..., output height, output width].
  Tensor tap(const Tensor& x, int64_t index) const;
  int64_t taps() const { return kernel.height * kernel.width; }

  Size2d kernel;
  Size2d stride;
  Size2d padding;
  Size2d dilation;
  Size2d image = 0;
  Size2d padded = 0;
  Size2d output = 0;  // how many windows fit
};

// `shape` with another height and width.
inline Dims resized(Dims shape, Size2d size) {
  shape[shape.size() - 2] = size.height;
  shape[shape.size() - 1] = size.width;
  return shape;
}

inline Dims as_dims(int64_t size) { return size; }
inline Dims as_dims(Size2d size) { return {size.height, size.width}; }
void require_images(const Dims& shape);

// Emits a fused convolution or pooling instruction. Its operands are `inputs`, the three
// `settings`, and `last`. An undefined output or `last` is left out. Kernels take contiguous
// float32 or float64, so any other input is copied first.
void emit_windowed(Opcode opcode, std::initializer_list<Tensor> outputs,
                   std::initializer_list<Tensor> inputs, const std::array<Size2d, 3>& settings,
                   const Tensor& last = {}, bool holds_pairs = false);

}  // namespace wick::nn
