// backward(): a pass along the whole tape, whose results are added to each leaf's grad().
#include <wick/autograd.hpp>

#include "backend.hpp"
#include "check.hpp"
#include "engine.hpp"
#include "user_gradients.hpp"

namespace wick {

using detail::modes;

namespace {

// Threads take turns to add to a grad(), under a lock. But under `compile` the addition is only
// queued, and runs after the lock has been released. Until then no other thread may add.
//
// A thread cannot look into another's queue. It can watch a *witness*, though: a storage that only
// that queue keeps alive, and that is therefore freed when the queue has run.
void require_not_queued_elsewhere(const Node& node, const Tensor& total) {
  if (!total.defined() || node.queued_by == &modes || node.queue_witness.expired()) return;
  fail<AutogradError>(
      "backward: a compiled function on another thread is still adding to the grad() of a tensor "
      "{}. Let each thread find its own gradients with grad(), and add those up afterwards.",
      total.shape());
}

// Leaves a witness in the node, if work on `total` is queued. `witness` is used if it still
// qualifies; otherwise a new one is made, by an instruction whose result nobody needs.
void note_if_queued(Node& node, const Tensor& total, std::weak_ptr<Storage>& witness) {
  node.queue_witness.reset();
  if (modes.queue == nullptr || !modes.queue->holds(*view_of(total).storage)) return;
  if (witness.use_count() != 1 || !modes.queue->holds(*witness.lock())) {
    witness = view_of(zeros({}, options_of(total))).storage;
  }
  node.queued_by = &modes;
  node.queue_witness = witness;
}

// grad() += gradient, for a pass that started from `outputs`. The sum is made in place unless it
// has to be on the tape.
void add_to_grad(NodeGradient found, const std::vector<Tensor>& outputs,
                 const std::vector<Tensor>& their_gradients, std::weak_ptr<Storage>& witness) {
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
  owner.impl().grad_is_averaged = false;
  if (!total.defined()) {
    total = gradient_for_user(std::move(gradient), node, outputs, their_gradients);
  } else if (modes.grad || total.requires_grad()) {
    total = gradient_for_user(total + gradient, node, outputs, their_gradients);
  } else {
    total += gradient;
  }
  note_if_queued(*node, total, witness);
}

}  // namespace

void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& gradients,
              const BackwardOptions& options) {
  check_start("backward", outputs, gradients);
  BackwardPass pass(options.create_graph, options.retain_graph);
  std::weak_ptr<Storage> witness;  // the 1 that the pass starts with usually qualifies
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor dy = starting_gradient(outputs, gradients, i);
    if (gradients.empty()) witness = view_of(dy).storage;
    pass.start_from(outputs[i], std::move(dy));
  }

  const auto has_owner = [](const Node& node) { return !node.grad_owner.expired(); };
  for (NodeGradient& found : pass.run(has_owner)) {
    add_to_grad(std::move(found), outputs, gradients, witness);
  }
}

void Tensor::backward(const BackwardOptions& options) const {
  wick::backward({*this}, {}, options);
}

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  wick::backward({*this}, {gradient}, options);
}

}  // namespace wick
