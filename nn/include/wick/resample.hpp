// Changing the size of images and sequences without any weights: padding and resizing.
#pragma once

#include <wick/convolution.hpp>

namespace wick::nn {

// Padding [a b c] by 2 at the front gives [0 0 a b c], [c b a b c], [a a a b c] or [b c a b c].
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

// What `pad` fills the new elements with.
struct PadOptions {
  PadMode mode = PadMode::constant;
  Scalar value = 0;  // for PadMode::constant
};

// `amounts` come in pairs, before and after, starting from the last dimension: for an image, left,
// right, top and bottom. With a constant, a negative amount crops.
Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, const PadOptions& options = {});

// A new pixel copies one old pixel, or is a weighted mean of the four around it.
enum class Interpolation : std::uint8_t { nearest, bilinear };

// How `interpolate` finds each new pixel.
struct InterpolateOptions {
  Interpolation mode = Interpolation::nearest;
  // For bilinear: line up the centres of the corner pixels, and not the edges of the images.
  std::optional<bool> align_corners{};
  // For bilinear: when shrinking, average all the old pixels, as Pillow and torchvision do.
  bool antialias = false;
};

// Resizes images [batch, channels, height, width], or one image [channels, height, width].
Tensor interpolate(const Tensor& x, Size2d size, const InterpolateOptions& options = {});

// [..., channels * factor^2, height, width] to [..., channels, height * factor, width * factor]:
// the channels of a pixel become a small square of pixels.
Tensor pixel_shuffle(const Tensor& x, int64_t upscale_factor);

// The new size, and then as in InterpolateOptions.
struct UpsampleOptions {
  std::optional<Size2d> size{};  // give either this
  double scale_factor = 0;       // or this; the size is then rounded down
  Interpolation mode = Interpolation::nearest;
  std::optional<bool> align_corners{};
};

// What the padding modules share. `sides` is as pad's `amounts`, or one number for all of them.
struct Pad : Function {
 protected:
  Pad(const Dims& sides, int64_t rank, const PadOptions& options);
};

// `interpolate` and `pixel_shuffle` as modules.
struct Upsample : Function {
  explicit Upsample(const UpsampleOptions& options);
};
struct PixelShuffle : Function {
  explicit PixelShuffle(int64_t upscale_factor);
};

// `pad` of the last dimension, in each mode. `sides` is {left, right}.
struct ConstantPad1d : Pad {
  ConstantPad1d(const Dims& sides, Scalar value) : Pad(sides, 1, {.value = value}) {}
};
struct ZeroPad1d : Pad {
  explicit ZeroPad1d(const Dims& sides) : Pad(sides, 1, {PadMode::constant}) {}
};
struct ReflectionPad1d : Pad {
  explicit ReflectionPad1d(const Dims& sides) : Pad(sides, 1, {PadMode::reflect}) {}
};
struct ReplicationPad1d : Pad {
  explicit ReplicationPad1d(const Dims& sides) : Pad(sides, 1, {PadMode::replicate}) {}
};
struct CircularPad1d : Pad {
  explicit CircularPad1d(const Dims& sides) : Pad(sides, 1, {PadMode::circular}) {}
};

// `pad` of the last two dimensions. `sides` is {left, right, top, bottom}.
struct ConstantPad2d : Pad {
  ConstantPad2d(const Dims& sides, Scalar value) : Pad(sides, 2, {.value = value}) {}
};
struct ZeroPad2d : Pad {
  explicit ZeroPad2d(const Dims& sides) : Pad(sides, 2, {PadMode::constant}) {}
};
struct ReflectionPad2d : Pad {
  explicit ReflectionPad2d(const Dims& sides) : Pad(sides, 2, {PadMode::reflect}) {}
};
struct ReplicationPad2d : Pad {
  explicit ReplicationPad2d(const Dims& sides) : Pad(sides, 2, {PadMode::replicate}) {}
};
struct CircularPad2d : Pad {
  explicit CircularPad2d(const Dims& sides) : Pad(sides, 2, {PadMode::circular}) {}
};

}  // namespace wick::nn
