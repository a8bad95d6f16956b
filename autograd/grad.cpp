// grad(): a backward pass over only the part of the tape that leads to the given inputs.
#include <unordered_map>
#include <wick/autograd.hpp>

#include "check.hpp"
#include "engine.hpp"
#include "user_gradients.hpp"
#include "walk.hpp"

namespace wick {

using detail::node_of;

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  std::unordered_map<const Node*, Tensor> gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) {
      fail<AutogradError>(
          "grad: input {} does not require a gradient. "
          "Call requires_grad_() on it before it is used.",
          i);
    }
    gradients.try_emplace(node_of(inputs[i]).get());
  }
  check_start("grad", outputs, options.grad_outputs);

  // Only the nodes on a path from an input to an output need to be visited. `nodes_behind` lists
  // them in topological order, so each node is examined after all of its inputs.
  std::unordered_set<const Node*> wanted;
  const auto is_wanted = [&](const detail::Edge& edge) {
    return wanted.contains(edge.input.get());
  };
  for (const Node* node : nodes_behind(outputs)) {
    if (gradients.contains(node) || std::ranges::any_of(node->edges, is_wanted)) {
      wanted.insert(node);
    }
  }
  for (size_t i = 0; i < inputs.size() && !options.allow_unused; ++i) {
    if (wanted.contains(node_of(inputs[i]).get())) continue;
    fail<AutogradError>(
        "grad: no output was computed from input {}. A slice or copy that was made afterwards is a "
        "new tensor: take the gradient with respect to the whole, and slice that. If zeros are "
        "expected, pass {{.allow_unused = true}}.",
        i);
  }

  BackwardPass pass(options.create_graph, options.retain_graph, &wanted);
  for (size_t i = 0; i < outputs.size(); ++i) {
    pass.start_from(outputs[i], starting_gradient(outputs, options.grad_outputs, i));
  }
  const auto is_input = [&](const Node& node) { return gradients.contains(&node); };
  for (auto& [node, gradient] : pass.run(is_input)) gradients[node.get()] = std::move(gradient);

  std::vector<Tensor> results;
  for (const Tensor& input : inputs) {
    Tensor& gradient = gradients[node_of(input).get()];
    if (!gradient.defined()) gradient = zeros_like(input);
    results.push_back(
        gradient_for_user(std::move(gradient), node_of(input), outputs, options.grad_outputs));
    gradient = results.back();  // an input that is listed again gets a copy
  }
  return results;
}

}  // namespace wick
