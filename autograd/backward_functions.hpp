// Running a node's backward functions and hooks. The engine decides when.
#pragma once

#include <algorithm>

#include "gradient_sum.hpp"
#include "tape.hpp"

namespace wick {

// The gradient with respect to the edge's input, in that input's shape and dtype. An undefined
// result means that the backward function returned no gradient, and stands for zeros.
Tensor apply_backward(const std::shared_ptr<Node>& node, const detail::Edge& edge,
                      const Tensor& dy);

// The same for all edges of a node with a joint backward function. `dys` has an entry per result.
std::vector<Tensor> apply_joint_backward(const std::shared_ptr<Node>& node, std::vector<Tensor> dys,
                                         const std::function<bool(const detail::Edge&)>& is_wanted);

// Adds the gradient of a slice to `sum`, the gradient of `input`. The slice covers `region` of it.
void add_slice_gradient(const char* name, const Node& input, const Layout& region, const Tensor& dy,
                        GradientSum& sum);

// The node's gradient, after each of its hooks has seen and perhaps replaced it.
Tensor apply_hooks(const Node& node, Tensor gradient);

// While the returned scope exists, errors and traces name the module that the node's op ran in.
// (With a std::optional, GCC reads the members of an empty one, and Valgrind reports that.)
inline std::unique_ptr<detail::ModuleScope> module_scope_of(const Node& node) {
  if (!node.origin) return nullptr;
  return std::make_unique<detail::ModuleScope>(node.origin->path.c_str(), *node.origin->type);
}

// Saved tensors take most of the memory in training, so they are freed as soon as their backward
// function has run. A backward function that saved no tensors is kept, and can run again.
template <class EdgeOrJoint>
void free_saved(EdgeOrJoint& owner) {
  const auto is_tensor = [](const detail::Saved& saved) { return saved.value.is_tensor(); };
  if (std::ranges::none_of(owner.saved, is_tensor)) return;
  owner.saved.clear();
  owner.backward = nullptr;
}

}  // namespace wick
