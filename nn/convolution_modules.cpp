// The four convolution modules, which differ only in their options and the function that they call.
#include <wick/convolution.hpp>

#include "default_init.hpp"
#include "sliding.hpp"

namespace wick::nn {

namespace {

template <class Options>
constexpr bool kIsTransposed = requires(Options options) { options.output_padding; };

// [rows, columns / groups, kernel...]
Tensor initial_kernels(int64_t rows, int64_t columns, Dims shape, int64_t groups) {
  if (groups < 1 || rows % groups != 0 || columns % groups != 0) {
    fail<ShapeError>("{} and {} channels do not divide into {} groups.", rows, columns, groups);
  }
  shape.insert(0, columns / groups);
  shape.insert(0, rows);
  check_shape(shape);
  return default_init(shape, shape.last(shape.size() - 1).product());
}

}  // namespace

// A transposed convolution has the weight of the convolution that goes the other way.
template <class Options, auto kApply>
ConvolutionOf<Options, kApply>::ConvolutionOf(int64_t in_channels, int64_t out_channels,
                                              decltype(Options::stride) kernel,
                                              const Options& options)
    : weight(add_parameter("weight",
                           initial_kernels(kIsTransposed<Options> ? in_channels : out_channels,
                                           kIsTransposed<Options> ? out_channels : in_channels,
                                           as_dims(kernel), options.groups))),
      bias(add_parameter("bias", options.bias
                                     ? default_init({out_channels},
                                                    weight.shape().last(weight.dim() - 1).product())
                                     : Tensor())),
      options_(options) {}

template <class Options, auto kApply>
std::string ConvolutionOf<Options, kApply>::extra_repr() const {
  // A sequence's settings are plain numbers, and an image's are pairs.
  const auto text = [](const Dims& sizes) {
    return sizes.size() == 1 ? std::to_string(sizes[0]) : fmt::format("{}", sizes);
  };
  const std::array channels{weight.size(1) * options_.groups, weight.size(0)};
  return fmt::format(
      "{}, {}, kernel_size={}, stride={}, padding={}, dilation={}, groups={}, bias={}",
      channels[kIsTransposed<Options>], channels[!kIsTransposed<Options>],
      text(weight.shape().last(weight.dim() - 2)), text(as_dims(options_.stride)),
      text(as_dims(options_.padding)), text(as_dims(options_.dilation)), options_.groups,
      bias.defined());
}

template class ConvolutionOf<Conv1dOptions, conv1d>;
template class ConvolutionOf<Conv2dOptions, conv2d>;
template class ConvolutionOf<ConvTranspose1dOptions, conv_transpose1d>;
template class ConvolutionOf<ConvTranspose2dOptions, conv_transpose2d>;

}  // namespace wick::nn
