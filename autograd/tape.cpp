// Recording the tape, and the members of Tensor that deal with gradients. tape.hpp has the idea.
//
// When an op ends with `record`, each `wrt` calls `save` for the values that its backward function
// needs, and makes an Edge. Then `attach` puts the edges in a new Node, for the op's result.
//
// Read next: engine.cpp, which walks the tape.
#include "tape.hpp"

#include <algorithm>
#include <utility>

#include "check.hpp"
#include "numbering.hpp"
#include "off_tape.hpp"

namespace wick {

using detail::Edge;
using detail::Edges;
using detail::modes;
using detail::Saved;
using detail::SavedList;

namespace {

constinit Numbering<Node> sequences;

// The engine visits nodes from the highest sequence number down. So a node's number must be higher
// than its inputs' numbers, even if the inputs were made on another thread.
uint64_t sequence_after(const Edges& edges) {
  uint64_t minimum = 0;
  for (const Edge& edge : edges) minimum = std::max(minimum, edge.input->sequence + 1);
  return sequences.next(minimum);
}

// Whether a result of this dtype goes on the tape. Integers do not: they do not vary smoothly.
bool is_differentiable(DType dtype) {
  if (is_complex(dtype)) {
    fail<AutogradError>("complex results have no gradients; detach() the input first.");
  }
  return is_floating(dtype);
}

void require_gradient(const Tensor& x) {
  if (!x.requires_grad()) fail<AutogradError>("the tensor does not require a gradient.");
}

}  // namespace

Node::Node(const char* its_name, const Dims& its_shape, DType its_dtype, Edges its_edges)
    : name(its_name),
      sequence(sequence_after(its_edges)),
      edges(std::move(its_edges)),
      shape(its_shape),
      dtype(its_dtype) {
  if (modes.module != nullptr && (modes.trace != nullptr || modes.anomaly)) {
    origin = std::make_unique<Origin>(Origin{modes.module->path(), &modes.module->type()});
  }
}

// The default destructor would destroy the inputs' nodes recursively, all the way down the tape. A
// million ops would take a million nested calls, and overflow the stack. So the outermost
// destructor keeps a work list of edges to release, and nested destructors only add to that list.
Node::~Node() {
  thread_local detail::PooledVector<Edges>* unfinished = nullptr;
  if (edges.empty()) return;
  if (unfinished != nullptr) {
    try {
      unfinished->push_back(std::move(edges));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): fall back to recursion
    }
    return;
  }
  detail::PooledVector<Edges> list;
  const detail::Override<decltype(unfinished)> collecting(unfinished, &list);
  edges.clear();
  while (!list.empty()) {
    const Edges last = std::move(list.back());  // destroying it may add to the list
    list.pop_back();
  }
}

// After  v = y[0]; y *= 2;  v shows the values of the new y, but v's node still leads to the old y.
// So a view whose base has been written to gets a new node before it is used (in_place.cpp).
const std::shared_ptr<Node>& detail::node_of(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  if (impl.follows_base && impl.recorded_writes != impl.base->recorded_writes) renew_view(x);
  return impl.node;
}

Tensor snapshot(const Tensor& x, std::shared_ptr<Node> node) {
  auto impl = detail::make_pooled<TensorImpl>(view_of(x), x.id());
  impl->node = std::move(node);
  impl->is_off_tape = detail::is_off_tape(x);
  return Tensor(std::move(impl));
}

// Saving copies no elements. It keeps the storage alive, and records the storage's version, which
// every write increments. If the version has changed by the time that the backward function runs,
// `require_saved_intact` in backward_functions.cpp throws.
Saved detail::save(const Operand& value, std::span<const Tensor> results) {
  if (!value.is_tensor()) return {value};
  const Tensor& x = value.tensor();
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    if (x.is_same(results[i])) return save(saved_result[i], results);
  }
  Tensor saved = snapshot(x, node_of(x));
  // A write through a raw pointer does not increment the version. Suppose that the tensor wraps the
  // user's array, and the user refills the array before the backward pass. The backward function
  // would silently read the next batch. So such a tensor is copied.
  if (view_of(x).storage->may_change_unseen()) saved.impl().view = view_of(x.detach().clone());
  const uint64_t version = view_of(saved).storage->version();
  return {std::move(saved), version};
}

// The backward function of y = exp(x) needs y. But y's node owns the saved values, so a saved y
// that owned the node would form a reference cycle, and neither would ever be freed. A result is
// therefore saved without its node. `call_backward` restores the node for a second derivative.
Saved detail::save(SavedResult which, std::span<const Tensor> results) {
  if (which.index < 0 || which.index >= std::ssize(results)) {
    fail<IndexError>("there is no result {} to save: the op has {}.", which.index, results.size());
  }
  const Tensor& y = results[which.index];
  return {snapshot(y, nullptr), view_of(y).storage->version(), which.index};
}

void detail::attach(const Tensor& result, const char* name, Edges edges) {
  if (!is_differentiable(result.dtype())) return;
  std::shared_ptr<Node>& node = result.impl().node;
  const std::shared_ptr<Node> old = std::exchange(
      node, detail::make_pooled<Node>(name, result.shape(), result.dtype(), std::move(edges)));
  // Only a tensor that is being written in place has an old node. After `retain_grad`, its grad()
  // should be the gradient of the new values, so `grad_owner` moves to the new node.
  if (old) node->grad_owner = std::exchange(old->grad_owner, {});
}

void attach_slice(const Tensor& slice, const char* name, const Tensor& x, const Layout& region) {
  detail::attach(slice, name, {Edge{detail::node_of(x), {}, {}}});
  slice.impl().node->view = detail::make_pooled<Layout>(region);
}

// Builds the second diagram of tape.hpp: one node for the op, and a small one for each result.
void detail::attach_joint(std::span<const Tensor> results, const char* name,
                          const std::vector<Tensor>& inputs, JointFunction backward,
                          SavedList saved) {
  auto joint = std::make_unique<JointBackward>();
  joint->backward = std::move(backward);
  joint->saved = std::move(saved);
  joint->results.reserve(results.size());
  for (const Tensor& y : results) joint->results.push_back({{}, y.shape(), y.dtype(), y.device()});

  Edges edges;
  joint->input_count = inputs.size();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_tracked(inputs[i])) continue;
    edges.push_back({node_of(inputs[i]), {}, {}});
    joint->input_of_edge.push_back(i);
  }

  // Gradients arrive at the results' nodes, so this node's shape and dtype are never used.
  const auto node = detail::make_pooled<Node>(name, Dims(), DType::float32, std::move(edges));
  node->joint = std::move(joint);
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    results[i].impl().node = node_of_result(node, i);
    node->joint->results[i].node = results[i].impl().node;
  }
}

// A result's node is first made by `attach_joint`, and is freed with the result's tensor. But the
// op may have saved that result, and a second derivative then needs the result on the tape. So a
// node that has been freed is made again.
std::shared_ptr<Node> node_of_result(const std::shared_ptr<Node>& node, int64_t index) {
  if (!node->joint) return node;
  const detail::JointBackward::Result& y = node->joint->results[index];
  std::shared_ptr<Node> own = y.node.lock();
  if (own || !is_differentiable(y.dtype)) return own;
  own = detail::make_pooled<Node>(node->name, y.shape, y.dtype, Edges{Edge{node, {}, {}}});
  own->result_index = index;
  return own;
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
    // The node is kept, so that its hooks are restored if the tensor requires a gradient again.
    self.node->grad_owner.reset();
    self.frozen_leaf = std::move(self.node);
    return op.result(*this);
  }
  if (!is_floating(dtype())) {
    fail<DTypeError>("only floating tensors can have gradients, and this one is {}.", dtype());
  }
  // Gradients stop at a leaf, so a view that becomes a leaf forgets its base.
  self.base = nullptr;
  self.follows_base = false;
  self.node = detail::make_pooled<Node>("leaf", shape(), dtype(), Edges());
  if (self.frozen_leaf) self.node->hooks = std::move(self.frozen_leaf->hooks);
  self.frozen_leaf = nullptr;
  self.node->grad_owner = handle();
  return op.result(*this);
}

// The same elements, in a tensor with no node: to the tape it is a constant.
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
  // Later backward passes add to grad() in place, so it must not share memory with another tensor.
  impl().grad = grad.defined() ? grad.detach().clone() : Tensor();
}

void Tensor::retain_grad() const {
  const detail::Override<const char*> name(modes.op, "retain_grad");
  require_gradient(*this);
  impl().node->grad_owner = handle();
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
