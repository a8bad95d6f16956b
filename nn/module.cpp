// Building a model, and listing, moving, saving and loading its tensors. module_state.cpp has the
// tree that these functions walk.
//
// Read next: module_call.cpp, which notices a layer that was left out of the tree.
#include <ostream>
#include <unordered_set>
#include <utility>
#include <wick/ops.hpp>

#include "check.hpp"
#include "module_state.hpp"
#include "tape.hpp"

namespace wick::nn {

namespace {

using detail::ModuleState;
using Role = ModuleState::Role;

StateDict by_name(const std::vector<Parameter>& tensors) {
  StateDict dict;
  for (const Parameter& tensor : tensors) dict.set(tensor.name, tensor);
  return dict;
}

// Everything is converted before anything is replaced, so running out of memory changes nothing.
void convert_in_place(const std::vector<Parameter>& tensors,
                      const std::function<Tensor(const Tensor&)>& conversion) {
  const NoGradGuard no_grad;
  std::vector<Tensor> converted;
  converted.reserve(tensors.size());
  for (const Tensor& tensor : tensors) converted.push_back(conversion(tensor));
  for (size_t i = 0; i < tensors.size(); ++i) replace_elements(tensors[i], converted[i]);
}

// A file may hold a tied tensor under only one of its names, as safetensors' `save_model` writes
// it. Returns `state` with the other names added.
StateDict with_tied_names(StateDict state, const std::vector<Parameter>& own) {
  std::map<const TensorImpl*, Tensor> saved;
  for (const Parameter& tensor : own) {
    if (state.contains(tensor.name)) saved.emplace(&tensor.impl(), state[tensor.name]);
  }
  for (const Parameter& tensor : own) {
    const auto found = saved.find(&tensor.impl());
    if (found != saved.end() && !state.contains(tensor.name)) state.set(tensor.name, found->second);
  }
  return state;
}

// Makes the names in `state` match those in `own`. Unexpected names are dropped, and a missing name
// gets the module's current tensor.
IncompatibleKeys match_names(StateDict& state, const std::vector<Parameter>& own) {
  const StateDict given = with_tied_names(state, own);
  IncompatibleKeys keys;
  state = {};
  for (const Parameter& tensor : own) {
    if (!given.contains(tensor.name)) keys.missing_keys.push_back(tensor.name);
    state.set(tensor.name, given.contains(tensor.name) ? given[tensor.name] : tensor);
  }
  for (const auto& [name, tensor] : given) {
    if (!state.contains(name)) keys.unexpected_keys.push_back(name);
  }
  return keys;
}

}  // namespace

ModuleBase::ModuleBase() : state_(std::make_shared<ModuleState>()) {}

// Assigning to a submodule, such as net.at<Sequential>(1), keeps it in its parent under the same
// name. Its old layers are kept alive, as in Sequential::replace, since references to them may
// still be in use.
// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): equal states are tested for
ModuleBase& ModuleBase::operator=(const ModuleBase& other) {
  if (!name_.empty() && state_ != other.state_) {
    if (typeid(*this) != typeid(other)) {
      fail<ValueError>("module '{}' is a {}, and assigning cannot make it a {}. Use replace().",
                       name_, detail::class_name(typeid(*this)), detail::class_name(typeid(other)));
    }
    if (other.state_->has_part([this](const ModuleBase& part) { return &part == this; })) {
      fail<ValueError>("a module cannot be a part of itself.");
    }
    other.state_->take_place_of(*state_);
    state_->watch_added_part(*other.state_);
    replaced_states_.push_back(state_);
    other.state_->parent = holder_;
    other.state_->name_in_parent = name_;
    ++other.state_->parents;
    std::exchange(state_, other.state_)->leave_parent();
  } else if (state_ != other.state_ && state_.use_count() == 1) {
    other.state_->take_place_of(*state_);  // no copy is left to call the old layers
  }
  state_ = other.state_;
  return *this;
}

void ModuleBase::add_shared_part(const std::string& name, std::shared_ptr<ModuleBase> part) {
  state_->require_unused_name(name);
  state_->become_parent_of(*part, name);
  state_->watch_added_part(ModuleState::of(*part));
  state_->parts.emplace_back(name, std::move(part));
}

Tensor& ModuleBase::add_parameter(const std::string& name, Tensor value) {
  if (value.defined()) value = (value.is_leaf() ? value : value.detach()).requires_grad_();
  return state_->add_tensor(name, std::move(value), Role::parameter);
}

Tensor& ModuleBase::add_buffer(const std::string& name, Tensor value) {
  return state_->add_tensor(name, std::move(value), Role::buffer);
}

size_t ModuleBase::part_count() const { return state_->parts.size(); }

Module& ModuleBase::part(size_t index) const {
  ModuleBase& found = state_->part(index);
  if (auto* module = dynamic_cast<Module*>(&found)) return *module;
  fail<ValueError>(
      "module {0} is a {1}, which is a ModuleOf and so cannot be given as a Module. Ask a "
      "Sequential for at<{1}>({0}), or keep the reference that add() returns.",
      index, detail::class_name(typeid(found)));
}

ModuleBase& ModuleBase::any_part_at(size_t index) const { return state_->part(index); }

void ModuleBase::throw_wrong_type(size_t index, const std::type_info& wanted) const {
  const ModuleBase& found = any_part_at(index);
  fail<ValueError>("module {} is a {}, not a {}.", index, detail::class_name(typeid(found)),
                   detail::class_name(wanted));
}

std::vector<Parameter> ModuleBase::parameters(const std::string& prefix) const {
  std::vector<Parameter> found = state_->distinct(Role::parameter);
  for (Parameter& parameter : found) parameter.name.insert(0, prefix);
  return found;
}

StateDict ModuleBase::named_parameters() const { return by_name(parameters()); }
StateDict ModuleBase::named_buffers() const { return by_name(state_->distinct(Role::buffer)); }

void ModuleBase::visit_modules(bool parents_first, const std::function<void(ModuleBase&)>& visit) {
  std::unordered_set<const ModuleState*> seen;
  const auto descend = [&](const auto& again, ModuleBase& module) -> void {
    if (!seen.insert(module.state_.get()).second) return;
    if (parents_first) visit(module);
    for (size_t i = 0; i < module.part_count(); ++i) again(again, module.any_part_at(i));
    if (!parents_first) visit(module);
  };
  descend(descend, *this);
}

void ModuleBase::train(bool training) {
  state_->training = training;
  for (const auto& [name, part] : state_->parts) part->train(training);
}

void ModuleBase::zero_grad() const {
  for (const Parameter& parameter : state_->distinct(Role::parameter)) parameter.set_grad({});
}

void ModuleBase::requires_grad_(bool required) const {
  for (const Parameter& parameter : state_->distinct(Role::parameter))
    parameter.requires_grad_(required);
}

void ModuleBase::to(Device device) const {
  convert_in_place(state_->distinct(), [device](const Tensor& x) { return x.to(device); });
}

void ModuleBase::to(DType dtype) const {
  if (!is_floating(dtype))
    fail<DTypeError>("a module's parameters must be floating, not {}.", dtype);
  convert_in_place(state_->distinct(),
                   [dtype](const Tensor& x) { return is_floating(x.dtype()) ? x.to(dtype) : x; });
}

StateDict ModuleBase::state_dict() const {
  StateDict state;
  for (const Parameter& tensor : state_->all()) state.set(tensor.name, tensor.detach());
  return state;
}

void ModuleBase::check_state_dict(const StateDict& state) const {
  const std::vector<Parameter> own = state_->all();
  with_tied_names(state, own).require_same_layout(by_name(own));

  // Loading two different values into one tied tensor would silently lose the first.
  std::map<const TensorImpl*, std::string> first_names;
  for (const Parameter& tensor : own) {
    if (!state.contains(tensor.name)) continue;
    const auto [first, is_new] = first_names.emplace(&tensor.impl(), tensor.name);
    if (is_new) continue;
    const Tensor a = state[first->second].cpu();
    const Tensor b = state[tensor.name].cpu();
    if (!logical_or(a == b, logical_and(a.isnan(), b.isnan())).all().item<bool>()) {
      fail<ValueError>(
          "'{}' and '{}' are tied in the module but differ in the saved state, so nothing was "
          "loaded.",
          first->second, tensor.name);
    }
  }
}

IncompatibleKeys ModuleBase::load_state_dict(const StateDict& state, LoadOptions options) const {
  if (!options.strict) {
    StateDict matched = state;
    IncompatibleKeys keys = match_names(matched, state_->all());
    load_state_dict(matched);
    return keys;
  }
  check_state_dict(state);
  const NoGradGuard no_grad;
  const StateDict whole = with_tied_names(state, state_->all());
  const std::vector<Parameter> own = state_->distinct();
  // A state that swaps two of this module's own tensors would have the first copy overwrite the
  // source of the second. So a source that is also a target is cloned first.
  std::unordered_set<const Storage*> written;
  for (const Tensor& tensor : own) written.insert(view_of(tensor).storage.get());
  std::vector<Tensor> sources;
  for (const Parameter& tensor : own) {
    const Tensor& source = whole[tensor.name];
    sources.push_back(written.contains(view_of(source).storage.get()) ? source.clone() : source);
  }
  for (size_t i = 0; i < own.size(); ++i) own[i].copy_(sources[i]);
  return {};
}

std::ostream& operator<<(std::ostream& out, const ModuleBase& module) {
  return out << to_string(module);
}

std::string to_string(const ModuleBase& module) {
  int64_t count = 0;
  for (const Parameter& parameter : module.parameters()) count += parameter.numel();
  const std::string tree = ModuleState::tree_of(module);
  return count == 0 ? tree
                    : fmt::format("{} with {} parameter{}", tree, count, count > 1 ? "s" : "");
}

Sequential::Sequential(std::initializer_list<Item> items) {
  const ModuleBase* only = items.size() == 1 ? items.begin()->module.get() : nullptr;
  if (only != nullptr && typeid(*only) == typeid(Sequential)) {
    for (const auto& [name, part] : ModuleState::of(*only).parts) add(name, part);
    ModuleState::of(*this).training = ModuleState::of(*only).training;
    return;
  }
  for (const Item& item : items) append(item);
}

void Sequential::append(const Item& item) { add(std::to_string(size()), item.module); }

void Sequential::replace(size_t index, const Item& item) {
  ModuleState& state = ModuleState::of(*this);
  ModuleState& old = ModuleState::of(state.part(index));
  auto& [name, layer] = state.parts[index];
  state.become_parent_of(*item.module, name);
  ModuleState::of(*item.module).take_place_of(old);
  state.watch_added_part(ModuleState::of(*item.module));
  state.replaced_parts.push_back(std::exchange(layer, item.module));
  old.leave_parent();  // so that calling the old layer is reported as using an unadded layer
}

Tensor Sequential::forward(const Tensor& x) {
  Tensor y = x;
  for (size_t i = 0; i < size(); ++i) y = ModuleState::call(part_as<ModuleBase>(i), y);
  return y;
}

}  // namespace wick::nn

std::string wick::detail::ModuleState::tree_of(const nn::ModuleBase& module) {
  std::string text = class_name(typeid(module)) + '(' + module.extra_repr();
  for (const auto& [name, part] : module.state_->parts) {
    text += fmt::format("\n  ({}): ", name);
    for (const char c : tree_of(*part)) text += c == '\n' ? std::string("\n  ") : std::string(1, c);
  }
  return text + (module.part_count() == 0 ? ")" : "\n)");
}
