// Writing the tape, and a tensor's own gradient. tape.hpp has the idea.
#include "tape.hpp"

#include <algorithm>

#include "check.hpp"
#include "numbering.hpp"
#include "off_tape.hpp"

namespace wick {

using detail::Edge;
using detail::modes;
using detail::Saved;

namespace {

constinit Numbering<Node> sequences;

// The engine needs a node's number to be above its inputs', even if another thread numbered those.
uint64_t sequence_after(const std::vector<Edge>& edges) {
  uint64_t least = 0;
  for (const Edge& edge : edges) least = std::max(least, edge.input->sequence + 1);
  return sequences.next(least);
}

// The same elements at the same place on the tape, as a tensor that later writes cannot move.
Tensor snapshot(const Tensor& x, std::shared_ptr<Node> node) {
  auto impl = std::make_shared<TensorImpl>(view_of(x), x.id());
  impl->node = std::move(node);
  impl->is_off_tape = detail::is_off_tape(x);
  return Tensor(std::move(impl));
}

void require_gradient(const Tensor& x) {
  if (!x.requires_grad()) fail<AutogradError>("the tensor does not require a gradient.");
}

}  // namespace

Node::Node(const char* its_name, const Tensor& result, std::vector<Edge> its_edges)
    : name(its_name),
      sequence(sequence_after(its_edges)),
      edges(std::move(its_edges)),
      shape(result.shape()),
      dtype(result.dtype()) {
  if (modes.module != nullptr && (modes.trace != nullptr || modes.anomaly)) {
    place = std::make_unique<Place>(Place{modes.module->path(), &modes.module->type()});
  }
}

// Left alone, each node would destroy the one before it, and a long tape would overflow the
// stack. So the outermost destructor keeps a list, and the inner ones only add to it.
Node::~Node() {
  thread_local std::vector<std::vector<Edge>>* unfinished = nullptr;
  if (edges.empty()) return;
  if (unfinished != nullptr) {
    unfinished->push_back(std::move(edges));
    return;
  }
  std::vector<std::vector<Edge>> list;
  const detail::Override<decltype(unfinished)> collecting(unfinished, &list);
  edges.clear();
  while (!list.empty()) {
    const std::vector<Edge> last = std::move(list.back());  // may add to the list as it dies
    list.pop_back();
  }
}

const std::shared_ptr<Node>& detail::node_of(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  if (impl.follows_base && impl.recorded_writes != impl.base->recorded_writes) renew_view(x);
  return impl.node;
}

Saved detail::save(const Operand& value, const Tensor& result) {
  if (!value.is_tensor()) return {value};
  const Tensor& x = value.tensor();
  if (x.is_same(result)) return save(saved_result, result);
  Tensor saved = snapshot(x, node_of(x));
  // A write through a raw pointer raises no version. Were the user to refill a from_blob buffer
  // before the backward pass, the rule would read the next batch. So such memory is copied.
  if (view_of(x).storage->is_exposed()) saved.impl().view = view_of(x.detach().clone());
  const uint64_t version = view_of(saved).storage->version();
  return {std::move(saved), version};
}

// The result's node is the one being built. Holding it would be a cycle; `follow` puts it back.
Saved detail::save(SavedResult, const Tensor& result) {
  return {snapshot(result, nullptr), view_of(result).storage->version(), true};
}

void detail::attach(const Tensor& result, const char* name, std::vector<Edge> edges) {
  if (is_complex(result.dtype())) {
    fail<AutogradError>("complex results have no gradients; detach() the input first.");
  }
  if (!is_floating(result.dtype())) return;  // integers do not vary smoothly
  result.impl().node = std::make_shared<Node>(name, result, std::move(edges));
}

Tensor follow(const std::shared_ptr<Node>& node, const Edge& edge, const Tensor& dy) {
  if (!edge.rule) {
    fail<AutogradError>(
        "an earlier backward pass freed the tensors that this op saved. To pass through it twice, "
        "give the first pass {{.retain_graph = true}}; to stop at a tensor, detach() it.");
  }
  bool needs_result = false;
  for (const Saved& saved : edge.saved) {
    if (!saved.value.is_tensor()) continue;
    const View& view = view_of(saved.value.tensor());
    if (view.storage->version() != saved.version) {
      fail<AutogradError>(
          "its {} {} was changed in place after the op saved it, so the gradient would be wrong. "
          "Write to a clone(), use the op's out-of-place form, or call backward before the write.",
          saved.is_result ? "result" : "input", view.shape());
    }
    needs_result = needs_result || saved.is_result;
  }
  if (!needs_result || !modes.grad) return edge.rule(dy, edge.saved.data());

  // This pass is being recorded, and the result depends on the inputs. Without its node, the next
  // derivative would take it for a constant.
  std::vector<Saved> connected = edge.saved;
  for (Saved& saved : connected) {
    if (saved.is_result) saved.value = snapshot(saved.value.tensor(), node);
  }
  return edge.rule(dy, connected.data());
}

void replace_elements(const Tensor& x, const Tensor& elements) {
  TensorImpl& impl = x.impl();
  impl.view = view_of(elements);
  impl.base = nullptr;
  impl.follows_base = false;
  if (impl.node) impl.node->dtype = elements.dtype();
  if (impl.grad.defined()) impl.grad = impl.grad.detach().to(x.device()).to(x.dtype());
}

bool Tensor::requires_grad() const { return detail::node_of(*this) != nullptr; }

bool Tensor::is_leaf() const { return !requires_grad() || impl().node->is_leaf(); }

Tensor Tensor::requires_grad_(bool required) const& {
  if (required == requires_grad()) return *this;
  const Op op("requires_grad_", *this);
  TensorImpl& self = impl();
  if (!required) {
    if (!is_leaf()) fail<AutogradError>("only a leaf can be frozen; detach() this tensor instead.");
    self.node->keeper.reset();
    self.frozen_leaf = std::move(self.node);
    return op.result(*this);
  }
  if (!is_floating(dtype())) {
    fail<DTypeError>("only floating tensors can have gradients, and this one is {}.", dtype());
  }
  // Gradients stop at a leaf, so one that is a view parts from its base.
  self.base = nullptr;
  self.follows_base = false;
  self.node = std::make_shared<Node>("leaf", *this, std::vector<Edge>());
  if (self.frozen_leaf) self.node->hooks = std::move(self.frozen_leaf->hooks);
  self.frozen_leaf = nullptr;
  self.node->keeper = handle();
  return op.result(*this);
}

Tensor Tensor::detach() const {
  const Op op("detach", *this);
  return op.result(make_tensor(impl().view));
}

Tensor Tensor::grad() const { return impl().grad; }

void Tensor::set_grad(const Tensor& grad) const {
  if (grad.defined() &&
      (grad.shape() != shape() || grad.dtype() != dtype() || grad.device() != device())) {
    fail<ValueError>("set_grad: the tensor is {}{} on {}, but the gradient is {}{} on {}.", dtype(),
                     shape(), device(), grad.dtype(), grad.shape(), grad.device());
  }
  // Later passes add to it in place, so it must share memory with nothing.
  impl().grad = grad.defined() ? grad.detach().clone() : Tensor();
}

void Tensor::retain_grad() const {
  const detail::Override<const char*> name(modes.op, "retain_grad");
  require_gradient(*this);
  impl().node->keeper = handle();
}

HookHandle Tensor::register_hook(HookHandle::Hook hook) const {
  const detail::Override<const char*> name(modes.op, "register_hook");
  require_gradient(*this);
  auto& hooks = impl().node->hooks;
  std::erase_if(hooks, [](const auto& old) { return !*old; });
  return HookHandle(hooks.emplace_back(std::make_shared<HookHandle::Hook>(std::move(hook))));
}

void HookHandle::remove() const {
  if (const auto hook = hook_.lock()) *hook = nullptr;
}

}  // namespace wick
