// The standard modules. Each is a function from functional.hpp together with its weights and
// settings, under PyTorch's names and with PyTorch's initial values.
//
// Read next: nn/functional.cpp, for the functions that they call.
#pragma once

#include <wick/functional.hpp>
#include <wick/module.hpp>

namespace wick::nn {

// A layer that is followed by batch norm needs no bias, since the norm subtracts the mean.
struct LinearOptions {
  bool bias = true;
};

// The fully connected layer: x times the transposed weight, plus the bias. It maps an input
// [..., in] to an output [..., out].
class Linear : public Module {
 public:
  Linear(int64_t in_features, int64_t out_features, LinearOptions options = {});

  Tensor& weight;  // [out, in]
  Tensor& bias;    // [out], or undefined

 protected:
  Tensor forward(const Tensor& x) override { return linear(x, weight, bias); }
  std::string extra_repr() const override;
};

// For sequences that are padded to one length.
struct EmbeddingOptions {
  std::optional<int64_t> padding_idx{};  // a row that starts at zero and is never trained
};

// A learned vector for each of `count` tokens: integers [...] give [..., features].
class Embedding : public Module {
 public:
  Embedding(int64_t count, int64_t features, EmbeddingOptions options = {});

  Tensor& weight;  // [count, features]

 protected:
  Tensor forward(const Tensor& x) override { return embedding(x, weight, options_.padding_idx); }
  std::string extra_repr() const override;

 private:
  EmbeddingOptions options_;
};

// ---- Modules without weights ----

// Any function as a module, to go in a Sequential. `describe` is printed as its settings.
//
//   nn::Function([](const Tensor& x) { return x.mean(1); })
class Function : public Module {
 public:
  explicit Function(std::function<Tensor(const Tensor&)> function, std::string describe = {})
      : function_(std::move(function)), settings_(std::move(describe)) {}

 protected:
  Tensor forward(const Tensor& x) override { return function_(x); }
  std::string extra_repr() const override { return settings_; }

 private:
  std::function<Tensor(const Tensor&)> function_;
  std::string settings_;
};

// clang-format off

// Returns its input: a placeholder for a layer that is switched off.
struct Identity : Function { Identity(); };

// The activations of functional.hpp and of Tensor, as modules.
struct ReLU : Function { ReLU(); };
struct Sigmoid : Function { Sigmoid(); };
struct Tanh : Function { Tanh(); };
struct SiLU : Function { SiLU(); };
struct GELU : Function { explicit GELU(Approximate approximate = Approximate::none); };
struct LeakyReLU : Function { explicit LeakyReLU(double negative_slope = 0.01); };
struct ELU : Function { explicit ELU(double alpha = 1); };
struct LogSigmoid : Function { LogSigmoid(); };
struct GLU : Function { explicit GLU(int64_t dim = -1); };
struct Softplus : Function { explicit Softplus(double beta = 1, double threshold = 20); };
struct Softmax : Function { explicit Softmax(int64_t dim = -1); };
struct LogSoftmax : Function { explicit LogSoftmax(int64_t dim = -1); };

// Merges dimensions. By default it keeps the batch: [n, 28, 28] becomes [n, 784].
struct Flatten : Function { explicit Flatten(int64_t start_dim = 1, int64_t end_dim = -1); };
// clang-format on

// Applies `dropout` in training mode, and returns its input in evaluation mode.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

 protected:
  Tensor forward(const Tensor& x) override { return dropout(x, p_, is_training()); }
  std::string extra_repr() const override;

 private:
  friend class Dropout2d;
  double p_;
};

// The same with `dropout2d`.
class Dropout2d : public Dropout {
 public:
  explicit Dropout2d(double p = 0.5) : Dropout(p) {}

 protected:
  Tensor forward(const Tensor& x) override { return dropout2d(x, p_, is_training()); }
};

// `cosine_similarity` with its settings.
class CosineSimilarity : public ModuleOf<CosineSimilarity> {
 public:
  explicit CosineSimilarity(int64_t dim = 1, double eps = 1e-8) : dim_(dim), eps_(eps) {}
  // Each result is from -1 to 1. The dimension `dim` is removed.
  Tensor forward(const Tensor& a, const Tensor& b) const {
    return cosine_similarity(a, b, dim_, eps_);
  }

 private:
  int64_t dim_;
  double eps_;
};

// ---- Normalisation ----

// Without elementwise_affine there is neither a weight nor a bias.
struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

// `layer_norm` over the last dimensions, with a weight that starts at 1 and a bias at 0.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Dims& shape, LayerNormOptions options = {});

  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& x) override { return layer_norm(x, shape_, weight, bias, eps_); }
  std::string extra_repr() const override { return wick::to_string(shape_); }

 private:
  Dims shape_;
  double eps_;
};

// Without elementwise_affine there is no weight.
struct RMSNormOptions {
  std::optional<double> eps{};
  bool elementwise_affine = true;
};

// `rms_norm`: a layer norm that does not subtract the mean, and has no bias.
class RMSNorm : public Module {
 public:
  explicit RMSNorm(const Dims& shape, RMSNormOptions options = {});

  Tensor& weight;

 protected:
  Tensor forward(const Tensor& x) override { return rms_norm(x, shape_, weight, eps_); }
  std::string extra_repr() const override { return wick::to_string(shape_); }

 private:
  Dims shape_;
  std::optional<double> eps_;
};

// With `affine`, each channel has a weight and a bias.
struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

// `group_norm`. Unlike batch norm, it treats each sample alone, so it works with any batch size.
class GroupNorm : public Module {
 public:
  GroupNorm(int64_t num_groups, int64_t num_channels, GroupNormOptions options = {});

  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& x) override { return group_norm(x, groups_, weight, bias, eps_); }
  std::string extra_repr() const override { return std::to_string(groups_) + " groups"; }

 private:
  int64_t groups_;
  double eps_;
};

// `momentum` is the weight of each new batch in the running statistics. With `affine`, each channel
// has a weight and a bias.
struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;  // if false, evaluation uses batch statistics too
};

// The base of BatchNorm1d and BatchNorm2d, which differ only in the ranks that they accept.
class BatchNorm : public Module {
 public:
  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;

 protected:
  BatchNorm(int64_t channels, BatchNormOptions options, const Dims& ranks);
  Tensor forward(const Tensor& x) override;
  std::string extra_repr() const override { return std::to_string(channels_); }

 private:
  int64_t channels_;
  BatchNormOptions options_;
  Dims ranks_;
};

// For [batch, channels] and [batch, channels, length].
struct BatchNorm1d : BatchNorm {
  explicit BatchNorm1d(int64_t channels, BatchNormOptions options = {})
      : BatchNorm(channels, options, {2, 3}) {}
};

}  // namespace wick::nn
