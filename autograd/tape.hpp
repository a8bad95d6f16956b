// The tape: the graph that ops record in the forward pass, and that backpropagation walks in
// reverse. Other frameworks call it the computational graph or the autograd graph.
//
// Each tensor that requires a gradient has a Node. An op's node has an Edge to the node of each
// input that requires a gradient. The edge holds the *backward function*, which turns the gradient
// of the op's result into the gradient of that input. For loss = (x * w).sum():
//
//   loss --> [sum] --> [mul] --> [leaf] ~~> w          (x needs no gradient: no edge)
//
// There is no global list of nodes. A tensor owns its node, and a node owns its inputs' nodes, by
// shared_ptr. A leaf points back to its tensor only by a weak_ptr (~~>). So ownership has no
// cycles, and the tape is freed together with the last tensor that could use it.
//
// That is the usual kind of node. The two kinds below can wait for a second reading.
//
// An op that was recorded with `wrt_all` is one node with a *joint backward function*, which
// returns the gradients of all the op's inputs at once. No tensor points at that node directly.
// Each result has a small node in between, so that hooks and grad() work as for any other tensor:
//
//   a --> [result 0] --+
//                      +--> [split] --> [leaf] ~~> x
//   b --> [result 1] --+
//
// The node of a *slice*, such as x[2], has no backward function. It only stores which region of x
// the slice covers, and the engine adds the slice's gradient to that region (gradient_sum.hpp).
//
// Read next: tape.cpp, which records the tape.
#pragma once

#include <mutex>
#include <wick/op.hpp>

#include "tensor_impl.hpp"

namespace wick {

struct detail::JointBackward {
  struct Result {
    std::weak_ptr<Node> node;  // weak, since the result's node owns the op's node
    Dims shape;
    DType dtype;
    Device device;
  };

  JointFunction backward;
  SavedList saved;
  std::vector<Result> results;

  // Only the inputs that require a gradient have edges. Edge i leads to input input_of_edge[i].
  size_t input_count = 0;
  std::vector<size_t> input_of_edge;
};

struct Node {
  // The module that the op ran in. It is recorded only while a trace or the anomaly mode is on.
  struct Origin {
    std::string path;
    const std::type_info* type;
  };

  Node(const char* its_name, const Dims& its_shape, DType its_dtype, detail::Edges its_edges);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  bool is_leaf() const { return edges.empty(); }

  const char* name;
  uint64_t sequence;  // unique, and larger than the sequence numbers of the node's inputs
  detail::Edges edges;

  // At most one of these three is set. The edges then have no backward functions, except for the
  // edge of a view that keeps every element, such as a transpose.
  std::unique_ptr<detail::JointBackward> joint;
  int64_t result_index = detail::kNoResult;  // which result of a `wrt_all` op this is
  std::shared_ptr<Layout> view;              // its layout within a contiguous copy of its input

  // The shape and dtype of the node's tensor. Incoming gradients are summed and converted to match.
  Dims shape;
  DType dtype;

  std::vector<std::shared_ptr<HookHandle::Hook>> hooks;
  std::unique_ptr<Origin> origin;

  std::weak_ptr<TensorImpl> grad_owner;  // the tensor whose grad() collects the gradient, if any
  std::mutex grad_mutex;                 // held while a backward pass adds to that grad()

  // Under `compile`, an addition to that grad() may still be in a thread's queue. `queued_by`
  // identifies the thread; see backward.cpp.
  const detail::Modes* queued_by = nullptr;
  std::weak_ptr<void> queued_sum;  // expires when the queued addition has run
};

// Gives `slice` a node that stores which region of x it covers. `region` is the layout that the
// slice would have if x were contiguous.
void attach_slice(const Tensor& slice, const char* name, const Tensor& x, const Layout& region);

// The node of one result of the op at `node`; null if the result is not floating.
std::shared_ptr<Node> node_of_result(const std::shared_ptr<Node>& node, int64_t index);

// A new tensor that shares x's elements and whose node is `node`. A later in-place write gives x a
// new node, but the snapshot keeps `node`, and so stays at the same point on the tape.
Tensor snapshot(const Tensor& x, std::shared_ptr<Node> node);

// Gives a view a new node, after an in-place write has replaced its base's node (in_place.cpp).
void renew_view(const Tensor& view);

// Replaces x's elements with others of any dtype and device, while x keeps its identity. This is
// how a module moves to another device without its optimizer losing track of the parameters.
void replace_elements(const Tensor& x, const Tensor& elements);

}  // namespace wick
