// backward(): a backward pass over the whole tape, which adds each leaf's gradient to its grad().
//
// `run_backward` has the main steps: give the loss a gradient of 1, run the engine, and add each
// gradient to the grad() of the node's tensor. The other functions accumulate the gradients.
//
// Read next: nn/include/wick/module.hpp, for the modules that own the leaves.
#include <wick/autograd.hpp>

#include "all_or_nothing.hpp"
#include "check.hpp"
#include "engine.hpp"
#include "user_gradients.hpp"

namespace wick {

using detail::modes;

namespace {

// A lock lets one thread at a time add to a grad(). But under `compile` the addition is only
// queued, and runs after the lock has been released. Until it has run, no other thread may add.
void require_not_queued_elsewhere(const Node& node, const Tensor& sum) {
  if (!sum.defined() || node.queued_by == &modes || node.queued_sum.expired()) return;
  fail<AutogradError>(
      "backward: a compiled function on another thread is still adding to the grad() of a tensor "
      "{}. Let each thread find its own gradients with grad(), and add those up afterwards.",
      sum.shape());
}

// grad() += gradient, for a pass that started from `outputs`. The sum is made in place unless it
// has to be on the tape.
void add_to_grad(NodeGradient found, std::span<const Tensor> outputs,
                 std::span<const Tensor> grad_outputs) {
  auto& [node, gradient] = found;
  const Tensor owner(node->grad_owner.lock());
  if (!owner.defined()) return;
  // The owner may have been moved to another device or dtype since the forward pass.
  if (gradient.device() != owner.device() || gradient.dtype() != owner.dtype()) {
    gradient = gradient.to(owner.device()).to(owner.dtype());
  }

  // Without the lock, two threads that both read a sum of 5 and added 1 would leave 6.
  const std::lock_guard lock(node->grad_mutex);
  Tensor& sum = owner.impl().grad;
  require_not_queued_elsewhere(*node, sum);
  if (!sum.defined()) {
    sum = gradient_for_user(std::move(gradient), node, outputs, grad_outputs);
  } else if (modes.grad || sum.requires_grad()) {
    sum = gradient_for_user(sum + gradient, node, outputs, grad_outputs);
  } else {
    sum += gradient;
  }
  const bool is_queued = modes.queue != nullptr && modes.queue->holds(*view_of(sum).storage);
  node->queued_by = &modes;
  node->queued_sum = is_queued ? modes.queue->until_flush() : std::weak_ptr<void>();
}

// When gradients are accumulated over several batches, a pass must add to every grad() or to none.
// Otherwise, repeating a batch that failed would count it twice for some of the weights.
void add_all_or_nothing(const NodeGradients& found) {
  detail::PooledVector<Tensor> sums;
  for (const auto& [node, gradient] : found) {
    const std::lock_guard lock(node->grad_mutex);
    const auto owner = node->grad_owner.lock();
    if (owner && owner->grad.defined()) sums.push_back(owner->grad);
  }
  if (sums.empty()) return;
  AllOrNothing additions(found.size());
  for (const Tensor& sum : sums) additions.add_target(view_of(sum));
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
