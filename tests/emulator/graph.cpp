// Running a graph in a shuffled order, and looking for a missing edge.
#include "graph.hpp"

#include <algorithm>
#include <utility>

#include "fault.hpp"
#include "footprint.hpp"
#include "switches.hpp"

namespace wick::emulator {
namespace {

// Kahn's topological sort, taking any of the nodes that are ready.
std::vector<size_t> shuffled_order(const Graph& graph) {
  std::vector<std::vector<size_t>> followers(graph.nodes.size());
  std::vector<size_t> unfinished(graph.nodes.size());
  std::vector<size_t> ready;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const size_t j : graph.nodes[i].after) followers[j].push_back(i);
    unfinished[i] = graph.nodes[i].after.size();
    if (unfinished[i] == 0) ready.push_back(i);
  }

  std::vector<size_t> order;
  while (!ready.empty()) {
    std::swap(ready[random_order()() % ready.size()], ready.back());
    order.push_back(ready.back());
    ready.pop_back();
    for (const size_t follower : followers[order.back()]) {
      if (--unfinished[follower] == 0) ready.push_back(follower);
    }
  }
  return order;
}

// ancestors[j][i] says whether a path of edges leads from node i to node j.
std::vector<std::vector<char>> ancestors_of(const Graph& graph) {
  std::vector<std::vector<char>> ancestors;
  for (const Graph::Node& node : graph.nodes) {
    std::vector<char> row(ancestors.size());
    for (const size_t parent : node.after) {
      row[parent] = 1;
      std::transform(ancestors[parent].begin(), ancestors[parent].end(), row.begin(), row.begin(),
                     std::bit_or());
    }
    ancestors.push_back(std::move(row));
  }
  return ancestors;
}

}  // namespace

void Graph::run() const {
  Footprint* const outer = current_footprint;  // if this graph is itself a node of another
  std::vector<Footprint> footprints(nodes.size());
  for (const size_t i : shuffled_order(*this)) {
    current_footprint = &footprints[i];
    nodes[i].work.run();
    footprints[i].compact();
    if (outer != nullptr) outer->add(footprints[i]);
  }
  current_footprint = outer;

  const auto ancestors = ancestors_of(*this);
  for_each_conflict(footprints, [&](size_t i, size_t j, Address address) {
    if (ancestors[j][i] != 0) return;
    fault("a race in a graph: no edge orders node {} ({}) and node {} ({}), which share {:#x}", i,
          nodes[i].work.name, j, nodes[j].work.name, address);
  });
}

}  // namespace wick::emulator
