// Checking the gradients that the user passes in, and preparing the gradients that are returned.
#include "user_gradients.hpp"

#include "check.hpp"

namespace wick {

using detail::node_of;

namespace {

bool is_given(std::span<const Tensor> gradients, size_t i) {
  return !gradients.empty() && gradients[i].defined();
}

}  // namespace

void check_start(std::string_view caller, std::span<const Tensor> outputs,
                 std::span<const Tensor> gradients) {
  if (!gradients.empty() && gradients.size() != outputs.size()) {
    fail<AutogradError>("{}: there are {} outputs but {} gradients.", caller, outputs.size(),
                        gradients.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& y = outputs[i];
    detail::require_this_library(y);
    if (!y.requires_grad()) {
      fail<AutogradError>(
          "{}: the output does not require a gradient. It depends on no tensor that does, or it "
          "was computed under a NoGradGuard, or it is a gradient found without create_graph.",
          caller);
    }
    if (!is_given(gradients, i)) {
      if (y.numel() == 1) continue;
      fail<AutogradError>(
          "{}: the output {} has more than one element. Sum it, or give its gradient.", caller,
          y.shape());
    }
    if (gradients[i].shape() != y.shape() || gradients[i].device() != y.device()) {
      fail<ShapeError>("{}: the output is {} on {}, but its gradient is {} on {}.", caller,
                       y.shape(), y.device(), gradients[i].shape(), gradients[i].device());
    }
  }
}

Tensor starting_gradient(std::span<const Tensor> outputs, std::span<const Tensor> gradients,
                         size_t i) {
  return is_given(gradients, i) ? gradients[i].to(outputs[i].dtype()) : ones_like(outputs[i]);
}

// Under create_graph, the gradient also gets a node with edges that propagate no gradient: one to
// `input`, and one to each tensor that the pass started from. Here is why. The derivative of 3x + y
// with respect to x is the constant 3, which the tape would not connect to x or y. With the extra
// edges, `grad` can tell two cases apart: a second derivative with respect to x or y, which is 0,
// and one with respect to an unrelated tensor, which is a mistake.
Tensor gradient_for_user(Tensor gradient, const std::shared_ptr<Node>& input,
                         std::span<const Tensor> outputs, std::span<const Tensor> grad_outputs) {
  Tensor own = detail::unshared(std::move(gradient));
  if (!is_grad_enabled()) return own.impl().base || own.requires_grad() ? own.detach() : own;

  const auto unchanged = [](const Tensor& dy) { return dy; };
  const auto nothing = [](const Tensor&, const detail::Saved*) { return Tensor(); };
  detail::Edges edges;
  wrt(own, unchanged).add_to(edges, own);
  edges.push_back({input, nothing, {}});
  for (const std::span<const Tensor> starts : {outputs, grad_outputs}) {
    for (const Tensor& start : starts) {
      if (detail::is_tracked(start)) edges.push_back({node_of(start), nothing, {}});
    }
  }
  Tensor derivative = own.detach();
  detail::attach(derivative, "derivative", std::move(edges));
  return derivative;
}

}  // namespace wick
