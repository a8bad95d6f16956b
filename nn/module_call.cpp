// Calling a module. This is where Wick detects a layer that is used but was never added.
//
// Such a layer works in the forward pass, and the loss even falls, since the rest of the model
// learns around it. But it is not trained or saved, and eval() does not reach it. So each thread
// tracks the outermost module being called, and a layer that has no parent throws if
//
//   - it has a weight to train that neither the outermost module nor any optimizer has, or
//   - it calls is_training(), and is in training mode while the outermost module is not.
#include <algorithm>

#include "check.hpp"
#include "module_state.hpp"
#include "tensor_impl.hpp"

namespace wick::nn {

namespace {

thread_local const ModuleBase* outermost_module = nullptr;
thread_local const ModuleBase* innermost_module = nullptr;

void require_weights_are_trained(const ModuleBase& layer, const ModuleBase& outermost) {
  const std::vector<Parameter> parameters = layer.parameters();
  const auto has_optimizer = [](const Tensor& x) { return x.impl().has_optimizer; };
  if (std::ranges::any_of(parameters, has_optimizer)) return;

  for (const Parameter& own : parameters) {
    const auto is_tied = [&](const Tensor& x) { return x.is_same(own); };
    if (!own.requires_grad() || std::ranges::any_of(outermost.parameters(), is_tied)) continue;
    fail<ValueError>(
        "this {0} is used by a {1} but was never added to it, so its '{2}' would not be trained or "
        "saved. Declare it as `{0}& name = add(\"name\", {0}(...));`, or freeze it with "
        "requires_grad_(false).",
        detail::class_name(typeid(layer)), detail::class_name(typeid(outermost)), own.name);
  }
}

}  // namespace

ModuleBase::Call::Call(const ModuleBase& module)
    : path_(detail::ModuleState::path(innermost_module, module)),
      scope_(path_.c_str(), typeid(module)),
      outermost_(outermost_module, outermost_module != nullptr ? outermost_module : &module),
      innermost_(innermost_module, &module) {
  for (const auto& slot : module.state_->slots) module.state_->watch(slot);
  if (module.state_->parents == 0 && outermost_module != &module && is_grad_enabled()) {
    require_weights_are_trained(module, *outermost_module);
  }
}

Tensor Module::operator()(const Tensor& x) {
  const Call call(*this);
  return forward(x);
}

Tensor Module::forward(const Tensor& /*x*/) {
  fail<ValueError>(
      "this module does not override forward(const Tensor&). For a forward with other arguments or "
      "another result, derive from nn::ModuleOf<{}>.",
      detail::class_name(typeid(*this)));
}

Tensor ModuleBase::call_with_one_tensor(const Tensor& /*x*/) {
  detail::throw_not_one_tensor(*this);
}

// A layer such as Dropout calls this from its `forward`. If it was never added, eval() on the model
// has left it in training mode, and it would go on dropping units during evaluation.
bool ModuleBase::is_training() const {
  const ModuleBase* outer = outermost_module;
  if (outer != nullptr && state_->training && !outer->state_->training && state_->parents == 0) {
    fail<ValueError>(
        "this {0} is used by a {1} but was never added to it, so eval() did not reach it. Declare "
        "it as `{0}& name = add(\"name\", {0}(...));`.",
        detail::class_name(typeid(*this)), detail::class_name(typeid(*outer)));
  }
  return state_->training;
}

}  // namespace wick::nn

// Usually the caller is the module's parent, and the path is one name. But a ModuleList is never
// called, and neither is a submodule whose layers the caller uses directly. Their names are found
// here by walking up the tree.
std::string wick::detail::ModuleState::path(const nn::ModuleBase* caller,
                                            const nn::ModuleBase& module) {
  const auto is_caller = [&](const auto& state) {
    return caller != nullptr && !state.owner_before(caller->state_) &&
           !caller->state_.owner_before(state);
  };
  std::string found = module.name_;
  if (is_caller(module.holder_)) return found;
  for (auto above = module.holder_.lock(); above && !is_caller(above) && !above->parent.expired();
       above = above->parent.lock()) {
    found.insert(0, above->name_in_parent + '.');
  }
  return found;
}

void wick::detail::throw_not_one_tensor(const nn::ModuleBase& module) {
  fail<ValueError>(
      "a Sequential passes one tensor from layer to layer, but {0} has no public forward that "
      "takes one tensor and returns one. Call the {0} from the forward of a module of your own.",
      class_name(typeid(module)));
}

void wick::detail::throw_forward_not_virtual(const std::type_info& actual,
                                             const std::type_info& self) {
  fail<ValueError>(
      "a {0} was called, but it would run the forward of {1}. Make that forward virtual, and give "
      "{1} `static constexpr bool kForwardIsVirtual = true;`.",
      class_name(actual), class_name(self));
}
