// The tape: what ops leave behind so that gradients can be found later.
//
// Each tensor that requires a gradient has a Node. An op's node has an Edge back to the node of
// each such input, carrying the rule for that input's gradient. For loss = (x * w).sum():
//
//   loss --> [sum] --> [mul] --> [leaf] ~~> w          (x needs no gradient: no edge)
//
// There is no list of all the nodes. A tensor owns its node, and a node owns those of its inputs,
// by shared_ptr. A leaf points back to its tensor only by a weak_ptr (~~>). So nothing owns itself,
// and the tape is freed when the last tensor that could use it goes.
//
// That is the usual kind of node. The two kinds below can wait for a second reading.
//
// An op that was recorded with `wrt_all` is one node with a *joint rule*, which gives the gradients
// of all its inputs at once. No tensor points at that node directly. Each result has a small node
// of its own in between, so that its hooks and its grad() work as any other tensor's do:
//
//   a --> [result 0] --+
//                      +--> [split] --> [leaf] ~~> x
//   b --> [result 1] --+
//
// The node of a *slice*, such as x[2], has no rule either. It only says where the slice lies in x,
// and the engine adds the slice's gradient to that place (gradient_sum.hpp).
//
// Read next: tape.cpp, which writes the tape.
#pragma once

#include <mutex>
#include <wick/op.hpp>

#include "tensor_impl.hpp"

namespace wick {

struct detail::JointRule {
  struct Result {
    std::weak_ptr<Node> node;  // weak, since the result's node holds the op's
    Dims shape;
    DType dtype;
    Device device;
  };

  JointFunction rule;
  SavedList saved;
  std::vector<Result> results;

  // Only the inputs that require a gradient have edges. Edge i leads to input input_of_edge[i].
  size_t input_count = 0;
  std::vector<size_t> input_of_edge;
};

struct Node {
  // The module that the op ran in. It is noted only while a trace or the anomaly mode is on.
  struct Place {
    std::string path;
    const std::type_info* type;
  };

  Node(const char* its_name, const Dims& its_shape, DType its_dtype, detail::Edges its_edges);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  bool is_leaf() const { return edges.empty(); }

  const char* name;
  uint64_t sequence;  // unique, and larger than those of the node's inputs
  detail::Edges edges;

  // At most one of these three is set. The edges then have no rules of their own, except that of a
  // view which keeps every element, such as a transpose.
  std::unique_ptr<detail::JointRule> joint;
  int64_t result_index = detail::kNoResult;  // which result of an op with a joint rule this is
  std::shared_ptr<Layout> view;              // its place in a contiguous copy of its input

  // Those of the node's tensor. A gradient that arrives here is summed and converted to fit them.
  Dims shape;
  DType dtype;

  std::vector<std::shared_ptr<HookHandle::Hook>> hooks;
  std::unique_ptr<Place> place;

  std::weak_ptr<TensorImpl> grad_owner;  // the tensor whose grad() collects the gradient, if any
  std::mutex grad_mutex;                 // held while a backward pass adds to that grad()

  // The thread whose addition may still be queued under `compile`; see backward.cpp.
  const detail::Modes* queued_by = nullptr;
  std::weak_ptr<void> queued_sum;  // expires when that has run
};

// Gives `slice` a node that says where it lies in x. `place` is its layout if x is contiguous.
void attach_slice(const Tensor& slice, const char* name, const Tensor& x, const Layout& place);

// The node of one result of the op at `node`; null if the result is not floating.
std::shared_ptr<Node> node_of_result(const std::shared_ptr<Node>& node, int64_t index);

// A new tensor over x's elements, whose node is `node`. A later write to x gives x a new node,
// while the snapshot keeps this one, and so its place on the tape.
Tensor snapshot(const Tensor& x, std::shared_ptr<Node> node);

// Gives a view a new node, after a write has given its base one (in_place.cpp).
void renew_view(const Tensor& view);

// Gives x other elements, of any dtype and device, while it stays the same tensor. This is how
// a module moves without its optimizer losing track of the parameters.
void replace_elements(const Tensor& x, const Tensor& elements);

}  // namespace wick
