// Listing the tape's nodes without recursion, since a long tape would overflow the stack.
#pragma once

#include <algorithm>
#include <unordered_set>

#include "tape.hpp"

namespace wick {

// Every node that the outputs depend on, in topological order: each comes after all its inputs.
inline std::vector<const Node*> nodes_behind(const std::vector<Tensor>& outputs) {
  std::vector<const Node*> nodes;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Node* node) {
    if (node != nullptr && seen.insert(node).second) nodes.push_back(node);
  };
  for (const Tensor& output : outputs) visit(detail::node_of(output).get());
  for (size_t next = 0; next < nodes.size();) {
    for (const detail::Edge& edge : nodes[next++]->edges) visit(edge.input.get());
  }
  std::sort(nodes.begin(), nodes.end(),
            [](const Node* a, const Node* b) { return a->sequence < b->sequence; });
  return nodes;
}

}  // namespace wick
