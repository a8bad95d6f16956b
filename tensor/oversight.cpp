// The list of modules that may have been forgotten. oversight.hpp has the idea.
#include "oversight.hpp"

#include <algorithm>

#include "check.hpp"
#include "tensor_impl.hpp"

namespace wick {

namespace {

thread_local std::vector<std::weak_ptr<Loner>> loners;

void drop_settled() {
  std::erase_if(loners, [](const auto& weak) {
    const auto loner = weak.lock();
    return !loner || loner->is_trained();
  });
}

}  // namespace

bool Loner::is_trained() const {
  return std::ranges::any_of(parameters, [](const Tensor& x) { return x.impl().has_optimizer; });
}

void watch_loner(const std::shared_ptr<Loner>& loner) {
  drop_settled();
  loners.push_back(loner);
}

void require_loners_trained() {
  drop_settled();
  for (const auto& weak : loners) {
    const auto loner = weak.lock();
    if (!loner) continue;
    for (const Parameter& parameter : loner->parameters) {
      if (!parameter.requires_grad() || !parameter.grad().defined()) continue;
      fail<ValueError>(
          "the '{1}' of a {0} has a gradient, but no optimizer trains that module. If it is a "
          "member of another, declare it as `{0}& name = add(\"name\", {0}(...));`. If it is meant "
          "to stay as it is, freeze it with requires_grad_(false).",
          loner->type, parameter.name);
    }
  }
}

}  // namespace wick
