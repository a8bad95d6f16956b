// Program fusion: building one task that does the work of a producer and then of its consumer.
//
//   t = x w' + b          becomes         h = max(x w' + b, 0)
//   h = max(t, 0)
//
// Both an elementwise instruction and a matmul carry a Program (a matmul's is its *epilogue*). So
// one rewrite serves both: call the producer's program on symbolic values (Exprs), and pass the
// results to the consumer's program. Biases, activations and their gradients all end up in matmul
// epilogues that way, with no pattern written for any of them. A value that no other task reads,
// like t, is then never stored at all.
#pragma once

#include <functional>
#include <optional>

#include "graph.hpp"

namespace wick::compiler {

// Returns the fused task, or nothing if one task cannot do the work of both. `consumer` must be
// elementwise. `is_needed` says whether anything else reads a slot. `graph` owns the new program.
std::optional<Task> fuse_tasks(const Task& producer, const Task& consumer,
                               const std::function<bool(int slot)>& is_needed, Graph& graph);

// The same, where at least one of the two tasks has a reduction (reduction_fusion.cpp).
std::optional<Task> fuse_with_reduction(const Task& producer, const Task& consumer,
                                        const std::function<bool(int slot)>& is_needed,
                                        Graph& graph);
// Whether the task is a `map_reduce`, or a floating-point sum or mean that could become one.
bool has_reduction(const Task& task);

// The elementwise task with every operand viewed as `shape`, which does not change its meaning.
// Returns nothing if some operand has no such view.
std::optional<Task> reshaped(Task task, const Dims& shape);

// Whether any of the values is a view of `slot`.
bool mentions(const std::vector<Value>& values, int slot);

// Whether two values are the same elements in the same order. The stride of a dimension of size 1
// is ignored, since no index ever multiplies it.
bool same_elements(const Value& a, const Value& b);

}  // namespace wick::compiler
