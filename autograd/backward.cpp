// backward(): a pass along the whole tape, whose results are added to each leaf's grad().
//
// `run_backward` is the whole of it: give the loss a gradient of 1, run the engine, and add what it
// found to the grad() of each node's owner. The rest is care for threads and for late errors.
//
// Read next: nn/include/wick/module.hpp, for where the leaves are kept.
#include <wick/autograd.hpp>

#include "all_or_nothing.hpp"
#include "check.hpp"
#include "engine.hpp"
#include "user_gradients.hpp"

namespace wick {

using detail::modes;

namespace {

// Threads take turns to add to a grad(), under a lock. But under `compile` the addition is only
// queued, and runs after the lock has been released. Until then no other thread may add.
void require_not_queued_elsewhere(const Node& node, const Tensor& total) {
  if (!total.defined() || node.queued_by == &modes || node.queued_sum.expired()) return;
  fail<AutogradError>(
      "backward: a compiled function on another thread is still adding to the grad() of a tensor "
      "{}. Let each thread find its own gradients with grad(), and add those up afterwards.",
      total.shape());
}

// grad() += gradient, for a pass that started from `outputs`. The sum is made in place unless it
// has to be on the tape.
void add_to_grad(NodeGradient found, std::span<const Tensor> outputs,
                 std::span<const Tensor> their_gradients) {
  auto& [node, gradient] = found;
  const Tensor owner(node->grad_owner.lock());
  if (!owner.defined()) return;
  // The owner may have been moved to another device or dtype since the forward pass.
  if (gradient.device() != owner.device() || gradient.dtype() != owner.dtype()) {
    gradient = gradient.to(owner.device()).to(owner.dtype());
  }

  // Without the lock, two threads that both read a total of 5 and added 1 would leave 6.
  const std::lock_guard lock(node->grad_mutex);
  Tensor& total = owner.impl().grad;
  require_not_queued_elsewhere(*node, total);
  if (!total.defined()) {
    total = gradient_for_user(std::move(gradient), node, outputs, their_gradients);
  } else if (modes.grad || total.requires_grad()) {
    total = gradient_for_user(total + gradient, node, outputs, their_gradients);
  } else {
    total += gradient;
  }
  const bool is_queued = modes.queue != nullptr && modes.queue->holds(*view_of(total).storage);
  node->queued_by = &modes;
  node->queued_sum = is_queued ? modes.queue->until_flush() : std::weak_ptr<void>();
}

// When gradients are accumulated over several batches, a pass that fails late must add to no
// grad(). Otherwise, repeating its batch would count that batch twice for some of the weights.
void add_all_or_nothing(const NodeGradients& found) {
  detail::PooledVector<Tensor> totals;
  for (const auto& [node, gradient] : found) {
    const std::lock_guard lock(node->grad_mutex);
    const auto owner = node->grad_owner.lock();
    if (owner && owner->grad.defined()) totals.push_back(owner->grad);
  }
  if (totals.empty()) return;
  AllOrNothing additions(found.size());
  for (const Tensor& total : totals) additions.add_target(view_of(total));
  for (const NodeGradient& each : found) additions.add_source(view_of(each.gradient));
  additions.finish();
}

void run_backward(std::span<const Tensor> outputs, std::span<const Tensor> gradients,
                  const BackwardOptions& options) {
  check_start("backward", outputs, gradients);
  BackwardPass pass(options.create_graph, options.retain_graph);
  for (size_t i = 0; i < outputs.size(); ++i) {
    pass.start_from(outputs[i], starting_gradient(outputs, gradients, i));
  }

  const auto has_owner = [](const Node& node) { return !node.grad_owner.expired(); };
  NodeGradients found = pass.run(has_owner);
  add_all_or_nothing(found);
  for (NodeGradient& each : found) {
    add_to_grad(std::move(each), outputs, gradients);
  }
}

}  // namespace

void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& gradients,
              const BackwardOptions& options) {
  run_backward(outputs, gradients, options);
}

void Tensor::backward(const BackwardOptions& options) const {
  run_backward(std::array{*this}, {}, options);
}

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  run_backward(std::array{*this}, std::array{gradient}, options);
}

}  // namespace wick
