// The arithmetic of a window that slides over an image, for convolution and pooling.
//
// A *tap* is one position in the kernel. Along a row of 5 pixels, with a kernel of 3 taps, a stride
// of 2 and a padding of 1, there are three windows:
//
//   pixel      -1  0  1  2  3  4  5          -1 and 5 are padding
//   output 0    a  b  c
//   output 1          a  b  c
//   output 2                a  b  c
//
// The ops, the validator and the kernels all take their sizes from here, so they cannot disagree.
#pragma once

#include <cmath>

#include "instruction.hpp"

namespace wick {

// The limit on kernel size, stride, padding and dilation. A product of two cannot overflow.
inline constexpr int64_t kMaxWindowSetting = 1 << 24;

// A pooling instruction has no more taps than this, so a kernel can hold a whole window at once.
inline constexpr int64_t kMaxPoolingTaps = 4096;

// The window along one spatial dimension: height (`down`) or width (`across`).
struct Axis {
  int64_t pixels;
  int64_t taps;
  int64_t stride;
  int64_t padding;
  int64_t dilation = 1;

  int64_t padded() const { return pixels + 2 * padding; }
  int64_t reach() const { return dilation * (taps - 1) + 1; }  // from the first tap to the last
  int64_t outputs() const { return (padded() - reach()) / stride + 1; }
  int64_t pixel(int64_t output, int64_t tap) const {
    return output * stride + tap * dilation - padding;
  }
  bool operator==(const Axis&) const = default;
};

struct Window {
  Axis down;
  Axis across;

  int64_t pixels() const { return down.pixels * across.pixels; }
  int64_t taps() const { return down.taps * across.taps; }
  int64_t outputs() const { return down.outputs() * across.outputs(); }
  bool operator==(const Window&) const = default;
};

// The operands of a convolution or pooling instruction, named by their role in the forward op. In a
// backward instruction, each may be the gradient of that tensor: `y` is then dy, and so on.
struct WindowOperands {
  explicit WindowOperands(const Instruction& instruction);

  const View* x;
  const View* y;
  const View* w = nullptr;  // pooling has none
  Window window{};
};

// Sampling positions for resizing a line of pixels: output i lies at  first + i * step  in input
// coordinates. A pixel is a square with its value at the centre, and by default the outer edges of
// the two lines coincide, which gives the half-pixel offsets below. With `align_corners`, the
// centres of the end pixels coincide instead.
struct Stretch {
  // A `factor` above 0 is the exact scale, which `outputs` was rounded down from.
  Stretch(int64_t inputs, int64_t outputs, bool align_corners, double factor) {
    const int64_t less = align_corners ? 1 : 0;
    if (outputs > less)
      step = static_cast<double>(inputs - less) / static_cast<double>(outputs - less);
    if (align_corners) return;
    if (factor > 0 && std::isfinite(1 / factor)) step = 1 / factor;
    first = 0.5 * step - 0.5;
  }

  double first = 0;
  double step = 0;
};

}  // namespace wick
