// Convolution and pooling over images: [batch, channels, height, width], or one without the batch.
// The 1d versions treat sequences, [batch, channels, length], as images one pixel high.
#pragma once

#include <wick/layers.hpp>

namespace wick::nn {

// A height and a width. One number stands for both.
struct Size2d {
  Size2d(int64_t both) : height(both), width(both) {}
  Size2d(int64_t its_height, int64_t its_width) : height(its_height), width(its_width) {}
  int64_t height;
  int64_t width;
};

// Each side becomes (size + 2 padding - dilation (kernel - 1) - 1) / stride + 1, rounded down. With
// groups, each group of output channels sees only its own group of input channels.
struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
  bool bias = true;  // for the module; the function has a bias if it is given one
};

// The padding may be at most half of the kernel.
struct Pool2dOptions {
  std::optional<Size2d> stride{};  // by default, the kernel's size
  Size2d padding = 0;
};

// The settings of the convolution to be transposed. Each side becomes
// (size - 1) stride - 2 padding + dilation (kernel - 1) + output_padding + 1.
struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;  // picks among the sizes that a stride maps to the same size
  int64_t groups = 1;
  bool bias = true;
  Size2d dilation = 1;
};

// Slides each filter over the image, and takes its dot product with the patch under it. weight is
// [out_channels, in_channels / groups, height, width].
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

// The transpose of conv2d as a linear map: it goes from conv2d's output size back to its input
// size, so a stride enlarges the image. weight is
// [in_channels, out_channels / groups, height, width].
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

// The largest value in each window. Padding is never selected.
Tensor max_pool2d(const Tensor& x, Size2d kernel, const Pool2dOptions& options = {});

// The mean of each window. Padding counts towards the mean, as zeros.
Tensor avg_pool2d(const Tensor& x, Size2d kernel, const Pool2dOptions& options = {});

// Average pooling with windows chosen to give the size `output`, whatever the size of x. An output
// of 1 gives the mean of each channel.
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output);

// What the four convolution modules share: the function kApply, with its weight and bias.
template <class Options, auto kApply>
class ConvolutionOf : public Module {
 public:
  ConvolutionOf(int64_t in_channels, int64_t out_channels, decltype(Options::stride) kernel,
                const Options& options = {});

  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& x) override { return kApply(x, weight, bias, options_); }
  std::string extra_repr() const override;

 private:
  Options options_;
};

// `conv2d` with its weight and bias: Conv2d(in_channels, out_channels, kernel, options).
struct Conv2d : ConvolutionOf<Conv2dOptions, conv2d> {
  using ConvolutionOf::ConvolutionOf;
};

// The same for `conv_transpose2d`.
struct ConvTranspose2d : ConvolutionOf<ConvTranspose2dOptions, conv_transpose2d> {
  using ConvolutionOf::ConvolutionOf;
};

// The pooling functions as modules.
struct MaxPool2d : Function {
  explicit MaxPool2d(Size2d kernel, const Pool2dOptions& options = {});
};
struct AvgPool2d : Function {
  explicit AvgPool2d(Size2d kernel, const Pool2dOptions& options = {});
};
struct AdaptiveAvgPool2d : Function {
  explicit AdaptiveAvgPool2d(Size2d output);
};

// `batch_norm` for images [batch, channels, height, width].
struct BatchNorm2d : BatchNorm {
  explicit BatchNorm2d(int64_t channels, BatchNormOptions options = {})
      : BatchNorm(channels, options, {4}) {}
};

// ---- Along one dimension (sequences.cpp) ----

// As Conv2dOptions.
struct Conv1dOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

// As ConvTranspose2dOptions.
struct ConvTranspose1dOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  int64_t dilation = 1;
};

// As Pool2dOptions.
struct Pool1dOptions {
  std::optional<int64_t> stride{};  // by default, the kernel's size
  int64_t padding = 0;
};

// Like the 2d functions, with a length in place of a height and a width, in x and in the weight.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv1dOptions& options = {});
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose1dOptions& options = {});
Tensor max_pool1d(const Tensor& x, int64_t kernel, const Pool1dOptions& options = {});
Tensor avg_pool1d(const Tensor& x, int64_t kernel, const Pool1dOptions& options = {});

// `conv1d` with its weight and bias: Conv1d(in_channels, out_channels, kernel, options).
struct Conv1d : ConvolutionOf<Conv1dOptions, conv1d> {
  using ConvolutionOf::ConvolutionOf;
};

// The same for `conv_transpose1d`.
struct ConvTranspose1d : ConvolutionOf<ConvTranspose1dOptions, conv_transpose1d> {
  using ConvolutionOf::ConvolutionOf;
};

// The pooling functions as modules.
struct MaxPool1d : Function {
  explicit MaxPool1d(int64_t kernel, const Pool1dOptions& options = {});
};
struct AvgPool1d : Function {
  explicit AvgPool1d(int64_t kernel, const Pool1dOptions& options = {});
};

}  // namespace wick::nn
