// Convolution and pooling along one dimension. A sequence is an image one pixel high, so each op is
// the 2d op between an unsqueeze and a squeeze, which are views.
#include <wick/convolution.hpp>

#include "check.hpp"

namespace wick::nn {

namespace {

Tensor as_images(const Tensor& x) {
  if (x.dim() != 2 && x.dim() != 3) {
    fail<ShapeError>(
        "it needs sequences, [batch, channels, length] or one without the batch, not {}.",
        x.shape());
  }
  return x.unsqueeze(-2);
}

// The weight as a 2d kernel. The channels are checked here, so that an error shows the shapes that
// the user gave.
Tensor as_kernels(const Tensor& weight, const Tensor& x, int64_t dim, int64_t groups) {
  if (weight.dim() != 3)
    fail<ShapeError>("the weight must have 3 dimensions, not be {}.", weight.shape());
  if (groups > 0 && as_images(x).size(-3) / groups != weight.size(dim)) {
    fail<ShapeError>("the input {} has {} channels, which do not fit the weight {}.", x.shape(),
                     x.size(-2), weight.shape());
  }
  return weight.unsqueeze(-2);
}

Pool2dOptions as_2d(int64_t kernel, const Pool1dOptions& options) {
  return {Size2d{1, options.stride.value_or(kernel)}, {0, options.padding}};
}

std::string describe(int64_t kernel, std::optional<int64_t> stride, int64_t padding) {
  return fmt::format("kernel_size={}, stride={}, padding={}", kernel, stride.value_or(kernel),
                     padding);
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv1dOptions& options) {
  const Op op("conv1d", x, weight, bias);
  const Conv2dOptions in_2d{
      {1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups};
  return op.result(
      conv2d(as_images(x), as_kernels(weight, x, 1, options.groups), bias, in_2d).squeeze(-2));
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose1dOptions& options) {
  const Op op("conv_transpose1d", x, weight, bias);
  const ConvTranspose2dOptions in_2d{.stride = {1, options.stride},
                                     .padding = {0, options.padding},
                                     .output_padding = {0, options.output_padding},
                                     .groups = options.groups,
                                     .dilation = {1, options.dilation}};
  return op.result(
      conv_transpose2d(as_images(x), as_kernels(weight, x, 0, 1), bias, in_2d).squeeze(-2));
}

Tensor max_pool1d(const Tensor& x, int64_t kernel, const Pool1dOptions& options) {
  const Op op("max_pool1d", x);
  return op.result(max_pool2d(as_images(x), {1, kernel}, as_2d(kernel, options)).squeeze(-2));
}

Tensor avg_pool1d(const Tensor& x, int64_t kernel, const Pool1dOptions& options) {
  const Op op("avg_pool1d", x);
  return op.result(avg_pool2d(as_images(x), {1, kernel}, as_2d(kernel, options)).squeeze(-2));
}

MaxPool1d::MaxPool1d(int64_t kernel, const Pool1dOptions& options)
    : Function([=](const Tensor& x) { return max_pool1d(x, kernel, options); },
               describe(kernel, options.stride, options.padding)) {}

AvgPool1d::AvgPool1d(int64_t kernel, const Pool1dOptions& options)
    : Function([=](const Tensor& x) { return avg_pool1d(x, kernel, options); },
               describe(kernel, options.stride, options.padding)) {}

}  // namespace wick::nn
