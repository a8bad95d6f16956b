// The steps around every backward function, so that no op has to repeat them. Before the call,
// check that the saved tensors are unchanged. After the call, convert the gradient to the input's
// shape and dtype.
//
// Read next: backward.cpp, which starts the engine and delivers its results.
#include "backward_functions.hpp"

#include "check.hpp"

namespace wick {

using detail::Edge;
using detail::Edges;
using detail::modes;
using detail::Saved;
using detail::SavedList;

namespace {

// For y = w * x, the backward function for w computes dy * x. If x has been overwritten since the
// forward pass, the gradient would be silently wrong. The storage's version reveals such a write.
template <class EdgeOrJoint>
void require_saved_intact(const EdgeOrJoint& owner) {
  if (!owner.backward) {
    fail<AutogradError>(
        "an earlier backward pass freed the tensors that this op saved. To pass through it twice, "
        "give the first pass {{.retain_graph = true}}; to stop at a tensor, detach() it.");
  }
  for (const Saved& saved : owner.saved) {
    if (!saved.value.is_tensor()) continue;
    const View& view = view_of(saved.value.tensor());
    if (view.storage->version() == saved.version) continue;
    fail<AutogradError>(
        "its {} {} was changed in place after the op saved it, so the gradient would be wrong. "
        "Write to a clone(), use the op's out-of-place form, or call backward before the write.",
        saved.result_index != detail::kNoResult ? "result" : "input", view.shape());
  }
}

// Calls the backward function with `dy` and the saved values.
//
// A result is saved without its node, to avoid a reference cycle. If this pass is being recorded,
// the saved result gets its node back. The backward function of y = exp(x) is dy * y, and a second
// derivative that treated y as a constant would be 0.
template <class EdgeOrJoint, class Gradient>
auto call_backward(const std::shared_ptr<Node>& node, const EdgeOrJoint& owner,
                   const Gradient& dy) {
  require_saved_intact(owner);
  if (!modes.grad) return owner.backward(dy, owner.saved.data());
  SavedList on_tape = owner.saved;
  for (Saved& saved : on_tape) {
    if (saved.result_index == detail::kNoResult) continue;
    saved.value = snapshot(saved.value.tensor(), node_of_result(node, saved.result_index));
  }
  return owner.backward(dy, on_tape.data());
}

// Undoes the broadcasting and promotion that the input went through. A bias [3] that was added to
// each row of a [5, 3] was used five times, so its gradient is the sum of the five rows.
Tensor unbroadcast(Tensor gradient, const Node& input) {
  if (gradient.shape() == input.shape && gradient.dtype() == input.dtype) return gradient;
  if (gradient.shape() == input.shape) return gradient.to(input.dtype);
  if (!broadcasts_to(input.shape, gradient.shape())) {
    fail<ShapeError>("the backward function gave a gradient of {} for an input of {}.",
                     gradient.shape(), input.shape);
  }
  // This matters only in mixed precision (docs/precision.md), where a 32-bit input may get a 16-bit
  // gradient. Autocast keeps the sum in 32 bits, instead of rounding it to 16 bits first.
  const AutocastGuard wide_sum(size_of(input.dtype) > size_of(gradient.dtype()));
  return gradient.sum_to_size(input.shape).to(input.dtype);
}

}  // namespace

Tensor apply_backward(const std::shared_ptr<Node>& node, const Edge& edge, const Tensor& dy) {
  // These two lines make errors and traces say "mul backward", instead of naming the ops inside.
  const detail::Override<bool> in_backward(modes.backward, true);
  const Op op(node->name, dy);
  Tensor dx = call_backward(node, edge, dy);
  return dx.defined() ? op.result(unbroadcast(std::move(dx), *edge.input)) : Tensor();
}

// A joint backward function returns a gradient for every input of the op, but the node has edges
// only for the inputs that require one. For cat({a, constant, b}), edges 0 and 1 lead to inputs 0
// and 2. `input_of_edge` holds that mapping.
std::vector<Tensor> apply_joint_backward(const std::shared_ptr<Node>& node, std::vector<Tensor> dys,
                                         const std::function<bool(const Edge&)>& is_wanted) {
  const detail::Override<bool> in_backward(modes.backward, true);
  const Op op(node->name, dys);
  const detail::JointBackward& joint = *node->joint;
  const Edges& edges = node->edges;

  std::vector<bool> is_needed(joint.input_count);
  for (size_t i = 0; i < edges.size(); ++i) is_needed[joint.input_of_edge[i]] = is_wanted(edges[i]);
  const std::vector<Tensor> by_input =
      call_backward(node, joint, BackwardContext(joint, std::move(dys), is_needed));
  if (by_input.size() != joint.input_count) {
    fail<AutogradError>(
        "the backward function gave {} gradients for {} inputs. For an input that needs none, give "
        "Tensor().",
        by_input.size(), joint.input_count);
  }

  std::vector<Tensor> by_edge(edges.size());
  for (size_t i = 0; i < edges.size(); ++i) {
    const size_t input = joint.input_of_edge[i];
    if (!is_needed[input] || !by_input[input].defined()) continue;
    by_edge[i] = op.result(unbroadcast(by_input[input], *edges[i].input));
  }
  return by_edge;
}

void add_slice_gradient(const char* name, const Node& input, const Layout& region, const Tensor& dy,
                        GradientSum& sum) {
  const detail::Override<bool> in_backward(modes.backward, true);
  const Op op(name, dy);
  op.result(sum.add_slice(input.shape, region, dy.to(input.dtype)));
}

Tensor apply_hooks(const Node& node, Tensor gradient) {
  const auto hooks = node.hooks;  // copies, since a hook may add or remove hooks
  for (const auto& slot : hooks) {
    const HookHandle::Hook hook = *slot;
    if (!hook) continue;
    // Other nodes may receive the same gradient tensor, and the hook might write to it.
    gradient = detail::unshared(std::move(gradient));
    const Tensor replacement = hook(gradient);
    if (!replacement.defined()) continue;
    if (replacement.shape() != node.shape) {
      fail<ShapeError>("a hook returned {} for a gradient of {}.", replacement.shape(), node.shape);
    }
    gradient = replacement.to(node.dtype);
  }
  return gradient;
}

Tensor BackwardContext::grad_output(size_t result) const {
  if (has_grad_output(result)) return gradients_[result];
  const detail::JointBackward::Result& y = joint_->results[result];
  return zeros(y.shape, {y.dtype, y.device});
}

std::vector<Tensor> BackwardContext::grad_outputs() const {
  std::vector<Tensor> all(gradients_.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = grad_output(i);
  return all;
}

bool BackwardContext::has_grad_output(size_t result) const {
  if (result >= gradients_.size()) {
    fail<IndexError>("there is no result {}: the op has {}.", result, gradients_.size());
  }
  return gradients_[result].defined();
}

bool BackwardContext::needs_input_grad(size_t input) const {
  if (input >= is_needed_.size()) {
    fail<IndexError>("there is no input {}: the op has {}.", input, is_needed_.size());
  }
  return is_needed_[input];
}

}  // namespace wick
