// Building a model, and listing, moving, saving and loading its tensors. module_state.cpp has the
// tree that all of this walks.
//
// Read next: module_call.cpp, which notices a layer that was left out of the tree.
#include <ostream>
#include <unordered_set>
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
void convert(const std::vector<Parameter>& tensors,
             const std::function<Tensor(const Tensor&)>& conversion) {
  const NoGradGuard no_grad;
  std::vector<Tensor> converted;
  converted.reserve(tensors.size());
  for (const Tensor& tensor : tensors) converted.push_back(conversion(tensor));
  for (size_t i = 0; i < tensors.size(); ++i) replace_elements(tensors[i], converted[i]);
}

// A file may hold a tied tensor under just one of its names, as safetensors' `save_model` writes
// it. This gives `state` the other names too.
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

}  // namespace

Module::Module() : state_(std::make_shared<ModuleState>()) {}

// A part, such as net.at<Dropout>(1), stays in its parent and under its name.
// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): copying a shared_ptr to itself is harmless
Module& Module::operator=(const Module& other) {
  if (!name_.empty()) {
    if (typeid(*this) != typeid(other)) {
      fail<ValueError>("module '{}' is a {}, and assigning cannot make it a {}. Use replace().",
                       name_, detail::class_name(typeid(*this)), detail::class_name(typeid(other)));
    }
    if (other.state_->has_part([this](const Module& part) { return &part == this; })) {
      fail<ValueError>("a module cannot be a part of itself.");
    }
    other.state_->is_added = true;
  }
  state_ = other.state_;
  return *this;
}

Tensor Module::forward(const Tensor& /*x*/) {
  fail<ValueError>("this module does not override forward(const Tensor&).");
}

Module& Module::add(const std::string& name, std::shared_ptr<Module> part) {
  state_->require_free(name);
  state_->adopt(*part, name);
  return *state_->parts.emplace_back(name, std::move(part)).second;
}

Tensor& Module::add_parameter(const std::string& name, Tensor value) {
  if (value.defined()) {
    value = (value.is_leaf() ? value : value.detach()).requires_grad_();
    value.impl().is_parameter = true;
  }
  return state_->add_tensor(name, std::move(value), Role::parameter);
}

Tensor& Module::add_buffer(const std::string& name, Tensor value) {
  return state_->add_tensor(name, std::move(value), Role::buffer);
}

size_t Module::part_count() const { return state_->parts.size(); }

Module& Module::part(size_t index) const {
  if (index >= part_count())
    fail<IndexError>("there is no module {} among {}.", index, part_count());
  return *state_->parts[index].second;
}

std::vector<Parameter> Module::parameters(const std::string& prefix) const {
  std::vector<Parameter> found = state_->distinct(Role::parameter);
  for (Parameter& parameter : found) parameter.name.insert(0, prefix);
  return found;
}

StateDict Module::named_parameters() const { return by_name(parameters()); }
StateDict Module::named_buffers() const { return by_name(state_->distinct(Role::buffer)); }

void Module::train(bool training) {
  state_->training = training;
  for (const auto& [name, part] : state_->parts) part->train(training);
}

void Module::zero_grad() const {
  for (const Parameter& parameter : state_->distinct(Role::parameter)) parameter.set_grad({});
}

void Module::requires_grad_(bool required) const {
  for (const Parameter& parameter : state_->distinct(Role::parameter))
    parameter.requires_grad_(required);
}

void Module::to(Device device) const {
  convert(state_->distinct(), [device](const Tensor& x) { return x.to(device); });
}

void Module::to(DType dtype) const {
  if (!is_floating(dtype))
    fail<DTypeError>("a module's parameters must be floating, not {}.", dtype);
  convert(state_->distinct(),
          [dtype](const Tensor& x) { return is_floating(x.dtype()) ? x.to(dtype) : x; });
}

StateDict Module::state_dict() const {
  StateDict state;
  for (const Parameter& tensor : state_->all()) state.set(tensor.name, tensor.detach());
  return state;
}

void Module::check_state_dict(const StateDict& state) const {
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

void Module::load_state_dict(const StateDict& state) const {
  check_state_dict(state);
  const NoGradGuard no_grad;
  const StateDict whole = with_tied_names(state, state_->all());
  const std::vector<Parameter> own = state_->distinct();
  // A source may be another of this module's own tensors, which a copy would overwrite too soon.
  std::unordered_set<const Storage*> written;
  for (const Tensor& tensor : own) written.insert(view_of(tensor).storage.get());
  std::vector<Tensor> sources;
  for (const Parameter& tensor : own) {
    const Tensor& source = whole[tensor.name];
    sources.push_back(written.contains(view_of(source).storage.get()) ? source.clone() : source);
  }
  for (size_t i = 0; i < own.size(); ++i) own[i].copy_(sources[i]);
}

std::string to_string(const Module& module) {
  std::string text = detail::class_name(typeid(module)) + '(' + module.extra_repr();
  for (const auto& [name, part] : module.state_->parts) {
    text += fmt::format("\n  ({}): ", name);
    for (const char c : to_string(*part))
      text += c == '\n' ? std::string("\n  ") : std::string(1, c);
  }
  return text + (module.part_count() == 0 ? ")" : "\n)");
}

std::ostream& operator<<(std::ostream& out, const Module& module) {
  return out << to_string(module);
}

Sequential::Sequential(std::initializer_list<Item> items) {
  const Module* only = items.size() == 1 ? items.begin()->module.get() : nullptr;
  if (only != nullptr && typeid(*only) == typeid(Sequential)) {
    for (const auto& [name, part] : ModuleState::of(*only).parts) add(name, part);
    ModuleState::of(*this).training = ModuleState::of(*only).training;
    return;
  }
  for (const Item& item : items) append(item);
}

void Sequential::append(const Item& item) { add(std::to_string(size()), item.module); }

void Sequential::replace(size_t index, const Item& item) {
  part(index);  // throws if there is none
  ModuleState& state = ModuleState::of(*this);
  auto& [name, layer] = state.parts[index];
  state.adopt(*item.module, name);
  layer = item.module;
}

Tensor Sequential::forward(const Tensor& x) {
  Tensor y = x;
  for (size_t i = 0; i < size(); ++i) y = part(i)(y);
  return y;
}

void Sequential::throw_wrong_type(size_t index, const std::type_info& wanted) const {
  const Module& found = part(index);
  fail<ValueError>("module {} is a {}, not a {}.", index, detail::class_name(typeid(found)),
                   detail::class_name(wanted));
}

}  // namespace wick::nn
