// The tape as a Graphviz graph. Arrows follow the forward pass; gradients flow against them.
#include <unordered_map>
#include <wick/autograd.hpp>

#include "check.hpp"
#include "graphviz.hpp"
#include "walk.hpp"

namespace wick {

namespace {

bool is_result_of_joint(const Node& node) { return node.result_index != detail::kNoResult; }

std::string describe_results(const Node& node) {
  if (!node.joint) return to_string(node.shape);
  const auto& results = node.joint->results;
  return results.size() == 1 ? to_string(results[0].shape)
                             : fmt::format("{} results", results.size());
}

}  // namespace

std::string tape_to_graphviz(const Tensor& output, const std::vector<Parameter>& named) {
  if (!output.requires_grad()) fail<AutogradError>("tape_to_graphviz: the tensor is on no tape.");
  std::unordered_map<const Node*, std::string> names;
  for (const Parameter& parameter : named) {
    if (!parameter.name.empty()) names[detail::node_of(parameter).get()] = parameter.name;
  }

  std::string dot = "digraph tape {\nnode [shape=box];\n";
  std::unordered_map<const Node*, size_t> numbers;
  for (const Node* node : nodes_behind({output})) {
    if (is_result_of_joint(*node)) continue;  // it is drawn as a label on its arrows
    const size_t number = numbers.emplace(node, numbers.size()).first->second;
    const std::string name = names.contains(node) ? names[node] : node->name;
    dot += fmt::format("n{} [label={}{}];\n", number,
                       graphviz_quote(fmt::format("{}\n{}", name, describe_results(*node))),
                       node->is_leaf() ? ", shape=ellipse" : "");
    for (const detail::Edge& edge : node->edges) {
      const Node& from = *edge.input;
      if (is_result_of_joint(from)) {
        dot +=
            fmt::format("n{} -> n{} [label=\"{}: {}\"];\n", numbers.at(from.edges[0].input.get()),
                        number, from.result_index, from.shape);
      } else {
        dot += fmt::format("n{} -> n{};\n", numbers.at(&from), number);
      }
    }
  }
  return dot + "}\n";
}

}  // namespace wick
