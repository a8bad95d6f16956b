// The engine: reverse-mode differentiation, or backpropagation. It applies the chain rule along the
// tape, from the output back to the leaves.
//
// A node's gradient is the sum of what arrives from every op that used it, so it has to wait for
// them all. Those ops all ran after it did. So it is enough always to take the *newest* node that
// has a gradient: nothing more can be on its way there. No sorting or counting is needed.
//
// With h = exp(x) and y = h + sin(h), the nodes are x, exp, sin and add, in order of age:
//
//   take   it sends                    then waiting
//   add    dy to exp, and dy to sin    sin, exp
//   sin    dy cos(h) to exp            exp, which now has both its parts
//   exp    dy (1 + cos(h)) h to x      x
//
// The rules run as ordinary ops. With `create_graph` those go on the tape like any others, and
// that is all there is to higher derivatives.
//
// Read next: rules.cpp, which runs one rule.
#include "engine.hpp"

#include "off_tape.hpp"
#include "rules.hpp"

namespace wick {

using detail::Edge;
using detail::modes;

// `retain_graph` keeps the saved values for another pass. `wanted`, if given, limits the pass to
// those nodes.
BackwardPass::BackwardPass(bool create_graph, std::optional<bool> retain_graph,
                           const std::unordered_set<const Node*>* wanted)
    : recording_(create_graph), retain_(retain_graph.value_or(create_graph)), wanted_(wanted) {
  // A custom function keeps track of what its code reads (off_tape.hpp). If that code starts a
  // backward pass, it reads saved tensors too, and nothing says what those depend on.
  if (modes.off_tape != nullptr) modes.off_tape->has_lost_track = true;
}

void BackwardPass::start_from(const Tensor& output, Tensor gradient) {
  waiting_at(detail::node_of(output)).sum.add(std::move(gradient));
}

// The frontier holds the nodes that some gradient has reached, newest first, each with its sum so
// far. A hook is a user's function that may look at a node's gradient, or replace it.
NodeGradients BackwardPass::run(const Keeps& keeps) {
  NodeGradients kept;
  while (!frontier_.empty()) {
    const auto entry = frontier_.extract(frontier_.begin());
    Waiting& newest = entry.mapped();
    const std::shared_ptr<Node>& node = newest.node;
    if (node->joint) {
      pass_back_jointly(newest);
      continue;
    }
    const Tensor dy = apply_hooks(*node, newest.sum.take());
    if (keeps(*node)) kept.push_back({node, dy});
    if (!node->is_leaf()) pass_back(node, dy, keeps);
  }
  return kept;
}

BackwardPass::Waiting& BackwardPass::waiting_at(const std::shared_ptr<Node>& node) {
  Waiting& waiting = frontier_[node->sequence];
  if (!waiting.node) {
    waiting.node = node;
    if (node->joint) waiting.by_result.resize(node->joint->results.size());
  }
  return waiting;
}

bool BackwardPass::is_wanted(const Edge& edge) const {
  return wanted_ == nullptr || wanted_->contains(edge.input.get());
}

// Sends each of the node's inputs its share of dy. The last branch is the usual one: run the edge's
// rule. The first two are for the nodes that have no rules, which tape.hpp describes.
void BackwardPass::pass_back(const std::shared_ptr<Node>& node, const Tensor& dy,
                             const Keeps& keeps) {
  const auto module = module_scope_of(*node);
  for (Edge& edge : node->edges) {
    if (!is_wanted(edge)) continue;
    if (node->result_index != detail::kNoResult) {
      waiting_at(edge.input).by_result[node->result_index].add(dy);
    } else if (node->view && !edge.rule) {
      pass_back_slice(*node, dy, keeps);
    } else {
      Tensor dx = apply_rule(node, edge, dy);
      if (dx.defined()) waiting_at(edge.input).sum.add(std::move(dx));
      if (!retain_) free_saved(edge);
    }
  }
}

// In a loop over x.t()[i], each transpose is a new node. A gradient of its whole shape for each
// would cost n^2. So a slice's gradient skips the views below it, unless someone wants to see
// theirs.
void BackwardPass::pass_back_slice(const Node& slice, const Tensor& dy, const Keeps& keeps) {
  constexpr int kMostSkipped = 16;  // or slices along one long chain of views would cost n^2 too
  const std::shared_ptr<Node>* target = &slice.edges[0].input;
  Layout place = *slice.view;
  for (int i = 0; i < kMostSkipped; ++i) {
    const Node& below = **target;
    if (!below.view || !below.hooks.empty() || keeps(below)) break;
    const std::optional<Layout> further = below.view->composed(place);
    if (!further) break;
    place = *further;
    target = &below.edges[0].input;
  }
  add_slice_gradient(slice.name, **target, place, dy, waiting_at(*target).sum);
}

// The results' nodes are newer than the op's, so all of them have passed on their gradients by now.
void BackwardPass::pass_back_jointly(Waiting& waiting) {
  Node& node = *waiting.node;
  const auto module = module_scope_of(node);
  std::vector<Tensor> dys(waiting.by_result.size());
  for (size_t i = 0; i < dys.size(); ++i) dys[i] = waiting.by_result[i].take();

  std::vector<Tensor> dxs = apply_joint_rule(waiting.node, std::move(dys),
                                             [this](const Edge& edge) { return is_wanted(edge); });
  for (size_t i = 0; i < dxs.size(); ++i) {
    if (dxs[i].defined()) waiting_at(node.edges[i].input).sum.add(std::move(dxs[i]));
  }
  if (!retain_) free_saved(*node.joint);
}

}  // namespace wick
