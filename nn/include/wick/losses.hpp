// Losses: how far a prediction is from its target, as a number to make small.
//
// None of them broadcasts its target. A [n, 1] prediction against [n] targets would compare
// every prediction with every target, and train quietly towards their mean.
#pragma once

#include <wick/tensor.hpp>

namespace wick::nn {

// batchmean is the sum over the size of dimension 0. Class losses do not have it.
enum class Reduction : std::uint8_t { none, mean, sum, batchmean };

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

struct NllOptions {
  Tensor weight{};  // one for each class
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

struct CrossEntropyOptions {
  Tensor weight{};
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

struct BceOptions {
  Tensor weight{};  // broadcast over the elements
  Reduction reduction = Reduction::mean;
};

struct BceWithLogitsOptions {
  Tensor weight{};
  Reduction reduction = Reduction::mean;
  Tensor pos_weight{};  // an extra weight on the positive term
};

struct KLDivOptions {
  Reduction reduction = Reduction::mean;  // as in PyTorch; the textbook's divergence is batchmean
  bool log_target = false;                // the target holds log-probabilities too
};

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberOptions& options = {});

// The input is [classes] or [batch, classes, ...]. The target holds a class for each place or,
// for cross_entropy, may be floating and hold a probability for each class.
Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options = {});
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                const NllOptions& options = {});

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const BceOptions& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BceWithLogitsOptions& options = {});

// The Kullback-Leibler divergence: target (ln target - input), for log-probabilities as the input.
Tensor kl_div(const Tensor& log_probabilities, const Tensor& target,
              const KLDivOptions& options = {});

// A loss together with its options:  nn::CrossEntropyLoss criterion({.label_smoothing = 0.1});
template <class Options, Tensor (*kLoss)(const Tensor&, const Tensor&, const Options&)>
class Criterion {
 public:
  Criterion() = default;
  explicit Criterion(const Options& options) : options_(options) {}
  Tensor operator()(const Tensor& input, const Tensor& target) const {
    return kLoss(input, target, options_);
  }

 private:
  Options options_;
};

using MSELoss = Criterion<LossOptions, mse_loss>;
using L1Loss = Criterion<LossOptions, l1_loss>;
using HuberLoss = Criterion<HuberOptions, huber_loss>;
using CrossEntropyLoss = Criterion<CrossEntropyOptions, cross_entropy>;
using NLLLoss = Criterion<NllOptions, nll_loss>;
using KLDivLoss = Criterion<KLDivOptions, kl_div>;
using BCELoss = Criterion<BceOptions, binary_cross_entropy>;
using BCEWithLogitsLoss = Criterion<BceWithLogitsOptions, binary_cross_entropy_with_logits>;

}  // namespace wick::nn
