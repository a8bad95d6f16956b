// Fusion: doing elementwise work while its input is still in a register.
//
// Run alone, each elementwise task reads and writes whole tensors to do very little arithmetic.
// So this pass visits each such task, the *consumer*, and tries to merge it with a *producer*, a
// task that wrote one of its inputs. Three conditions must hold:
//
//   order    one of the two can move past every task between them (`conflict`)
//   meaning  a single program can do the work of both (program_fusion.hpp)
//   memory   the move does not raise peak memory (liveness.hpp)
#include <algorithm>
#include <optional>

#include "liveness.hpp"
#include "program_fusion.hpp"

namespace wick::compiler {

namespace {

// Whether two tasks have a data dependency, and so must keep their order: one writes a slot that
// the other reads or writes.
bool conflict(const Task& a, const Task& b) {
  const auto writes_what_is_used = [](const Task& writer, const Task& user) {
    return std::any_of(writer.outputs.begin(), writer.outputs.end(), [&](const Value& output) {
      return mentions(user.inputs, output.slot) || mentions(user.outputs, output.slot);
    });
  };
  return !a.is_removed && !b.is_removed && (writes_what_is_used(a, b) || writes_what_is_used(b, a));
}

// One greedy pass over the tasks, for elementwise fusion or, if `fuses_sums`, reduction fusion.
class Fuser {
 public:
  Fuser(Graph& graph, bool fuses_sums)
      : fuses_sums_(fuses_sums),
        graph_(graph),
        tasks_(graph.tasks),
        readers_(graph.slots.size()),
        liveness_(graph) {
    for (const Task& task : tasks_) count_reads(task, 1);
  }

  void run() {
    for (size_t consumer = 0; consumer < tasks_.size(); ++consumer) {
      // A fused task may go on to fuse with the producers of its other inputs.
      std::optional<size_t> place = consumer;
      while (place && may_consume(tasks_[*place])) place = fuse_with_a_producer(*place);
    }
  }

 private:
  // How many tasks back to look for a producer. The limit keeps planning time linear.
  static constexpr size_t kFurthest = 256;

  bool may_consume(const Task& task) const {
    return !task.is_in_run &&
           (task.head.opcode == Opcode::elementwise || (fuses_sums_ && has_reduction(task)));
  }

  void count_reads(const Task& task, int change) {
    for (const Value& input : task.inputs) {
      if (input.is_view()) readers_[input.slot] += change;
    }
  }

  std::optional<size_t> last_writer(int slot, size_t before) const {
    for (size_t back = 1; back <= std::min(before, kFurthest); ++back) {
      const size_t i = before - back;
      if (!tasks_[i].is_removed && mentions(tasks_[i].outputs, slot)) return i;
    }
    return std::nullopt;
  }

  // Constant propagation. If the producer only fills a slot with a scalar, like the 1 that starts
  // a backward pass, the consumer can read that scalar instead. The fill must cover the whole slot,
  // so that every view of the slot sees the same value.
  bool is_filled(const Task& producer, const Value& input, DType compute) const {
    const Value& output = producer.outputs[0];
    return producer.head.opcode == Opcode::elementwise && producer.head.program->is_identity() &&
           !producer.inputs[0].is_view() && producer.head.compute == compute &&
           output.dtype == compute && input.dtype == compute &&
           output.layout.numel() * size_of(compute) == graph_.slots[input.slot].bytes;
  }

  // Tries the producer of each input in turn. Returns the position of the fused task, if any.
  std::optional<size_t> fuse_with_a_producer(size_t consumer) {
    for (size_t k = 0; k < tasks_[consumer].inputs.size(); ++k) {
      const Value input = tasks_[consumer].inputs[k];
      const std::optional<size_t> producer =
          input.is_view() ? last_writer(input.slot, consumer) : std::nullopt;
      if (!producer || tasks_[*producer].is_in_run) continue;
      if (!fuses_sums_ && is_filled(tasks_[*producer], input, tasks_[consumer].head.compute)) {
        tasks_[consumer].inputs[k] = tasks_[*producer].inputs[0];
        --readers_[input.slot];
      } else if (const std::optional<size_t> place = try_to_fuse(*producer, consumer)) {
        return place;
      }
    }
    return std::nullopt;
  }

  // The fused task takes the producer's position if the consumer can move up to there, and
  // otherwise the consumer's. Returns that position, or nothing if the two cannot be fused.
  std::optional<size_t> try_to_fuse(size_t first, size_t second) {
    Task& producer = tasks_[first];
    Task& consumer = tasks_[second];
    // A task most often conflicts with its neighbours, so each search starts beside the mover.
    const std::span between(&tasks_[first + 1], &tasks_[second]);
    const bool moves_up = std::none_of(between.rbegin(), between.rend(), [&](const Task& other) {
      return conflict(consumer, other);
    });
    const auto stops_producer = [&](const Task& other) { return conflict(producer, other); };
    if (!moves_up && std::ranges::any_of(between, stops_producer)) return std::nullopt;

    // Take the reads of these two tasks out of the counts. A slot that still has a reader is then
    // needed by some third task, so the fused task must still store it.
    count_reads(producer, -1);
    count_reads(consumer, -1);
    const auto is_needed = [&](int slot) {
      return graph_.slots[slot].is_held || readers_[slot] > 0;
    };
    const std::optional<Task> fused =
        (fuses_sums_ ? fuse_with_reduction : fuse_tasks)(producer, consumer, is_needed, graph_);
    const size_t place = moves_up ? first : second;
    if (!fused || !liveness_.try_merge(first, second, *fused, place)) {
      count_reads(producer, 1);
      count_reads(consumer, 1);
      return std::nullopt;
    }
    count_reads(*fused, 1);
    const int number = producer.number;
    graph_.fused_into[consumer.number] = number;
    (moves_up ? producer : consumer) = *fused;
    (moves_up ? producer : consumer).number = number;
    (moves_up ? consumer : producer).is_removed = true;
    return place;
  }

  bool fuses_sums_;
  Graph& graph_;
  std::vector<Task>& tasks_;
  std::vector<int> readers_;  // by slot: how many inputs of tasks refer to it
  Liveness liveness_;
};

}  // namespace

// Dead code elimination, from the last task to the first. A slot is live if the user holds it or
// a live task reads it. A task is live if it writes a live slot, or if it may report a bad value.
void remove_dead_work(Graph& graph) {
  std::vector<bool> is_alive;
  is_alive.reserve(graph.slots.size());
  for (const Slot& slot : graph.slots) is_alive.push_back(slot.is_held);
  for (auto task = graph.tasks.rbegin(); task != graph.tasks.rend(); ++task) {
    const auto is_wanted = [&](const Value& output) { return is_alive[output.slot]; };
    if (!task->may_fault() && std::none_of(task->outputs.begin(), task->outputs.end(), is_wanted)) {
      task->is_removed = true;
    }
    for (const Value& input : task->inputs) {
      if (input.is_view() && !task->is_removed) is_alive[input.slot] = true;
    }
  }
  std::erase_if(graph.tasks, [](const Task& task) { return task.is_removed; });
}

void fuse(Graph& graph) {
  Fuser(graph, /*fuses_sums=*/false).run();
  remove_dead_work(graph);

  // After fusion, an input may be the same elements as an output, yet have a different stride in a
  // dimension of size 1. Make the two views identical: an in-place task requires an exact match.
  for (Task& task : graph.tasks) {
    for (Value& input : task.inputs) {
      for (const Value& output : task.outputs) {
        if (same_elements(input, output)) input = output;
      }
    }
  }
}

void fuse_sums(Graph& graph) {
  Fuser(graph, /*fuses_sums=*/true).run();
  std::erase_if(graph.tasks, [](const Task& task) { return task.is_removed; });
}

}  // namespace wick::compiler
