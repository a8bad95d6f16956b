// fit: the training loop that most programs write by hand.
//
//   Tensor losses = fit(net, nn::CrossEntropyLoss(), adam, train.batches(128, {.shuffle = true}),
//                       {.epochs = 5});
//
// has the same effect as
//
//   for (int epoch = 0; epoch < 5; ++epoch) {
//     for (auto [x, y] : batches) {
//       adam.zero_grad();
//       loss(net(x), y).backward();
//       adam.step();
//     }
//   }
//
// Since `fit` owns the loop, no code of yours runs between two steps. So if the model, the loss and
// the optimizer are all Wick's own types, each step must emit the same instructions as the last.
// `fit` then records a step and *replays* it, which skips the modules, the tape and the optimizer's
// bookkeeping. Any other step runs as it would under `compile`.
//
// Read next: optim/fit.cpp.
#pragma once

#include <wick/dataset.hpp>
#include <wick/module.hpp>
#include <wick/schedule.hpp>

namespace wick {

// How long `fit` trains, and what each step does besides the update.
struct FitOptions {
  int64_t epochs = 1;  // in this call; the first resumes from a data::Position, if there is one

  // A promise that your modules, loss and hooks emit the same ops whenever the shapes are the same,
  // and do nothing else. Their steps are then replayed too. A few real steps are still compared
  // with the recording, and `fit` throws if one differs.
  bool pure = false;

  optim::Schedule* schedule = nullptr;    // its `step` is called after every batch
  std::optional<double> max_grad_norm{};  // as for optim::clip_grad_norm_
  std::optional<bool> quiet{};            // no progress bar; by default, on all ranks but 0
};

namespace detail {

// All of `fit` that does not depend on the types of its arguments.
class Trainer {
 public:
  virtual ~Trainer() = default;
  virtual void step(const Tensor& x, const Tensor& y) = 0;
  // Runs the rest of an epoch, gathering each batch from the rows of x and y.
  virtual void pass(const Tensor& x, const Tensor& y, data::detail::RowBatches::Iterator& at) = 0;
  virtual Tensor finish() = 0;
};

// The function that computes a batch's loss, with the model and the loss's type. `net` is null if
// the model is not a module.
struct Objective {
  std::function<Tensor(const Tensor& x, const Tensor& y)> loss;
  nn::ModuleBase* net;
  const std::type_info& loss_type;
};

std::unique_ptr<Trainer> make_trainer(Objective objective, optim::Optimizer& optimizer,
                                      int64_t steps_in_first_pass, int64_t steps_in_pass,
                                      const FitOptions& options);
Tensor no_losses(int64_t epochs);  // throws if that count is negative

}  // namespace detail

// Trains `net` on each (x, y) of `batches`. Returns each step's loss, [steps], once the device has
// finished. `loss` is any callable of (output, target).
template <class Net, class Loss, class Batches>
Tensor fit(Net&& net, Loss&& loss, optim::Optimizer& optimizer, Batches&& batches,
           const FitOptions& options = {}) {
  const auto loss_of = [&](const Tensor& x, const Tensor& y) -> Tensor {
    if constexpr (std::is_invocable_v<Loss&, Tensor, const Tensor&>) {
      return loss(net(x), y);
    } else {  // such as nn::mse_loss, whose default options are lost when it is passed by name
      return loss(net(x), y, {});
    }
  };
  detail::Objective objective{loss_of, nullptr, typeid(loss)};
  if constexpr (std::derived_from<std::decay_t<Net>, nn::ModuleBase>) objective.net = &net;

  std::unique_ptr<detail::Trainer> trainer;
  for (int64_t epoch = 0; epoch < options.epochs; ++epoch) {
    auto at = batches.begin();
    if (!trainer) {
      const auto size = static_cast<int64_t>(batches.size());
      int64_t left = size;
      if constexpr (requires { batches.end() - at; }) left = batches.end() - at;
      trainer = detail::make_trainer(objective, optimizer, left, size, options);
    }
    // With a dataset of tensors, the trainer gathers each batch itself, as a part of the replay.
    if constexpr (std::same_as<decltype(at), data::Batches::Iterator> ||
                  std::same_as<decltype(at), data::BatchesOf<data::TensorDataset<2>>::Iterator>) {
      const auto& [x, y] = *at.data;
      trainer->pass(x, y, at);
    } else {
      for (; at != batches.end(); ++at) {
        const auto& [x, y] = *at;
        trainer->step(x, y);
      }
    }
  }
  return trainer ? trainer->finish() : detail::no_losses(options.epochs);
}

}  // namespace wick
