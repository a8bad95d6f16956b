// The arithmetic of a sliding window. sliding.hpp has the idea.
#include "sliding.hpp"

namespace wick::nn {

namespace {

void require_at_least(const char* name, Size2d size, int64_t least) {
  constexpr int64_t kMost = 1 << 24;
  if (std::min(size.height, size.width) < least || std::max(size.height, size.width) > kMost) {
    fail<ValueError>("the {} must be from {} to {}, not {}.", name, least, kMost, as_dims(size));
  }
}

}  // namespace

void require_images(const Dims& shape) {
  if ((shape.size() != 3 && shape.size() != 4) || shape.last(2).product() == 0) {
    fail<ShapeError>(
        "it needs images, [batch, channels, height, width] or one without the batch, not {}.",
        shape);
  }
}

Sliding::Sliding(const Dims& shape, Size2d its_kernel, Size2d its_stride, Size2d its_padding,
                 Size2d its_dilation)
    : kernel(its_kernel), stride(its_stride), padding(its_padding), dilation(its_dilation) {
  require_images(shape);
  require_at_least("kernel", kernel, 1);
  require_at_least("stride", stride, 1);
  require_at_least("padding", padding, 0);
  require_at_least("dilation", dilation, 1);
  image = {shape[shape.size() - 2], shape.back()};
  padded = {image.height + 2 * padding.height, image.width + 2 * padding.width};
  const Size2d reach{dilation.height * (kernel.height - 1) + 1,
                     dilation.width * (kernel.width - 1) + 1};
  if (reach.height > padded.height || reach.width > padded.width) {
    fail<ShapeError>("the kernel covers {}, but the padded image is only {}.", as_dims(reach),
                     as_dims(padded));
  }
  output = {(padded.height - reach.height) / stride.height + 1,
            (padded.width - reach.width) / stride.width + 1};
}

Tensor Sliding::pad(const Tensor& x, Scalar value) const {
  if (padding.height == 0 && padding.width == 0) return x.contiguous();
  Tensor result = full(resized(x.shape(), padded), value, options_of(x));
  unpad(result).copy_(x);
  return result;
}

Tensor Sliding::unpad(const Tensor& x) const {
  return x.narrow(-2, padding.height, image.height).narrow(-1, padding.width, image.width);
}

Tensor Sliding::windows(const Tensor& x) const {
  Dims shape = resized(x.shape(), kernel);
  Dims strides = resized(Layout::contiguous(x.shape()).strides,
                         {dilation.height * padded.width, dilation.width});
  shape.push_back(output.height);
  shape.push_back(output.width);
  strides.push_back(stride.height * padded.width);
  strides.push_back(stride.width);
  return x.as_strided(shape, strides);
}

Tensor Sliding::tap(const Tensor& x, int64_t index) const {
  const int64_t offset =
      index / kernel.width * dilation.height * padded.width + index % kernel.width * dilation.width;
  const Dims strides =
      resized(Layout::contiguous(x.shape()).strides, {stride.height * padded.width, stride.width});
  return x.as_strided(resized(x.shape(), output), strides, offset);
}

}  // namespace wick::nn
