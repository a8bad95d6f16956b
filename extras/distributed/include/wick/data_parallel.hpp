// Data-parallel training: every rank holds the whole model and works on a share of each batch.
//
//   distributed::init();
//   distributed::DataParallel parallel(net, adam);
//   for (auto [x, y] : train.batches(128, distributed::share({.shuffle = true}))) {
//     adam.zero_grad();
//     nn::cross_entropy(net(x), y).backward();
//     parallel.step(x.size(0));
//   }
//
// The ranks start from the same weights and step by the same gradient, so their weights stay equal,
// bit for bit. That gradient is the one that a single process would get from the whole batch.
//
// DataParallel's calls are collectives (distributed.hpp). Read next: data_parallel.cpp.
#pragma once

#include <wick/dataset.hpp>
#include <wick/distributed.hpp>
#include <wick/module.hpp>
#include <wick/optim.hpp>

namespace wick::distributed {

// Returns `options`, set to take this rank's share of every batch. All ranks use rank 0's shuffle,
// so starting a loop over such batches is a collective.
data::BatchOptions share(data::BatchOptions options = {});

// What the ranks exchange besides gradients.
struct DataParallelOptions {
  bool broadcast_buffers = true;  // at every step, so that all have rank 0's running statistics
};

// Keeps one model the same on every rank. Call its `step` in place of the optimizer's.
class DataParallel {
 public:
  // Copies rank 0's parameters and buffers to the other ranks, and gives each rank different random
  // numbers, for dropout. The optimizer must outlive this object. Schedules and checkpoints still
  // take the optimizer itself.
  //
  // While this object lives, `manual_seed` gives each rank a different seed, and any optimizer's
  // step throws if a gradient differs between ranks.
  DataParallel(const nn::ModuleBase& model, optim::Optimizer& optimizer,
               const DataParallelOptions& options = {});

  void zero_grad() const { optimizer_->zero_grad(); }  // local: no rank waits

  // Averages the gradients and steps the optimizer. `rows` is how many rows this rank's loss is a
  // mean over, usually the size of its share. It may be 0.
  void step(int64_t rows) const;

  // The first half of `step`, for clipping or anything else that must see the whole batch's
  // gradient. A parameter that no rank used is left without a gradient.
  void average_gradients(int64_t rows) const;

 private:
  class Replicas;

  nn::ModuleBase model_;
  optim::Optimizer* optimizer_;
  DataParallelOptions options_;
  std::shared_ptr<Replicas> replicas_;
};

}  // namespace wick::distributed
