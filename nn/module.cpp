// A model is a tree. Each module has named tensors and named parts, and a tensor's full name is the
// path to it: "encoder.0.weight". Listing, freezing, moving, saving and loading are all one walk of
// that tree, `collect`.
//
// The catch is tying. One tensor may be at several places, and must be saved under each of its
// names but trained and moved only once. `distinct` is the walk that meets each tensor once.
//
// Read next: module_call.cpp, which notices what was left out of the tree.
#include <algorithm>
#include <ostream>
#include <unordered_set>
#include <wick/ops.hpp>

#include "check.hpp"
#include "module_state.hpp"
#include "tape.hpp"

namespace wick::nn {

namespace {

// A parameter's place can be assigned to. A plain tensor there would never get a gradient.
void require_parameter(const Tensor& x, const std::string& name) {
  if (x.impl().is_parameter) return;
  if (!x.requires_grad() || !x.is_leaf()) {
    fail<ValueError>(
        "'{}' was assigned a tensor that is no parameter, so it would not be trained. Assign one "
        "on which requires_grad_() was called last, or copy_ the values in under a NoGradGuard.",
        name);
  }
  x.impl().is_parameter = true;
}

StateDict by_name(const std::vector<Parameter>& tensors) {
  StateDict dict;
  for (const Parameter& tensor : tensors) dict.set(tensor.name, tensor);
  return dict;
}

}  // namespace

Module::Module() : state_(std::make_shared<State>()) {}

Tensor Module::forward(const Tensor& /*x*/) {
  fail<ValueError>("this module does not override forward(const Tensor&).");
}

void Module::require_exactly(const std::type_info& type) const {
  if (typeid(*this) == type) return;
  fail<ValueError>("a {0} was given as a plain {1}. Give it as itself, as in net.at<{0}>(i).",
                   detail::class_name(typeid(*this)), detail::class_name(type));
}

// Throws unless `name` is free, and fit to be one step of a path.
void Module::claim(const std::string& name) const {
  const auto& slots = state_->slots;
  const auto& parts = state_->parts;
  if (name.empty() || name.find('.') != std::string::npos) {
    fail<ValueError>("'{}' cannot name a part of a module: a name is not empty and has no dot.",
                     name);
  }
  if (std::any_of(slots.begin(), slots.end(),
                  [&](const auto& slot) { return slot.name == name; }) ||
      std::any_of(parts.begin(), parts.end(),
                  [&](const auto& part) { return part.first == name; })) {
    fail<ValueError>("the module already has a part called '{}'.", name);
  }
}

bool Module::contains(const Module& other) const {
  return state_ == other.state_ ||
         std::any_of(state_->parts.begin(), state_->parts.end(),
                     [&](const auto& part) { return part.second->contains(other); });
}

Module& Module::add(const std::string& name, std::shared_ptr<Module> part) {
  claim(name);
  if (part->contains(*this)) fail<ValueError>("a module cannot be a part of itself.");
  part->name_ = name;
  part->state_->is_added = true;
  part->state_->loner = nullptr;
  return *state_->parts.emplace_back(name, std::move(part)).second;
}

Tensor& Module::add_tensor(const std::string& name, Tensor value, Role role) {
  claim(name);
  state_->slots.push_back({name, std::move(value), role});
  return state_->slots.back().value;
}

Tensor& Module::add_parameter(const std::string& name, Tensor value) {
  if (value.defined()) {
    value = (value.is_leaf() ? value : value.detach()).requires_grad_();
    value.impl().is_parameter = true;
  }
  return add_tensor(name, std::move(value), Role::parameter);
}

Tensor& Module::add_buffer(const std::string& name, Tensor value) {
  return add_tensor(name, std::move(value), Role::buffer);
}

size_t Module::part_count() const { return state_->parts.size(); }

Module& Module::part(size_t index) const {
  if (index >= part_count())
    fail<IndexError>("there is no module {} among {}.", index, part_count());
  return *state_->parts[index].second;
}

// With no role, parameters and buffers both.
void Module::collect(const std::string& prefix, std::optional<Role> role,
                     std::vector<Parameter>& found) const {
  for (const State::Slot& slot : state_->slots) {
    if (!slot.value.defined() || role.value_or(slot.role) != slot.role) continue;
    if (slot.role == Role::parameter) require_parameter(slot.value, prefix + slot.name);
    found.emplace_back(slot.value, prefix + slot.name);
  }
  for (const auto& [name, part] : state_->parts) part->collect(prefix + name + '.', role, found);
}

std::vector<Parameter> Module::distinct(std::optional<Role> role) const {
  std::vector<Parameter> found;
  collect("", role, found);
  std::unordered_set<const TensorImpl*> seen;
  std::erase_if(found, [&](const Parameter& x) { return !seen.insert(&x.impl()).second; });
  return found;
}

std::vector<Parameter> Module::parameters(const std::string& prefix) const {
  std::vector<Parameter> found = distinct(Role::parameter);
  for (Parameter& parameter : found) parameter.name.insert(0, prefix);
  return found;
}

StateDict Module::named_parameters() const { return by_name(parameters()); }
StateDict Module::named_buffers() const { return by_name(distinct(Role::buffer)); }

void Module::train(bool training) {
  state_->training = training;
  for (const auto& [name, part] : state_->parts) part->train(training);
}

void Module::zero_grad() const {
  for (const Parameter& parameter : distinct(Role::parameter)) parameter.set_grad({});
}

void Module::requires_grad_(bool required) const {
  for (const Parameter& parameter : distinct(Role::parameter)) parameter.requires_grad_(required);
}

// Everything is converted before anything is replaced, so running out of memory changes nothing.
void Module::convert(const std::function<Tensor(const Tensor&)>& conversion) const {
  const NoGradGuard no_grad;
  const std::vector<Parameter> tensors = distinct(std::nullopt);
  std::vector<Tensor> converted;
  converted.reserve(tensors.size());
  for (const Tensor& tensor : tensors) converted.push_back(conversion(tensor));
  for (size_t i = 0; i < tensors.size(); ++i) replace_elements(tensors[i], converted[i]);
}

void Module::to(Device device) const {
  convert([device](const Tensor& x) { return x.to(device); });
}

void Module::to(DType dtype) const {
  if (!is_floating(dtype))
    fail<DTypeError>("a module's parameters must be floating, not {}.", dtype);
  convert([dtype](const Tensor& x) { return is_floating(x.dtype()) ? x.to(dtype) : x; });
}

StateDict Module::state_dict() const {
  std::vector<Parameter> found;
  collect("", std::nullopt, found);
  StateDict state;
  for (const Parameter& tensor : found) state.set(tensor.name, tensor.detach());
  return state;
}

void Module::check_state_dict(const StateDict& state) const {
  std::vector<Parameter> own;
  collect("", std::nullopt, own);
  state.require_same_layout(by_name(own));

  // Loading two different values into one tied tensor would silently lose the first.
  std::map<const TensorImpl*, std::string> first_names;
  for (const Parameter& tensor : own) {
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
  const std::vector<Parameter> own = distinct(std::nullopt);
  // A source may be another of this module's own tensors, which a copy would overwrite too soon.
  std::unordered_set<const Storage*> written;
  for (const Tensor& tensor : own) written.insert(view_of(tensor).storage.get());
  std::vector<Tensor> sources;
  for (const Parameter& tensor : own) {
    const Tensor& source = state[tensor.name];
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
    for (const auto& [name, part] : only->state_->parts) add(name, part);
    state_->training = only->state_->training;
    return;
  }
  for (const Item& item : items) append(item);
}

void Sequential::append(const Item& item) { add(std::to_string(size()), item.module); }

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
