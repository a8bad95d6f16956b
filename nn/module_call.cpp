// Calling a module, which is when Wick finds out what it uses but was never told of.
//
// A member that skipped `add` works in the forward pass, and the loss even falls, since the rest of
// the model learns around it. So each kind is looked for by the trace it leaves:
//
//   a layer with weights   is called inside a module whose parameters do not include its own
//   a layer with a mode    is still training, inside a module that is not
//   a bare tensor          is on the tape with an old gradient, which no optimizer has cleared
//
// A layer that is reached in another way is caught by the optimizer: see tensor/oversight.hpp.
#include <algorithm>
#include <bit>
#include <unordered_set>

#include "check.hpp"
#include "module_state.hpp"
#include "tape.hpp"

namespace wick::nn {

namespace {

thread_local const Module* outermost_module = nullptr;

// The leaves of the tape that y depends on, but for those behind a node in `seen`.
std::vector<Tensor> new_leaves(const Tensor& y, std::unordered_set<const Node*>& seen) {
  std::vector<Tensor> leaves;
  std::vector<const Node*> pending{y.defined() ? detail::node_of(y).get() : nullptr};
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    for (const detail::Edge& edge : node->edges) pending.push_back(edge.input.get());
    if (const Tensor owner(node->keeper.lock()); node->is_leaf() && owner.defined()) {
      leaves.push_back(owner);
    }
  }
  return leaves;
}

}  // namespace

Module::Call::Call(const Module& module)
    : scope_(module.name_.c_str(), typeid(module)),
      outermost_(outermost_module, outermost_module != nullptr ? outermost_module : &module) {
  State& state = *module.state_;
  if (state.is_added || !is_grad_enabled()) return;
  std::call_once(state.first_call, [&] {
    state.loner = std::make_shared<Loner>(
        Loner{detail::class_name(typeid(module)), module.distinct(Role::parameter)});
    watch_loner(state.loner);
  });
  if (outermost_module != &module && !state.loner->is_trained())
    module.require_trained_by(*outermost_module);
}

Tensor Module::operator()(const Tensor& x) {
  const Call call(*this);
  Tensor y = forward(x);
  // Walking the tape on calls 2, 4, 8, ... finds a lasting mistake soon, and costs next to nothing.
  if (y.defined() && y.requires_grad()) {
    const uint64_t calls = ++state_->calls;
    if (calls > 1 && std::has_single_bit(calls)) require_no_stray_tensor(x, y);
  }
  return y;
}

void Module::require_trained_by(const Module& outermost) const {
  for (const Parameter& own : distinct(Role::parameter)) {
    if (!own.requires_grad()) continue;
    const std::vector<Parameter> trained = outermost.distinct(Role::parameter);
    const auto is_own = [&](const Tensor& x) { return x.is_same(own); };
    if (std::any_of(trained.begin(), trained.end(), is_own)) continue;
    fail<ValueError>(
        "this {0} is used by a {1} but was never added to it, so its '{2}' would not be trained or "
        "saved. Declare it as `{0}& name = add(\"name\", {0}(...));`, or freeze it with "
        "requires_grad_(false).",
        detail::class_name(typeid(*this)), detail::class_name(typeid(outermost)), own.name);
  }
}

// A leaf behind the input is the caller's business, and one made during the call has no gradient
// yet. Nor is anything amiss in a model that no optimizer trains.
void Module::require_no_stray_tensor(const Tensor& x, const Tensor& y) const {
  std::unordered_set<const Node*> seen;
  new_leaves(x, seen);
  for (const Tensor& leaf : new_leaves(y, seen)) {
    if (leaf.impl().is_parameter || leaf.impl().has_optimizer || !leaf.grad().defined()) continue;
    const std::vector<Parameter> known = outermost_module->distinct(std::nullopt);
    if (std::ranges::none_of(known, [](const Tensor& t) { return t.impl().has_optimizer; }) ||
        std::ranges::any_of(known, [&](const Tensor& t) { return t.is_same(leaf); })) {
      continue;
    }
    fail<ValueError>(
        "this {} uses a tensor {} that gets gradients but was never added to it, so it would not "
        "be trained or saved. Declare it as `Tensor& name = add_parameter(\"name\", ...);`, or "
        "with add_buffer if it is not meant to be trained.",
        detail::class_name(typeid(*this)), leaf.shape());
  }
}

// Only layers such as Dropout ask, and eval() cannot reach one that was never added.
bool Module::is_training() const {
  const Module* outer = outermost_module;
  if (outer != nullptr && state_->training && !outer->state_->training && !state_->is_added) {
    fail<ValueError>(
        "this {0} is used by a {1} but was never added to it, so eval() did not reach it. Declare "
        "it as `{0}& name = add(\"name\", {0}(...));`.",
        detail::class_name(typeid(*this)), detail::class_name(typeid(*outer)));
  }
  return state_->training;
}

}  // namespace wick::nn
