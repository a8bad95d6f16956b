// Running the code that a node holds: its rules and its hooks. The engine decides when.
#pragma once

#include <algorithm>

#include "gradient_sum.hpp"
#include "tape.hpp"

namespace wick {

// The gradient with respect to the edge's input, in that input's shape and dtype. It is undefined
// if the rule gave none, which stands for zeros.
Tensor apply_rule(const std::shared_ptr<Node>& node, const detail::Edge& edge, const Tensor& dy);

// The same for all the edges of a node with a joint rule. `dys` has an entry for each result.
std::vector<Tensor> apply_joint_rule(const std::shared_ptr<Node>& node, std::vector<Tensor> dys,
                                     const std::function<bool(const detail::Edge&)>& is_wanted);

// Adds the gradient of a slice to that of `input`, in which the slice lies at `place`.
void add_slice_gradient(const char* name, const Node& input, const Layout& place, const Tensor& dy,
                        GradientSum& sum);

// The node's gradient, after each of its hooks has seen and perhaps replaced it.
Tensor apply_hooks(const Node& node, Tensor gradient);

// While the result lives, errors and traces name the module that the node's op ran in.
// (With a std::optional, GCC reads the absent scope's members, and Valgrind reports that.)
inline std::unique_ptr<detail::ModuleScope> module_scope_of(const Node& node) {
  if (!node.place) return nullptr;
  return std::make_unique<detail::ModuleScope>(node.place->path.c_str(), *node.place->type);
}

// Saved tensors are most of a model's memory, so they are freed as soon as their rule has run. A
// rule that saved none can run again.
template <class EdgeOrJointRule>
void free_saved(EdgeOrJointRule& owner) {
  const auto is_tensor = [](const detail::Saved& saved) { return saved.value.is_tensor(); };
  if (std::ranges::none_of(owner.saved, is_tensor)) return;
  owner.saved.clear();
  owner.rule = nullptr;
}

}  // namespace wick
