// Fusing: one task that does the work of a producer and then of its consumer.
//
//   t = x w' + b          becomes         h = max(x w' + b, 0)
//   h = max(t, 0)
//
// Both an elementwise instruction and a matmul carry a Program, so there is just one rewrite: run
// the producer's program on Exprs, and hand its results to the consumer's. Bias, activations and
// their gradients all end up in the matmuls that way, with no pattern for any of them. A value
// that nobody else reads, like t, is then never stored at all.
#pragma once

#include <functional>
#include <optional>

#include "graph.hpp"

namespace wick::compiler {

// `consumer` is elementwise, and `is_needed` says whether any other code will look at a slot. The
// new program is kept in `graph`. Gives nothing if one task cannot do what the two do.
std::optional<Task> fuse_tasks(const Task& producer, const Task& consumer,
                               const std::function<bool(int slot)>& is_needed, Graph& graph);

// The same where one of the two is a sum or a mean, or both are (reduction_fusion.cpp).
std::optional<Task> fuse_with_reduction(const Task& producer, const Task& consumer,
                                        const std::function<bool(int slot)>& is_needed,
                                        Graph& graph);
bool has_reduction(const Task& task);

// An elementwise task means the same under any shape that all its operands can be viewed as.
std::optional<Task> reshaped(Task task, const Dims& shape);

bool mentions(const std::vector<Value>& values, int slot);

// The same elements in the same order. The stride of a dimension of size 1 means nothing.
bool same_elements(const Value& a, const Value& b);

}  // namespace wick::compiler
