// Reduction fusion: merging a sum with the elementwise work around it, into one `map_reduce`.
//
// The backward pass of softmax is three tasks, and so three passes over memory:
//
//   t = dy y       s = sum(t, last dim)       dx = t - s y
//
// Now imagine s broadcast back along the row. The sum becomes one more step of a program,
// `sum_over` (program.hpp). All three tasks then have one shape, and elementwise fusion joins them:
//
//   dx = dy y - sum_over(dy y) y
//
// So this file rewrites the producer and the consumer as elementwise tasks, fuses them, and gives
// the result the opcode `map_reduce`.
#include <algorithm>

#include "program_fusion.hpp"

namespace wick::compiler {

namespace {

// The shape that a sum or a mean iterates over, and which of its dimensions are reduced. For the
// row sums of a [5, 3] matrix, the shape is [5, 3] and the last dimension is reduced.
struct Extent {
  Dims shape;
  DimSet reduced = 0;

  bool operator==(const Extent&) const = default;
};

Extent extent_of(const Task& task) {
  Extent extent;
  for (const Value& x : task.inputs) extent.shape = broadcast_shapes(extent.shape, x.layout.shape);
  if (task.head.opcode == Opcode::map_reduce)
    return {extent.shape, task.head.program->reduced_dims()};
  const Dims& kept = task.outputs[0].layout.shape;
  for (int64_t d = 0; d < kept.size(); ++d) {
    if (kept[d] != extent.shape[d]) extent.reduced |= 1 << (kept.size() - 1 - d);
  }
  return extent;
}

// The task rewritten as an elementwise task over the whole extent. A reduced output is broadcast to
// that shape, so it has a stride of 0 in the reduced dimensions.
std::optional<Task> as_elementwise(Task task, const Extent& extent, Graph& graph) {
  if (task.head.opcode == Opcode::elementwise) {
    std::optional<Task> aligned = reshaped(task, extent.shape);
    if (!aligned) aligned = reshaped(task, without_dims(extent.shape, extent.reduced));
    if (!aligned) return std::nullopt;
    task = *aligned;
  } else if (!has_reduction(task) || extent_of(task) != extent) {
    return std::nullopt;
  } else if (task.head.opcode != Opcode::map_reduce) {
    const auto reduction = [&](Expr x) {
      const bool is_sum = task.head.opcode == Opcode::sum;
      return is_sum ? x.sum_over(extent.reduced) : x.mean_over(extent.reduced);
    };
    graph.programs.push_back(std::make_unique<Program>(Program::of<1>(reduction)));
    task.head.program = graph.programs.back().get();
    task.head.compute = compute_type(task.inputs[0].dtype);
  }
  task.head.opcode = Opcode::elementwise;
  for_each_view(task, [&](Value& x) { x.layout = x.layout.broadcast_to(extent.shape); });
  return task;
}

}  // namespace

bool has_reduction(const Task& task) {
  const Opcode opcode = task.head.opcode;
  if (opcode != Opcode::sum && opcode != Opcode::mean) return opcode == Opcode::map_reduce;
  const Value& x = task.inputs[0];
  const Value& y = task.outputs[0];
  return is_floating(x.dtype) && compute_type(x.dtype) == compute_type(y.dtype) &&
         x.layout.numel() > y.layout.numel();
}

std::optional<Task> fuse_with_reduction(const Task& producer, const Task& consumer,
                                        const std::function<bool(int slot)>& is_needed,
                                        Graph& graph) {
  if (!has_reduction(producer) && !has_reduction(consumer)) return std::nullopt;
  const Extent extent = extent_of(has_reduction(producer) ? producer : consumer);
  const std::optional<Task> first = as_elementwise(producer, extent, graph);
  const std::optional<Task> second = as_elementwise(consumer, extent, graph);
  std::optional<Task> task =
      first && second ? fuse_tasks(*first, *second, is_needed, graph) : std::nullopt;
  if (!task || task->head.program->reductions() == 0 ||
      !task->head.program->has_room_for_reductions() ||
      !task->head.program->accepts(task->head.compute)) {
    return std::nullopt;
  }

  task->head.opcode = Opcode::map_reduce;
  // A backend infers the extent from the inputs' shapes, so fusion must not change what they imply.
  // In sum(full(shape, 2)), the only input left would be a scalar, which has no shape.
  if (extent_of(*task) != extent) return std::nullopt;
  for (Value& y : task->outputs) {
    // A broadcast input, such as one value for each row, is read by many threads. If one thread
    // overwrote it, the others might read the new value. So no output may also be an input.
    if (mentions(task->inputs, y.slot)) return std::nullopt;
    // Undo the broadcast of `as_elementwise`: a reduced output gets its sizes of 1 back.
    for (int64_t d = 0; d < y.layout.rank(); ++d) {
      if (y.layout.strides[d] == 0) y.layout.shape[d] = 1;
    }
  }
  return task;
}

}  // namespace wick::compiler
