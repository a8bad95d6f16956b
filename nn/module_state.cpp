// A model is a tree. Each module has named tensors and named submodules (`parts`), and a tensor's
// full name is the path to it: "encoder.0.weight". Listing, freezing, moving, saving and loading
// all use one traversal of that tree, `collect`.
//
// The catch is *weight tying*: two layers may share one weight. That tensor appears at several
// paths, and must be saved under each of its names but trained and moved only once. `distinct`
// lists each tensor once.
//
// Read next: optim/include/wick/optim.hpp, which trains the parameters that `collect` finds.
// module.cpp has the other uses of the traversal.
#include "module_state.hpp"

#include <algorithm>
#include <unordered_set>

#include "check.hpp"
#include "tensor_impl.hpp"

namespace wick::detail {

namespace {

// A module keeps each tensor in a named slot, whose role says whether it is trained or only stored.
using Role = ModuleState::Role;

void collect(const ModuleState& module, const std::string& prefix, std::optional<Role> role,
             std::vector<Parameter>& found) {
  for (const ModuleState::Slot& slot : module.slots) {
    if (!slot.value.defined() || role.value_or(slot.role) != slot.role) continue;
    if (slot.role == Role::parameter) require_parameter(slot.value, prefix + slot.name);
    module.watch(slot);
    found.emplace_back(slot.value, prefix + slot.name);
  }
  if (role == Role::parameter) module.parameters_were_listed = true;
  for (const auto& [name, part] : module.parts) {
    collect(ModuleState::of(*part), prefix + name + '.', role, found);
  }
}

}  // namespace

// After `layer.weight = ones({2, 2})`, the weight would never get a gradient, so that is an error.
// A frozen parameter gets no gradient either, but on purpose. It is recognised by `frozen_leaf`,
// the node that it had before it was frozen.
void require_parameter(const Tensor& x, const std::string& name) {
  if (x.impl().frozen_leaf || (x.requires_grad() && x.is_leaf())) return;
  fail<ValueError>(
      "'{}' was assigned a tensor that is no parameter, so it would not be trained. Assign one "
      "on which requires_grad_() was called last, or copy_ the values in under a NoGradGuard.",
      name);
}

void require_same_class(const std::type_info& actual, const std::type_info& given_as) {
  if (actual == given_as) return;
  fail<ValueError>("a {0} was given as a plain {1}. Give it as itself, as in net.at<{0}>(i).",
                   class_name(actual), class_name(given_as));
}

// Throws unless `name` is unused, and valid as one component of a path.
void ModuleState::require_unused_name(const std::string& name) const {
  if (name.empty() || name.find('.') != std::string::npos) {
    fail<ValueError>("'{}' cannot name a part of a module: a name is not empty and has no dot.",
                     name);
  }
  if (std::ranges::any_of(slots, [&](const auto& slot) { return slot.name == name; }) ||
      std::ranges::any_of(parts, [&](const auto& part) { return part.first == name; })) {
    fail<ValueError>("the module already has a part called '{}'.", name);
  }
}

Tensor& ModuleState::add_tensor(const std::string& name, Tensor value, Role role) {
  require_unused_name(name);
  slots.push_back({name, std::move(value), role});
  watch(slots.back());
  return slots.back().value;
}

void ModuleState::become_parent_of(nn::ModuleBase& part, const std::string& name) const {
  const auto is_this = [this](const nn::ModuleBase& module) { return &of(module) == this; };
  if (is_this(part) || of(part).has_part(is_this)) {
    fail<ValueError>("a module cannot be a part of itself.");
  }
  part.name_ = of(part).name_in_parent = name;
  part.holder_ = of(part).parent = weak_from_this();
  ++of(part).parents;
}

// The old parent may later become a submodule of this module, and a link to it would form a cycle.
void ModuleState::leave_parent() {
  --parents;
  const auto is_this = [this](const nn::ModuleBase& part) { return &of(part) == this; };
  if (const auto above = parent.lock(); above && !above->has_part(is_this)) parent.reset();
}

nn::ModuleBase& ModuleState::part(size_t index) const {
  if (index >= parts.size())
    fail<IndexError>("there is no module {} among {}.", index, parts.size());
  return *parts[index].second;
}

// A replaced submodule counts, since it is kept alive: a cycle through it would never be freed.
bool ModuleState::has_part(const std::function<bool(const nn::ModuleBase&)>& matches) const {
  const auto leads = [&](const auto& part) {
    return matches(*part) || of(*part).has_part(matches);
  };
  return std::ranges::any_of(parts, [&](const auto& named) { return leads(named.second); }) ||
         std::ranges::any_of(replaced_parts, leads);
}

std::vector<Parameter> ModuleState::all(std::optional<Role> role) const {
  std::vector<Parameter> found;
  collect(*this, "", role, found);
  return found;
}

std::vector<Parameter> ModuleState::distinct(std::optional<Role> role) const {
  std::vector<Parameter> found = all(role);
  std::unordered_set<const TensorImpl*> seen;
  std::erase_if(found, [&](const Parameter& x) { return !seen.insert(&x.impl()).second; });
  return found;
}

}  // namespace wick::detail
