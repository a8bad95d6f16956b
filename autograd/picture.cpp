// The tape as a Graphviz picture. Arrows point the way the values went; gradients go against them.
#include <unordered_map>
#include <wick/autograd.hpp>

#include "check.hpp"
#include "graphviz.hpp"
#include "walk.hpp"

namespace wick {

std::string tape_to_graphviz(const Tensor& output, const std::vector<Parameter>& named) {
  if (!output.requires_grad()) fail<AutogradError>("tape_to_graphviz: the tensor is on no tape.");
  std::unordered_map<const Node*, std::string> names;
  for (const Parameter& parameter : named) {
    if (!parameter.name.empty()) names[detail::node_of(parameter).get()] = parameter.name;
  }

  std::string dot = "digraph tape {\nnode [shape=box];\n";
  std::unordered_map<const Node*, size_t> numbers;
  for (const Node* node : nodes_behind({output})) {
    const size_t number = numbers.emplace(node, numbers.size()).first->second;
    const std::string name = names.contains(node) ? names[node] : node->name;
    dot += fmt::format("n{} [label={}{}];\n", number,
                       graphviz_quote(fmt::format("{}\n{}", name, node->shape)),
                       node->is_leaf() ? ", shape=ellipse" : "");
    for (const detail::Edge& edge : node->edges) {
      dot += fmt::format("n{} -> n{};\n", numbers.at(edge.input.get()), number);
    }
  }
  return dot + "}\n";
}

}  // namespace wick
