// The standard modules: how each is initialised, and how it prints.
//
// Weights start random to break symmetry: units that began equal would get the same gradients and
// stay equal. A norm's scale and shift do not need that, and start as 1 and 0, the identity.
#include <cmath>
#include <wick/init.hpp>
#include <wick/layers.hpp>
#include <wick/random.hpp>

#include "check.hpp"
#include "default_init.hpp"

namespace wick::nn {

Linear::Linear(int64_t in_features, int64_t out_features, LinearOptions options)
    : weight(add_parameter("weight", default_init({out_features, in_features}, in_features))),
      bias(add_parameter("bias",
                         options.bias ? default_init({out_features}, in_features) : Tensor())) {}

std::string Linear::extra_repr() const {
  return fmt::format("in_features={}, out_features={}, bias={}", weight.size(1), weight.size(0),
                     bias.defined());
}

Embedding::Embedding(int64_t count, int64_t features, EmbeddingOptions options)
    : weight(add_parameter("weight", randn({count, features}))), options_(options) {
  if (options.padding_idx) weight.detach()[*options.padding_idx] = 0;
}

std::string Embedding::extra_repr() const {
  return fmt::format("{}, {}", weight.size(0), weight.size(1));
}

Identity::Identity() : Function([](const Tensor& x) { return x; }) {}
ReLU::ReLU() : Function(relu) {}
Sigmoid::Sigmoid() : Function(sigmoid) {}
Tanh::Tanh() : Function(tanh) {}
SiLU::SiLU() : Function(silu) {}
LogSigmoid::LogSigmoid() : Function(logsigmoid) {}

GELU::GELU(Approximate approximate)
    : Function([=](const Tensor& x) { return gelu(x, approximate); },
               approximate == Approximate::tanh ? "approximate=tanh" : "") {}

LeakyReLU::LeakyReLU(double negative_slope)
    : Function([=](const Tensor& x) { return leaky_relu(x, negative_slope); },
               fmt::format("negative_slope={}", negative_slope)) {}

ELU::ELU(double alpha)
    : Function([=](const Tensor& x) { return elu(x, alpha); }, fmt::format("alpha={}", alpha)) {}

GLU::GLU(int64_t dim)
    : Function([=](const Tensor& x) { return glu(x, dim); }, fmt::format("dim={}", dim)) {}

Softplus::Softplus(double beta, double threshold)
    : Function([=](const Tensor& x) { return softplus(x, beta, threshold); },
               fmt::format("beta={}, threshold={}", beta, threshold)) {}

Softmax::Softmax(int64_t dim)
    : Function([=](const Tensor& x) { return x.softmax(dim); }, fmt::format("dim={}", dim)) {}

LogSoftmax::LogSoftmax(int64_t dim)
    : Function([=](const Tensor& x) { return x.log_softmax(dim); }, fmt::format("dim={}", dim)) {}

Flatten::Flatten(int64_t start_dim, int64_t end_dim)
    : Function([=](const Tensor& x) { return x.flatten(start_dim, end_dim); },
               fmt::format("start_dim={}, end_dim={}", start_dim, end_dim)) {}

Dropout::Dropout(double p) : p_(p) {
  if (!(p >= 0 && p <= 1))
    fail<ValueError>("Dropout: the probability must be from 0 to 1, not {}.", p);
}

std::string Dropout::extra_repr() const { return fmt::format("p={}", p_); }

LayerNorm::LayerNorm(const Dims& shape, LayerNormOptions options)
    : weight(add_parameter("weight", options.elementwise_affine ? ones(shape) : Tensor())),
      bias(add_parameter("bias",
                         options.elementwise_affine && options.bias ? zeros(shape) : Tensor())),
      shape_(shape),
      eps_(options.eps) {}

RMSNorm::RMSNorm(const Dims& shape, RMSNormOptions options)
    : weight(add_parameter("weight", options.elementwise_affine ? ones(shape) : Tensor())),
      shape_(shape),
      eps_(options.eps) {}

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, GroupNormOptions options)
    : weight(add_parameter("weight", options.affine ? ones({num_channels}) : Tensor())),
      bias(add_parameter("bias", options.affine ? zeros({num_channels}) : Tensor())),
      groups_(num_groups),
      eps_(options.eps) {
  if (num_groups < 1 || num_channels % num_groups != 0) {
    fail<ValueError>("GroupNorm: {} channels do not divide into {} groups.", num_channels,
                     num_groups);
  }
}

BatchNorm::BatchNorm(int64_t channels, BatchNormOptions options, const Dims& ranks)
    : weight(add_parameter("weight", options.affine ? ones({channels}) : Tensor())),
      bias(add_parameter("bias", options.affine ? zeros({channels}) : Tensor())),
      running_mean(
          add_buffer("running_mean", options.track_running_stats ? zeros({channels}) : Tensor())),
      running_var(
          add_buffer("running_var", options.track_running_stats ? ones({channels}) : Tensor())),
      num_batches_tracked(
          add_buffer("num_batches_tracked", options.track_running_stats ? full({}, 0) : Tensor())),
      channels_(channels),
      options_(options),
      ranks_(ranks) {}

Tensor BatchNorm::forward(const Tensor& x) {
  if (!ranks_.contains(x.dim()) || x.size(1) != channels_) {
    fail<ShapeError>(
        "the input is {}, but should have a rank in {} and {} channels in dimension 1.", x.shape(),
        ranks_, channels_);
  }
  const bool uses_batch = is_training() || !options_.track_running_stats;
  Tensor y = batch_norm(
      x, {running_mean, running_var, weight, bias, uses_batch, options_.momentum, options_.eps});
  if (is_training() && options_.track_running_stats) num_batches_tracked += 1;
  return y;
}

}  // namespace wick::nn
