// Letting an optimizer notice that a module has replaced one of its parameters, or gained one.
//
// `layer.weight = w` makes the member a handle to another tensor. An optimizer that was made
// earlier keeps the old tensor, so the layer would silently stop learning. So each parameter lists
// the module members that have held it, its *slots*, and an optimizer's step checks what those
// slots hold now (optim/optimizer.cpp).
#include <algorithm>
#include <atomic>
#include <mutex>

#include "module_state.hpp"
#include "tensor_impl.hpp"

namespace wick::detail {

namespace {

// Threads that share a model may list its parameters at once, hence the lock.
void add_slot(const Tensor& parameter, const ModuleState& module, const Tensor& slot) {
  if (!parameter.defined()) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto& slots = parameter.impl().module_slots;
  std::erase_if(slots, [&](const auto& old) { return old.expired() || old.lock().get() == &slot; });
  // An aliasing shared_ptr: it points to the slot, and expires with the module.
  slots.emplace_back(std::shared_ptr<const Tensor>(module.shared_from_this(), &slot));
}

// Calls visit(module, slot) for each parameter of a subtree.
void for_each_parameter(const ModuleState& module,
                        const std::function<void(const ModuleState&, const Tensor&)>& visit) {
  for (const ModuleState::Slot& slot : module.slots) {
    if (slot.role == ModuleState::Role::parameter && slot.value.defined())
      visit(module, slot.value);
  }
  for (const auto& [name, part] : module.parts) for_each_parameter(ModuleState::of(*part), visit);
}

// A parameter that joins a module after its optimizer was made would be just as untrained, but it
// replaces nothing. So its slot is listed by a *watcher*: a parameter that an optimizer has, of
// that module or else of the nearest module above it. The result is undefined if there is none.
Tensor watcher_for(const ModuleState& module) {
  Tensor found;
  if (!module.parameters_were_listed) return found;
  for_each_parameter(module, [&](const ModuleState& /*its_module*/, const Tensor& parameter) {
    if (!parameter.impl().claim.expired()) found = parameter;
  });
  const auto parent = module.parent.lock();
  return found.defined() || !parent ? found : watcher_for(*parent);
}

}  // namespace

// The module is not told of an assignment, so a new tensor is first noticed when the parameters are
// listed, or when the module is called.
void ModuleState::watch(const Slot& slot) const {
  if (slot.role != Role::parameter || !slot.value.defined()) return;
  const TensorImpl* now = &slot.value.impl();
  const std::atomic_ref listed(slot.listed);
  if (listed == now) return;
  // The slot may have been empty, like the bias of a layer that was made without one.
  const Tensor watcher = listed == nullptr ? watcher_for(*this) : Tensor();
  if (watcher.defined() && !slot.value.requires_grad()) require_parameter(slot.value, slot.name);
  add_slot(watcher, *this, slot.value);
  add_slot(slot.value, *this, slot.value);
  listed = now;
}

// The part counts as listed too, so that what joins it later is noticed.
void ModuleState::watch_added_part(const ModuleState& part) const {
  if (parameters_were_listed) part.parameters_were_listed = true;
  for_each_parameter(part, std::bind_front(add_slot, watcher_for(*this)));
}

// The old module's slots still hold the old tensors, so an optimizer would notice no change. The
// new module's slots are therefore added to each old tensor's list.
void ModuleState::take_place_of(const ModuleState& old) const {
  for_each_parameter(old, [&](const ModuleState& /*its_module*/, const Tensor& replaced) {
    if (replaced.impl().has_optimizer)
      for_each_parameter(*this, std::bind_front(add_slot, replaced));
  });
}

}  // namespace wick::detail
