// Letting an optimizer notice that a module no longer has one of its parameters.
//
// `layer.weight = w` makes the member a handle of another tensor. An optimizer that was made
// earlier keeps the old one, so the layer would stop learning without a word. So each parameter
// lists the members that have held it, its *slots*, and a step looks at what they hold now
// (optimizer.cpp).
#include <algorithm>
#include <atomic>
#include <mutex>

#include "module_state.hpp"
#include "tensor_impl.hpp"

namespace wick::detail {

namespace {

// Threads that share a model may list its parameters at once, hence the lock.
void add_slot(const Tensor& parameter, const ModuleState& module, const Tensor& slot) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto& slots = parameter.impl().module_slots;
  std::erase_if(slots, [&](const auto& old) { return old.expired() || old.lock().get() == &slot; });
  // This pointer leads to the slot, and expires with the module.
  slots.emplace_back(std::shared_ptr<const Tensor>(module.shared_from_this(), &slot));
}

// Calls visit(module, slot) for each parameter of a branch.
void for_each_parameter(const ModuleState& module,
                        const std::function<void(const ModuleState&, const Tensor&)>& visit) {
  for (const ModuleState::Slot& slot : module.slots) {
    if (slot.role == ModuleState::Role::parameter && slot.value.defined())
      visit(module, slot.value);
  }
  for (const auto& [name, part] : module.parts) for_each_parameter(ModuleState::of(*part), visit);
}

}  // namespace

// No code of Wick's runs at an assignment, so a new tensor is first seen when it is listed, or
// when its module is called.
void ModuleState::watch(const Slot& slot) const {
  if (slot.role != Role::parameter || !slot.value.defined()) return;
  const TensorImpl* now = &slot.value.impl();
  const std::atomic_ref listed(slot.listed);
  if (listed != now && listed.exchange(now) != now) add_slot(slot.value, *this, slot.value);
}

// The old module's slots keep their tensors. So those tensors are given this one's slots too.
void ModuleState::succeed(const ModuleState& old) const {
  for_each_parameter(old, [&](const ModuleState& /*its_module*/, const Tensor& replaced) {
    if (!replaced.impl().has_optimizer) return;
    for_each_parameter(*this, [&](const ModuleState& module, const Tensor& slot) {
      add_slot(replaced, module, slot);
    });
  });
}

}  // namespace wick::detail
