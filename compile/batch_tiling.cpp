// Batch tiling: finding *runs* of tasks that can take the batch one tile of rows at a time.
// core/tiled_run.hpp has the idea.
//
// A run starts at any task whose result has many rows, and grows by each later task that works on
// the same rows. Other tasks lie in between, such as the scalar arithmetic on a loss. Each of them
// is moved before the run if its dependencies allow, and otherwise after the run:
//
//   h  = x w            row-wise: in the run
//   s  = 2 * scale      has no rows, and needs nothing from the run: before it
//   g  = h * s          row-wise: in the run
//   t  = sum(g, 0)      a sum over the rows: in the run
//   u  = g / t          row-wise, but needs the finished sum: after it
#include <algorithm>
#include <optional>
#include <unordered_map>

#include "backend.hpp"
#include "program_fusion.hpp"

namespace wick::compiler {

namespace {

// A run ends once this many consecutive tasks have not joined it, which keeps the search linear.
constexpr size_t kMostPassedOver = 16;

// The batch dimension of each operand, outputs first, or else TiledRun::kShared or kSummed.
using RowDims = std::vector<int>;

// The task's RowDims if it is *row-wise*: each row of its outputs depends only on the same row of
// its inputs. An input with no batch dimension, like a bias, is read whole by every tile.
std::optional<RowDims> as_row_wise(const Task& task, int64_t rows) {
  const OpcodeInfo& about = info(task.head.opcode);
  const int64_t rank = task.outputs[0].layout.rank();
  const auto has_rows = [&](const Value& x) {
    return x.is_view() && x.layout.rank() == rank && rank > 0 && x.layout.shape[0] == rows;
  };
  const bool is_matmul = task.head.opcode == Opcode::matmul && rank == 2;
  const bool is_reduction = about.check == OpcodeInfo::Check::reduction;
  // An opcode with kByRows, such as softmax, mixes the elements along its last dimension. So its
  // first dimension can be tiled only if the rank is at least 2.
  const bool works_by_rows =
      task.head.opcode == Opcode::elementwise || is_matmul || is_reduction ||
      about.check == OpcodeInfo::Check::range ||
      (about.has(OpcodeInfo::kByRows) && rank > 1 && !about.has(OpcodeInfo::kReadsOutputs));
  if (!works_by_rows || !std::ranges::all_of(task.outputs, has_rows)) return std::nullopt;

  // Except for a map or a matmul, the first input must have the rows too. A sum of a whole matrix
  // gives one row, which looks like a batch of one. And a range check's input need not have the
  // shape of its output.
  const bool is_map = task.head.opcode == Opcode::elementwise || is_matmul;
  if (!is_map && !has_rows(task.inputs[0])) return std::nullopt;

  RowDims dims(task.outputs.size(), 0);
  for (const Value& x : task.inputs) dims.push_back(has_rows(x) ? 0 : TiledRun::kShared);
  // Each row of a b needs all of b, even if b happens to have as many rows as the batch.
  if (is_matmul) dims[task.outputs.size() + 1] = TiledRun::kShared;
  return dims;
}

// The task's RowDims if it gathers rows from a table, as a batch is gathered from a dataset. Each
// thread then fetches the rows that it will work on. If one thread fetched them all, every cache
// line would have to move to another core and back, which can take longer than a narrow model's
// step.
//
// `gather` indexes its last dimension, so the rows are there. Labels stay out of a run, since a
// loss reads all of them (see as_sum).
std::optional<RowDims> as_gathered_rows(const Task& task, int64_t rows) {
  const Value& y = task.outputs[0];
  if (task.head.opcode != Opcode::gather || y.dtype == DType::int64) return std::nullopt;
  const int last = static_cast<int>(y.layout.rank()) - 1;
  if (y.layout.shape[last] != rows) return std::nullopt;
  return RowDims{last, TiledRun::kShared, last};
}

// The task's RowDims if its first output is a sum over the batch, to which each tile can add its
// part. A weight's gradient, x' dy, is such a sum: the batch is dimension 1 of x' and 0 of dy.
std::optional<RowDims> as_sum(const Task& task, int64_t rows) {
  const Opcode opcode = task.head.opcode;
  const Value& y = task.outputs[0];
  if (!is_floating(y.dtype) || y.dtype != compute_type(y.dtype) || !y.layout.is_contiguous()) {
    return std::nullopt;
  }
  const auto has_size = [&](int64_t dim) {
    const Dims& shape = task.inputs[0].layout.shape;
    return dim < shape.size() && shape[dim] == rows;
  };
  if (opcode == Opcode::matmul && y.layout.rank() == 2 && !task.head.program && has_size(1)) {
    return RowDims{TiledRun::kSummed, 1, 0};
  }
  if ((opcode == Opcode::sum || opcode == Opcode::mean) && has_size(0) && y.layout.shape[0] == 1) {
    return RowDims{TiledRun::kSummed, 0};
  }
  // A mean loss divides by a count of all the labels, so every tile reads them whole.
  if (opcode == Opcode::cross_entropy && has_size(0)) {
    RowDims dims(task.outputs.size() + task.inputs.size(), TiledRun::kShared);
    dims[0] = TiledRun::kSummed;
    std::fill_n(dims.begin() + 1, task.outputs.size(), 0);  // any gradient, and the scores
    return dims;
  }
  return std::nullopt;
}

// nn::linear views [batch, length, features] as a matrix of batch * length rows. This reshapes an
// elementwise task on such a tensor, or a reduction of all of it, in the same way. The task then
// has the same rows as the matmuls around it, and can join their run. Other tasks are unchanged.
Task as_matrices(const Task& task, int64_t rows) {
  const bool is_whole_sum = info(task.head.opcode).check == OpcodeInfo::Check::reduction &&
                            task.outputs[0].layout.numel() == 1;
  const Dims shape = (is_whole_sum ? task.inputs : task.outputs)[0].layout.shape;
  if (shape.size() <= 2 || shape.product() != rows * shape.back()) return task;
  const Dims matrix{rows, shape.back()};
  if (task.head.opcode == Opcode::elementwise) return reshaped(task, matrix).value_or(task);
  const std::optional<Layout> layout =
      is_whole_sum ? task.inputs[0].layout.reshaped(matrix) : std::nullopt;
  if (!layout) return task;
  Task sum = task;
  sum.inputs[0].layout = *layout;
  sum.outputs[0].layout = {{1, 1}, {1, 1}, task.outputs[0].layout.offset};
  return sum;
}

// Whether row i of the view lies within the i-th of `rows` equal parts of its slot. If all views of
// a slot are like that, then different tiles use different memory.
bool keeps_rows_apart(const Value& value, int dim, int64_t rows, const Slot& slot) {
  const int64_t stride = value.layout.strides[dim];
  const auto [begin, end] = value.layout.selected(dim, 0).extent();
  return stride * rows * size_of(value.dtype) == slot.bytes && begin >= 0 && end <= stride;
}

// The size of the result's first dimension. A gather of rows sees its result transposed.
int64_t rows_of_result(const Task& task) {
  const Layout& y = task.outputs[0].layout;
  if (y.rank() == 0) return 0;
  const bool is_transposed = task.head.opcode == Opcode::gather && y.strides.back() > y.strides[0];
  return is_transposed ? y.shape.back() : y.shape[0];
}

// A list of tasks, and how they use each slot. `is_written` has an entry for every slot that the
// tasks use, which is false if they only read the slot.
struct Group {
  void add(const Task& task) {
    tasks.push_back(task);
    for (const Value& x : task.inputs) {
      if (x.is_view()) is_written.try_emplace(x.slot, false);
    }
    for (const Value& y : task.outputs) is_written[y.slot] = true;
  }

  bool writes(int slot) const { return is_written.contains(slot) && is_written.at(slot); }

  // Whether `task` has a data dependency on the group, and so cannot move past it: `task` reads a
  // slot that the group writes, or writes a slot that the group uses.
  bool is_ordered_with(const Task& task) const {
    return std::ranges::any_of(task.inputs, [&](const Value& x) { return writes(x.slot); }) ||
           std::ranges::any_of(task.outputs,
                               [&](const Value& y) { return is_written.contains(y.slot); });
  }

  std::vector<Task> tasks;
  std::unordered_map<int, bool> is_written;
};

// Takes tasks in their order, and sorts each into one of three groups: before, in or after the run.
class RunBuilder {
 public:
  RunBuilder(const Graph& graph, const std::vector<bool>& is_used_earlier, int64_t rows,
             RunFilter filter)
      : graph_(graph),
        is_used_earlier_(is_used_earlier),
        filter_(std::move(filter)),
        run_{.rows = rows} {}

  // Returns whether the task joined the run. If a layer's width equals the batch size, its weight's
  // gradient looks row-wise by its shape alone. So try the task both as row-wise and as a sum.
  bool place(const Task& given) {
    const Task task = as_matrices(given, run_.rows);
    const bool is_behind = after_.is_ordered_with(task);
    for (const auto& dims : {as_row_wise(task, run_.rows), as_gathered_rows(task, run_.rows),
                             as_sum(task, run_.rows)}) {
      if (is_behind || !dims || !fits(task, *dims) || !filter_(task, *dims)) continue;
      if (dims->front() == TiledRun::kSummed) summed_.push_back(task.outputs[0].slot);
      members_.add(task);
      members_.tasks.back().is_in_run = true;
      run_.row_dims.push_back(*dims);
      return true;
    }
    (is_behind || members_.is_ordered_with(task) ? after_ : before_).add(given);
    return false;
  }

  // Appends the placed tasks to `tasks`, in their new order, and returns the run.
  TiledRun finish(std::vector<Task>& tasks) {
    for (const Group* group : {&before_, &members_, &after_}) {
      tasks.insert(tasks.end(), group->tasks.begin(), group->tasks.end());
    }
    return run_;
  }

 private:
  // Whether the task can run tile by tile, interleaved with the run's members. Only slots that the
  // run writes can be a problem, since all other slots are complete before the run starts.
  bool fits(const Task& task, const RowDims& dims) const {
    for (size_t i = 0; i < dims.size(); ++i) {
      const bool is_output = i < task.outputs.size();
      const Value& value = task.operand(i);
      if (!value.is_view()) continue;
      if (!is_output && !members_.writes(value.slot)) continue;

      // A run may write only new slots. Then it overwrites nothing that an earlier task needs,
      // and a failure half way through the batch destroys no old value.
      const Slot& slot = graph_.slots[value.slot];
      const bool is_first_use = !members_.is_written.contains(value.slot);
      const bool is_fresh =
          slot.is_new && !is_used_earlier_[value.slot] && !before_.is_written.contains(value.slot);
      if (!is_fresh || (!is_first_use && !members_.writes(value.slot))) return false;

      // A sum is complete only after the last tile, so no other member may use its slot.
      if (std::ranges::count(summed_, value.slot) > 0) return false;
      if (dims[i] == TiledRun::kSummed) {
        if (!is_first_use) return false;
        continue;
      }

      // In any other slot, only the current tile's rows are sure to exist. So the task may not read
      // the whole slot, nor use a view that mixes the rows.
      if (dims[i] == TiledRun::kShared) return false;
      if (!keeps_rows_apart(value, dims[i], run_.rows, slot)) return false;
    }
    return true;
  }

  const Graph& graph_;
  const std::vector<bool>& is_used_earlier_;
  RunFilter filter_;
  TiledRun run_;
  Group before_;
  Group members_;
  Group after_;
  std::vector<int> summed_;  // the slots that hold sums over the batch
};

}  // namespace

std::vector<TiledRun> find_tiled_runs(Graph& graph, const Backend& backend) {
  std::vector<TiledRun> runs;
  std::vector<Task> ordered;
  std::vector<bool> is_used(graph.slots.size());
  const std::vector<Task>& tasks = graph.tasks;
  for (size_t start = 0; start < tasks.size();) {
    // A trial pass finds where the run ends, so that no later task is reordered.
    const int64_t rows = rows_of_result(tasks[start]);
    size_t end = start + 1;
    const RunFilter filter = backend.run_filter(rows);
    if (RunBuilder trial(graph, is_used, rows, filter); filter && trial.place(tasks[start])) {
      for (size_t i = end; i < tasks.size() && i < end + kMostPassedOver; ++i) {
        if (trial.place(tasks[i])) end = i + 1;
      }
    }

    if (end == start + 1) {
      ordered.push_back(tasks[start]);
    } else {
      RunBuilder builder(graph, is_used, rows, filter);
      for (size_t i = start; i < end; ++i) builder.place(tasks[i]);
      runs.push_back(builder.finish(ordered));
    }
    for (; start < end; ++start) {
      for_each_view(tasks[start], [&](const Value& value) { is_used[value.slot] = true; });
    }
  }
  graph.tasks = std::move(ordered);
  locate(runs, graph);
  return runs;
}

void locate(std::span<TiledRun> runs, const Graph& graph) {
  size_t next = 0;
  for (TiledRun& run : runs) {
    while (!graph.tasks[next].is_in_run) ++next;
    run.first = next;
    next = run.end();
  }
}

}  // namespace wick::compiler
