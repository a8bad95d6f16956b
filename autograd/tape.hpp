// The tape: what ops leave behind so that gradients can be found later.
//
// Each tensor that requires a gradient has a Node. An op's node has an Edge back to the node of
// each such input, carrying the rule for that input's gradient. For loss = (x * w).sum():
//
//   loss --> [sum] --> [mul] --> [leaf] ~~> w          (x needs no gradient: no edge)
//
// Arrows only ever point at older nodes, and a leaf holds its tensor weakly, so the tape has no
// cycles: it is freed when the last tensor that could use it goes.
//
// Read next: autograd/engine.cpp, which walks it.
#pragma once

#include <mutex>
#include <wick/op.hpp>

#include "tensor_impl.hpp"

namespace wick {

struct Node {
  // Where the op ran. It is noted only while a trace or the anomaly mode could show it.
  struct Place {
    std::string path;
    const std::type_info* type;
  };

  Node(const char* its_name, const Tensor& result, std::vector<detail::Edge> its_edges);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  bool is_leaf() const { return edges.empty(); }

  const char* name;
  uint64_t sequence;  // unique, and larger than those of the node's inputs
  std::vector<detail::Edge> edges;

  // A gradient that arrives here is brought to this shape and dtype.
  Dims shape;
  DType dtype;

  std::weak_ptr<TensorImpl> keeper;          // the tensor whose `grad` collects it, if any
  std::mutex grad_mutex;                     // held while a backward pass adds to that `grad`
  const detail::Modes* queued_by = nullptr;  // the thread that last did so, if under `compile`
  std::vector<std::shared_ptr<HookHandle::Hook>> hooks;
  std::unique_ptr<Place> place;
};

// Applies one edge's rule, having checked that what it saved is still as it was.
Tensor follow(const std::shared_ptr<Node>& node, const detail::Edge& edge, const Tensor& dy);

// Gives a stale view a node that leads to its base's present one (autograd/in_place.cpp).
void renew_view(const Tensor& view);

// Gives x other elements, of any dtype and device, while it stays the same tensor. This is how
// a module moves without its optimizer losing track of the parameters.
void replace_elements(const Tensor& x, const Tensor& elements);

}  // namespace wick
