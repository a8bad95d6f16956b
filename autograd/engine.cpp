// The engine: reverse-mode differentiation, or backpropagation. It applies the chain rule along the
// tape, from the output back to the leaves.
//
// A node's gradient is the sum of the contributions from every op that used its tensor, so the node
// must wait for all of them. Those ops all ran after the node was made. So it is enough always to
// take the *newest* node that has received a gradient: no contribution to it can still be missing.
// That visits the nodes in reverse topological order, with no sort and no dependency counts.
//
// With h = exp(x) and y = h + sin(h), the nodes are x, exp, sin and add, from oldest to newest:
//
//   take   gradients sent              nodes then waiting
//   add    dy to exp, and dy to sin    sin, exp
//   sin    dy cos(h) to exp            exp, which now has both contributions
//   exp    dy (1 + cos(h)) h to x      x
//
// Backward functions are made of ordinary ops. With `create_graph`, those ops are recorded on the
// tape like any others, and that is all that higher derivatives need.
//
// Read next: backward_functions.cpp, which runs one backward function.
#include "engine.hpp"

#include "backward_functions.hpp"
#include "off_tape.hpp"

namespace wick {

using detail::Edge;
using detail::modes;

// `retain_graph` keeps the saved values for another pass. If `wanted` is given, the pass visits
// only the nodes in that set.
BackwardPass::BackwardPass(bool create_graph, std::optional<bool> retain_graph,
                           const std::unordered_set<const Node*>* wanted)
    : recording_(create_graph), retain_(retain_graph.value_or(create_graph)), wanted_(wanted) {
  // Wick tracks which tensors the code of a custom function depends on (off_tape.hpp). A backward
  // pass inside that code reads saved tensors too, and their dependencies are unknown.
  if (modes.off_tape != nullptr) modes.off_tape->has_lost_track = true;
}

void BackwardPass::start_from(const Tensor& output, Tensor gradient) {
  waiting_at(detail::node_of(output)).sum.add(std::move(gradient));
}

// The *frontier* holds the nodes that have received a gradient, newest first, each with the sum of
// its gradients so far. A *hook* is a user's function that may read or replace a node's gradient.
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

// Propagates dy to each of the node's inputs. The last branch is the usual case: run the edge's
// backward function. The first two handle the nodes that have none (tape.hpp): a result of a
// `wrt_all` op, and a slice.
void BackwardPass::pass_back(const std::shared_ptr<Node>& node, const Tensor& dy,
                             const Keeps& keeps) {
  const auto module = module_scope_of(*node);
  for (Edge& edge : node->edges) {
    if (!is_wanted(edge)) continue;
    if (node->result_index != detail::kNoResult) {
      waiting_at(edge.input).by_result[node->result_index].add(dy);
    } else if (node->view && !edge.backward) {
      pass_back_slice(*node, dy, keeps);
    } else {
      Tensor dx = apply_backward(node, edge, dy);
      if (dx.defined()) waiting_at(edge.input).sum.add(std::move(dx));
      if (!retain_) free_saved(edge);
    }
  }
}

// In a loop over x.t()[i], each iteration records a new transpose node. Giving each of those nodes
// a full-size gradient would cost n^2. So a slice's gradient bypasses the views that the slice was
// taken from, and goes straight to x. It stops at a view whose gradient a hook or the caller wants.
void BackwardPass::pass_back_slice(const Node& slice, const Tensor& dy, const Keeps& keeps) {
  constexpr int kMaxSkipped = 16;  // or slicing each view of a long chain would cost n^2 too
  const std::shared_ptr<Node>* target = &slice.edges[0].input;
  Layout region = *slice.view;
  for (int i = 0; i < kMaxSkipped; ++i) {
    const Node& below = **target;
    if (!below.view || !below.hooks.empty() || keeps(below)) break;
    const std::optional<Layout> further = below.view->composed(region);
    if (!further) break;
    region = *further;
    target = &below.edges[0].input;
  }
  add_slice_gradient(slice.name, **target, region, dy, waiting_at(*target).sum);
}

// The results' nodes are newer than the op's node, so all their gradients have arrived by now.
void BackwardPass::pass_back_jointly(Waiting& waiting) {
  Node& node = *waiting.node;
  const auto module = module_scope_of(node);
  std::vector<Tensor> dys(waiting.by_result.size());
  for (size_t i = 0; i < dys.size(); ++i) dys[i] = waiting.by_result[i].take();

  std::vector<Tensor> dxs = apply_joint_backward(
      waiting.node, std::move(dys), [this](const Edge& edge) { return is_wanted(edge); });
  for (size_t i = 0; i < dxs.size(); ++i) {
    if (dxs[i].defined()) waiting_at(node.edges[i].input).sum.add(std::move(dxs[i]));
  }
  if (!retain_) free_saved(*node.joint);
}

}  // namespace wick
