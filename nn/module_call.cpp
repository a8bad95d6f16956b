// Calling a module, which is when Wick finds out that it uses a layer that it never added.
//
// Such a layer works in the forward pass, and the loss even falls, since the rest of the model
// learns around it. But it is not trained or saved, and eval() does not reach it. So each thread
// notes the outermost module in progress, and a layer that was added nowhere throws if
//
//   it has weights to train    which neither that module nor any optimizer has
//   it asks for its mode       and is still training, while that module is not
#include <algorithm>

#include "check.hpp"
#include "module_state.hpp"
#include "tensor_impl.hpp"

namespace wick::nn {

namespace {

thread_local const Module* outermost_module = nullptr;

void require_trained(const Module& layer, const Module& outermost) {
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

Module::Call::Call(const Module& module)
    : scope_(module.name_.c_str(), typeid(module)),
      outermost_(outermost_module, outermost_module != nullptr ? outermost_module : &module) {
  if (!module.state_->is_added && outermost_module != &module && is_grad_enabled()) {
    require_trained(module, *outermost_module);
  }
}

Tensor Module::operator()(const Tensor& x) {
  const Call call(*this);
  return forward(x);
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
