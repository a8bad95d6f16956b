// The training step of a workload of mlp_spec.hpp, in Wick.
#pragma once

#include <wick/wick.hpp>

#include "mlp_spec.hpp"

namespace bench {

using namespace wick;

inline nn::Sequential make_model(const MlpSpec& spec) {
  nn::Sequential net;
  for (size_t i = 1; i < spec.widths.size(); ++i) {
    net.append(nn::Linear(spec.widths[i - 1], spec.widths[i]));
    if (i + 1 == spec.widths.size()) break;
    if (spec.activation == "relu") net.append(nn::ReLU());
    if (spec.activation == "tanh") net.append(nn::Tanh());
    if (spec.activation == "sigmoid") net.append(nn::Sigmoid());
    if (spec.activation == "gelu") net.append(nn::GELU());
  }
  return net;
}

inline std::unique_ptr<optim::Optimizer> make_optimizer(const std::string& name,
                                                        const nn::Module& net) {
  if (name == "sgd")
    return std::make_unique<optim::SGD>(net.parameters(),
                                        optim::SGDOptions{.lr = 1e-3, .momentum = 0.9});
  if (name == "rmsprop")
    return std::make_unique<optim::RMSprop>(net.parameters(), optim::RMSpropOptions{.lr = 1e-3});
  return std::make_unique<optim::Adam>(net.parameters());
}

class MlpStep {
 public:
  explicit MlpStep(const std::string& workload)
      : spec_(workload),
        net_(make_model(spec_)),
        optimizer_(make_optimizer(spec_.optimizer, net_)) {
    for (int i = 0; i < kBatches; ++i) {
      xs_.push_back(randn({spec_.batch, spec_.widths.front()}));
      ys_.push_back(spec_.is_regression ? randn({spec_.batch, spec_.widths.back()})
                                        : randint(0, spec_.widths.back(), {spec_.batch}));
    }
  }

  Tensor operator()(int i) {
    const Tensor& x = xs_[i % kBatches];
    const Tensor& y = ys_[i % kBatches];
    const AutocastGuard autocast(spec_.is_bfloat16);
    optimizer_->zero_grad();
    Tensor loss = spec_.is_regression ? nn::mse_loss(net_(x), y) : nn::cross_entropy(net_(x), y);
    loss.backward();
    optimizer_->step();
    return loss;
  }

  // One call of `fit`, which gathers the same batches from a dataset. Returns the count of steps.
  int64_t fit(int64_t epochs) {
    const AutocastGuard autocast(spec_.is_bfloat16);
    const data::Batches batches = data::Dataset{cat(xs_), cat(ys_)}.batches(spec_.batch);
    const FitOptions options{.epochs = epochs, .quiet = true};
    return (spec_.is_regression
                ? wick::fit(net_, nn::MSELoss(), *optimizer_, batches, options)
                : wick::fit(net_, nn::CrossEntropyLoss(), *optimizer_, batches, options))
        .numel();
  }

 private:
  MlpSpec spec_;
  nn::Sequential net_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  std::vector<Tensor> xs_;
  std::vector<Tensor> ys_;
};

}  // namespace bench
