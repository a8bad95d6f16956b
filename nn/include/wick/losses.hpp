// Losses: how far a prediction is from its target, as a number for training to minimise.
//
// No loss broadcasts its target. A [n, 1] prediction against [n] targets would compare every
// prediction with every target, and silently train towards the targets' mean.
#pragma once

#include <wick/tensor.hpp>

namespace wick::nn {

// batchmean is the sum divided by the size of dimension 0. The class losses do not support it.
enum class Reduction : std::uint8_t { none, mean, sum, batchmean };

// For `mse_loss` and `l1_loss`. Reduction::none gives a loss for each element.
struct LossOptions {
  Reduction reduction = Reduction::mean;
};

// `delta` is the error at which the loss turns from a parabola into a line.
struct HuberOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

// A sample whose label is ignore_index adds nothing to the loss, and does not count in the mean.
struct NllOptions {
  Tensor weight{};  // one for each class
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

// As NllOptions. `label_smoothing` is the fraction of the target to spread evenly over all classes.
struct CrossEntropyOptions {
  Tensor weight{};
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

// For `binary_cross_entropy`.
struct BceOptions {
  Tensor weight{};  // broadcast over the elements
  Reduction reduction = Reduction::mean;
};

// As BceOptions. A pos_weight above 1 makes up for positives being rare.
struct BceWithLogitsOptions {
  Tensor weight{};
  Reduction reduction = Reduction::mean;
  Tensor pos_weight{};  // an extra weight on the positive term
};

// For `kl_div`.
struct KLDivOptions {
  Reduction reduction = Reduction::mean;  // as in PyTorch; the textbook's divergence is batchmean
  bool log_target = false;                // the target holds log-probabilities too
};

// For the error d = input - target, mse_loss is d^2 and l1_loss is |d|. huber_loss is d^2 / 2 up to
// |d| = delta, and linear beyond. The last two are less sensitive to outliers.
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberOptions& options = {});

// Minus the log of the probability given to the right class. cross_entropy takes logits (raw
// scores), and applies log_softmax itself. nll_loss takes log-probabilities.
//
// The input is [classes] or [batch, classes, ...]. The target holds a label for each sample or,
// for cross_entropy, may be floating and hold a probability for each class.
Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options = {});
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                const NllOptions& options = {});

// -(t ln p + (1 - t) ln(1 - p)), for a target t from 0 to 1. Prefer the version with logits. It
// takes p to be sigmoid(logits), and stays accurate where p would round to 0 or 1.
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
  // Calls the loss with the options that this was made with.
  Tensor operator()(const Tensor& input, const Tensor& target) const {
    return kLoss(input, target, options_);
  }

 private:
  Options options_;
};

// The losses as objects, under PyTorch's names.
using MSELoss = Criterion<LossOptions, mse_loss>;
using L1Loss = Criterion<LossOptions, l1_loss>;
using HuberLoss = Criterion<HuberOptions, huber_loss>;
using CrossEntropyLoss = Criterion<CrossEntropyOptions, cross_entropy>;
using NLLLoss = Criterion<NllOptions, nll_loss>;
using KLDivLoss = Criterion<KLDivOptions, kl_div>;
using BCELoss = Criterion<BceOptions, binary_cross_entropy>;
using BCEWithLogitsLoss = Criterion<BceWithLogitsOptions, binary_cross_entropy_with_logits>;

}  // namespace wick::nn
