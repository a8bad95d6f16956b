// Fusion: doing elementwise work while its input is still in a register.
//
//   t = x w' + b          becomes         h = max(x w' + b, 0)
//   h = max(t, 0)
//
// Both an elementwise instruction and a matmul carry a Program, so there is just one rewrite:
// splice the consumer's program onto the end of its producer's. Bias, activations and their
// gradients all end up in the products that way, with no pattern for any of them. A value that
// nobody else reads is then never stored at all.
#include <algorithm>
#include <optional>

#include "liveness.hpp"

namespace wick::compiler {

namespace {

bool mentions(const std::vector<Value>& values, int slot) {
  return std::any_of(values.begin(), values.end(),
                     [slot](const Value& value) { return value.slot == slot; });
}

// Whether the order of the two matters: one writes a slot that the other reads or writes.
bool conflict(const Task& a, const Task& b) {
  const auto writes_what_is_used = [](const Task& writer, const Task& user) {
    return std::any_of(writer.outputs.begin(), writer.outputs.end(), [&](const Value& output) {
      return mentions(user.inputs, output.slot) || mentions(user.outputs, output.slot);
    });
  };
  return !a.is_removed && !b.is_removed && (writes_what_is_used(a, b) || writes_what_is_used(b, a));
}

// The same elements in the same order. The stride of a dimension of size 1 means nothing.
bool same_elements(const Value& a, const Value& b) {
  if (a.slot != b.slot || a.scalar != b.scalar || a.dtype != b.dtype ||
      a.layout.offset != b.layout.offset || a.layout.shape != b.layout.shape) {
    return false;
  }
  for (int64_t d = 0; d < a.layout.rank(); ++d) {
    if (a.layout.shape[d] != 1 && a.layout.strides[d] != b.layout.strides[d]) return false;
  }
  return true;
}

// An elementwise task means the same under any shape that all its operands can be viewed as.
std::optional<Task> reshaped(Task task, const Dims& shape) {
  const Dims own = task.outputs[0].layout.shape;
  if (own == shape) return task;
  if (own.product() != shape.product()) return std::nullopt;
  for (std::vector<Value>* values : {&task.outputs, &task.inputs}) {
    for (Value& value : *values) {
      if (!value.is_view()) continue;
      const std::optional<Layout> layout = value.layout.broadcast_to(own).reshaped(shape);
      if (!layout) return std::nullopt;
      value.layout = *layout;
    }
  }
  return task;
}

// Whether output k can be passed on as computed, without a trip through its dtype. That trip
// matters if it truncates or wraps, or if it is the rounding that a cast was asked for.
bool survives_storing(const Task& task, size_t k) {
  const DType dtype = task.outputs[k].dtype;
  if (dtype == task.compute) return true;
  if (dtype == DType::bool_ && task.program != nullptr) {
    const ScalarOp op = task.program->steps()[task.program->outputs()[k]].op;
    return op == ScalarOp::eq || op == ScalarOp::ne || op == ScalarOp::lt || op == ScalarOp::le;
  }
  // A 16-bit product is summed in float32, and rounding it later is only more accurate.
  return is_floating(dtype) && task.opcode == Opcode::matmul && dtype == task.inputs[0].dtype;
}

// Builds the one task that does the work of a producer and then of its consumer.
class Splice {
 public:
  Splice(const Task& producer, const Task& consumer) : producer_(producer), consumer_(consumer) {}

  // `is_needed` says whether anything else will look at a slot.
  template <class IsNeeded>
  std::optional<Task> run(const IsNeeded& is_needed, Graph& graph) {
    if (!is_legal()) return std::nullopt;
    const bool is_product = producer_.opcode == Opcode::matmul;
    const std::span<const Value> fed = std::span(producer_.inputs).subspan(is_product ? 2 : 0);

    if (is_product) inputs_.emplace_back();  // stands for the product itself
    for (const Value& input : fed) add_input(input);
    for (const Value& input : consumer_.inputs) {
      if (!produced(input)) add_input(input);
    }
    steps_.resize(inputs_.size());

    std::vector<Expr> arguments;
    if (is_product) arguments.emplace_back(steps_, 0);
    for (const Value& input : fed) arguments.push_back(read(input));
    const std::vector<Expr> first =
        producer_.program != nullptr ? (*producer_.program)(arguments) : arguments;
    arguments.clear();
    for (const Value& input : consumer_.inputs) {
      const std::optional<size_t> k = produced(input);
      arguments.push_back(k ? first[*k] : read(input));
    }

    Task task = producer_;
    task.outputs = consumer_.outputs;
    std::vector<Expr> results = (*consumer_.program)(arguments);
    for (size_t k = 0; k < producer_.outputs.size(); ++k) {
      const Value& output = producer_.outputs[k];
      if (!is_needed(output.slot) || mentions(consumer_.outputs, output.slot)) continue;
      task.outputs.push_back(output);
      results.push_back(first[k]);
    }
    if (is_product && !put_product_first(task.outputs, results)) return std::nullopt;

    for (const Expr& result : results) result.index_in(steps_);
    if (inputs_.size() > Program::kMaxInputs || results.size() > Program::kMaxOutputs ||
        steps_.size() > Program::kMaxSteps) {
      return std::nullopt;
    }
    task.inputs.resize(is_product ? 2 : 0);
    task.inputs.insert(task.inputs.end(), inputs_.begin() + (is_product ? 1 : 0), inputs_.end());
    task.program =
        graph.programs
            .emplace_back(std::make_unique<Program>(Program::from_results(steps_, results)))
            .get();
    return task;
  }

 private:
  std::optional<size_t> produced(const Value& value) const {
    for (size_t k = 0; k < producer_.outputs.size(); ++k) {
      if (same_elements(producer_.outputs[k], value)) return k;
    }
    return std::nullopt;
  }

  // The fused task visits one element at a time. So a slot that either task writes must be seen
  // by both through one and the same view; a transposed read, say, would need elements that are
  // not there yet.
  bool is_legal() const {
    for (const Task* writer : {&producer_, &consumer_}) {
      for (const Value& output : writer->outputs) {
        for (const auto* values :
             {&producer_.inputs, &producer_.outputs, &consumer_.inputs, &consumer_.outputs}) {
          const auto differs = [&](const Value& v) {
            return v.slot == output.slot && !same_elements(v, output);
          };
          if (std::any_of(values->begin(), values->end(), differs)) return false;
        }
      }
    }
    for (const Value& input : consumer_.inputs) {
      const std::optional<size_t> k = produced(input);
      if (k && !survives_storing(producer_, *k)) return false;
    }
    // A product is summed up in its output, so that cannot be something it has yet to read.
    const auto is_read = [&](const Value& output) {
      return mentions(producer_.inputs, output.slot) ||
             (mentions(consumer_.inputs, output.slot) && !produced(output));
    };
    return producer_.opcode != Opcode::matmul ||
           std::none_of(consumer_.outputs.begin(), consumer_.outputs.end(), is_read);
  }

  bool put_product_first(std::vector<Value>& outputs, std::vector<Expr>& results) const {
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (outputs[k].dtype != producer_.inputs[0].dtype || !outputs[k].layout.is_contiguous())
        continue;
      std::swap(outputs[0], outputs[k]);
      std::swap(results[0], results[k]);
      return true;
    }
    return false;
  }

  std::vector<Value>::const_iterator find_input(const Value& value) const {
    return std::find_if(inputs_.begin(), inputs_.end(),
                        [&](const Value& v) { return same_elements(v, value); });
  }
  void add_input(const Value& value) {
    if (find_input(value) == inputs_.end()) inputs_.push_back(value);
  }
  Expr read(const Value& value) {
    return {steps_, static_cast<int>(find_input(value) - inputs_.cbegin())};
  }

  const Task& producer_;
  const Task& consumer_;
  std::vector<Value> inputs_;
  std::vector<Step> steps_;
};

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph), tasks_(graph.tasks), readers_(graph.slots.size()), liveness_(graph) {
    for (const Task& task : tasks_) count_reads(task, 1);
  }

  void run() {
    for (size_t consumer = 0; consumer < tasks_.size(); ++consumer) {
      // A fused task may go on to fuse with the producers of its other inputs.
      std::optional<size_t> place = consumer;
      while (place && tasks_[*place].opcode == Opcode::elementwise)
        place = fuse_with_a_producer(*place);
    }
  }

 private:
  static constexpr size_t kFurthest = 256;  // keeps the time to make a plan linear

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

  // A tensor that was filled with a number, such as the 1 that starts a backward pass, is that
  // number. Any view of it will do, since the fill covered the whole slot.
  bool is_filled(const Task& producer, const Value& input, DType compute) const {
    const Value& output = producer.outputs[0];
    return producer.opcode == Opcode::elementwise && producer.program->is_identity() &&
           !producer.inputs[0].is_view() && producer.compute == compute &&
           output.dtype == compute && input.dtype == compute &&
           output.layout.numel() * size_of(compute) == graph_.slots[input.slot].bytes;
  }

  // Returns where the changed task now is.
  std::optional<size_t> fuse_with_a_producer(size_t consumer) {
    for (size_t k = 0; k < tasks_[consumer].inputs.size(); ++k) {
      const Value input = tasks_[consumer].inputs[k];
      const std::optional<size_t> producer =
          input.is_view() ? last_writer(input.slot, consumer) : std::nullopt;
      if (!producer) continue;
      if (is_filled(tasks_[*producer], input, tasks_[consumer].compute)) {
        tasks_[consumer].inputs[k] = tasks_[*producer].inputs[0];
        --readers_[input.slot];
      } else if (const std::optional<size_t> place = try_to_fuse(*producer, consumer)) {
        return place;
      }
    }
    return std::nullopt;
  }

  std::optional<size_t> try_to_fuse(size_t first, size_t second) {
    Task& producer = tasks_[first];
    Task& consumer = tasks_[second];
    const bool has_program =
        producer.opcode == Opcode::elementwise || producer.opcode == Opcode::matmul;
    if (!has_program || producer.compute != consumer.compute) return std::nullopt;

    // One of the two has to move past the tasks between them.
    const auto can_pass = [&](const Task& mover) {
      return std::none_of(&tasks_[first + 1], &tasks_[second],
                          [&](const Task& other) { return conflict(mover, other); });
    };
    const bool moves_up = can_pass(consumer);
    const std::optional<Task> aligned = reshaped(consumer, producer.outputs[0].layout.shape);
    if (!aligned || !(moves_up || can_pass(producer))) return std::nullopt;

    count_reads(producer, -1);
    count_reads(consumer, -1);
    const auto is_needed = [&](int slot) {
      return graph_.slots[slot].is_held || readers_[slot] > 0;
    };
    const std::optional<Task> fused = Splice(producer, *aligned).run(is_needed, graph_);
    const size_t place = moves_up ? first : second;
    if (!fused || !liveness_.allow(first, second, *fused, place)) {
      count_reads(producer, 1);
      count_reads(consumer, 1);
      return std::nullopt;
    }
    count_reads(*fused, 1);
    (moves_up ? producer : consumer) = *fused;
    (moves_up ? consumer : producer).is_removed = true;
    return place;
  }

  Graph& graph_;
  std::vector<Task>& tasks_;
  std::vector<int> readers_;  // by slot
  Liveness liveness_;
};

}  // namespace

// From the end back: a slot is alive if the user holds it or a living task reads it.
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
  Fuser(graph).run();
  remove_dead_work(graph);

  // Fusing can leave an input that is an output in all but the strides that mean nothing.
  for (Task& task : graph.tasks) {
    for (Value& input : task.inputs) {
      for (const Value& output : task.outputs) {
        if (same_elements(input, output)) input = output;
      }
    }
  }
}

}  // namespace wick::compiler
