// Two probability distributions, for policies and variational models. Each object is a batch of
// distributions. `log_prob` and `entropy` are differentiable with respect to its parameters. An
// invalid parameter, such as NaN or a scale of 0, is an error, which may be reported late.
#pragma once

#include <wick/tensor.hpp>

namespace wick::distributions {

// A choice among the classes along the last dimension.
class Categorical {
 public:
  explicit Categorical(const Tensor& probs);             // weights, which need not sum to 1
  static Categorical from_logits(const Tensor& logits);  // the probabilities are their softmax

  Tensor sample(const Dims& sample_shape = {}) const;  // int64 [sample_shape..., batch...]
  Tensor log_prob(const Tensor& classes) const;        // ln of each class's probability
  Tensor entropy() const;                              // -sum p ln p, for each distribution
  Tensor probs() const { return log_probs_.exp(); }    // normalised: they sum to 1
  const Tensor& logits() const { return log_probs_; }  // the logarithms of probs()

 private:
  Categorical() = default;
  Tensor log_probs_;
};

// The Gaussian. Its mean `loc` and its standard deviation `scale` broadcast together.
class Normal {
 public:
  Normal(const Operand& loc, const Operand& scale);

  // A draw as loc + scale * noise, through which gradients flow: the "reparameterisation trick".
  Tensor rsample(const Dims& sample_shape = {}) const;
  // The same draw, detached from the tape.
  Tensor sample(const Dims& sample_shape = {}) const { return rsample(sample_shape).detach(); }

  Tensor log_prob(const Tensor& value) const;      // ln of the density at each value
  Tensor entropy() const;                          // ln(scale sqrt(2πe))
  const Tensor& mean() const { return loc_; }      // `loc`, broadcast
  const Tensor& stddev() const { return scale_; }  // `scale`, broadcast

 private:
  Tensor loc_;
  Tensor scale_;
};

}  // namespace wick::distributions
