// The functions behind the layers. They hold no state: weights are arguments.
#pragma once

#include <wick/ops.hpp>

namespace wick::nn {

// x weight' + bias, for x [..., in], weight [out, in] and bias [out] or undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

// The rows of `weight` that `indices` name. Row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<int64_t> padding_idx = {});

// One-hot rows, as int64 [..., num_classes]. With -1, num_classes is the largest label plus 1, and
// finding that label waits for the device.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);

// Zeroes each element with probability p, and scales the rest up to keep the mean.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

// Dropout of whole channels of images [batch, channels, height, width]. Neighbouring pixels are
// strongly correlated, so dropping them one by one would hide little.
Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true);

// x / max(its 2-norm along dim, eps)
Tensor normalize(const Tensor& x, Dim dim = 1, double eps = 1e-12);

// The dot product of a and b along `dim`, after both are broadcast and normalized.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, Dim dim = 1, double eps = 1e-8);

// ---- Activations (activations.cpp) ----

// Whether `gelu` uses the exact erf, or the tanh formula that GPT-2 was trained with.
enum class Approximate : std::uint8_t { none, tanh };

using wick::relu;
using wick::sigmoid;
using wick::tanh;

Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);  // max(x, 0) + slope min(x, 0)
Tensor elu(const Tensor& x, double alpha = 1);  // x above 0, and alpha (e^x - 1) below
Tensor logsigmoid(const Tensor& x);  // ln sigmoid(x), finite even where the sigmoid rounds to 0
Tensor glu(const Tensor& x, Dim dim = -1);  // the first half along dim, times the second's sigmoid

// x Φ(x), where Φ is the standard normal CDF: a smooth ReLU.
Tensor gelu(const Tensor& x, Approximate approximate = Approximate::none);

Tensor silu(const Tensor& x);  // x sigmoid(x), also called swish

// ln(1 + e^(beta x)) / beta, which is always positive. Where beta x > threshold, it gives x.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);

// Scores along `dim` become probabilities, e^x / sum e^x, or their logarithms.
inline Tensor softmax(const Tensor& x, Dim dim) { return x.softmax(dim); }
inline Tensor log_softmax(const Tensor& x, Dim dim) { return x.log_softmax(dim); }

// ---- Normalisation (norms.cpp). Weights and biases may be undefined. ----

// Each works over the last dimensions of x, which must have the given shape.
//
//   layer_norm   (x - mean) / sqrt(variance + eps) * weight + bias
//   rms_norm     x / sqrt(mean(x^2) + eps) * weight
//
// For rms_norm, eps is by default the machine epsilon of the type that it computes in.
Tensor layer_norm(const Tensor& x, const Dims& shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);
Tensor rms_norm(const Tensor& x, const Dims& shape, const Tensor& weight = {},
                std::optional<double> eps = {});

// Normalises each group of channels of each sample of x [batch, channels, ...].
Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

// In training, running = (1 - momentum) running + momentum * the batch's own statistic.
struct BatchNormArguments {
  Tensor running_mean{};  // updated in place while training; used instead when not
  Tensor running_var{};
  Tensor weight{};
  Tensor bias{};
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

// Normalises each channel of x [batch, channels, ...] over all the other dimensions.
Tensor batch_norm(const Tensor& x, const BatchNormArguments& arguments);

}  // namespace wick::nn
