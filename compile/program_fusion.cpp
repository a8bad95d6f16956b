// When two tasks may be fused, and how their programs are merged. program_fusion.hpp has the idea.
#include "program_fusion.hpp"

#include <algorithm>

namespace wick::compiler {

bool mentions(const std::vector<Value>& values, int slot) {
  return std::any_of(values.begin(), values.end(),
                     [slot](const Value& value) { return value.slot == slot; });
}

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

namespace {

// Whether output k can go straight to the consumer, in the compute type. Without fusion it would be
// stored in its dtype and loaded again, which may change the value: x.to(int32) * 2 must see 1
// where x is 1.5. A comparison is safe, since its 0 or 1 is unchanged by being stored as a bool.
bool survives_storing(const Task& task, size_t k) {
  const DType dtype = task.outputs[k].dtype;
  if (dtype == task.head.compute) return true;
  if (dtype == DType::bool_ && task.head.program != nullptr) {
    const ScalarOp op = task.head.program->steps()[task.head.program->outputs()[k]].op;
    return op == ScalarOp::eq || op == ScalarOp::ne || op == ScalarOp::lt || op == ScalarOp::le;
  }
  // A 16-bit matmul accumulates in float32. Skipping the rounding only makes it more accurate.
  return is_floating(dtype) && task.head.opcode == Opcode::matmul && dtype == task.inputs[0].dtype;
}

// Joins two tasks of the same shape. For example:
//
//   producer   t = a + b        inputs a, b       steps  0: a   1: b   2: add 0 1
//   consumer   y = t * a        inputs t, a       steps  0: t   1: a   2: mul 0 1
//   merged     y = (a + b) a    inputs a, b       steps  0: a   1: b   2: add 0 1   3: mul 2 0
//
// A matmul's first two inputs are its matrices. Its program, the epilogue, does not read them.
// Instead, the epilogue's input 0 is an element of the matmul's result.
class ProgramFusion {
 public:
  ProgramFusion(const Task& producer, const Task& consumer)
      : producer_(producer), consumer_(consumer) {}

  std::optional<Task> run(const std::function<bool(int)>& is_needed, Graph& graph) {
    if (!is_legal()) return std::nullopt;
    const bool is_matmul = producer_.head.opcode == Opcode::matmul;
    // The producer's inputs that its program reads.
    const std::span<const Value> fed = std::span(producer_.inputs).subspan(is_matmul ? 2 : 0);

    // A program's first steps are its inputs, so list the inputs first, without duplicates. A value
    // that the producer computes, like t above, is no longer an input.
    if (is_matmul) inputs_.emplace_back();  // stands for the matmul's result
    for (const Value& input : fed) add_input(input);
    for (const Value& input : consumer_.inputs) {
      if (!produced(input)) add_input(input);
    }
    steps_.resize(inputs_.size());

    // Calling a program on Exprs appends its steps to `steps_`. Call the producer's program first.
    // Then call the consumer's, passing the producer's results where it would have loaded them.
    std::vector<Expr> arguments;
    if (is_matmul) arguments.emplace_back(steps_, 0);
    for (const Value& input : fed) arguments.push_back(read(input));
    const std::vector<Expr> first =
        producer_.head.program != nullptr ? (*producer_.head.program)(arguments) : arguments;
    arguments.clear();
    for (const Value& input : consumer_.inputs) {
      const std::optional<size_t> k = produced(input);
      arguments.push_back(k ? first[*k] : read(input));
    }
    std::vector<Expr> results = (*consumer_.head.program)(arguments);

    // If other code reads t, the fused task must store t as well as y, unless y overwrites it.
    Task task = producer_;
    task.head.in_place |= consumer_.head.in_place;
    task.outputs = consumer_.outputs;
    for (size_t k = 0; k < producer_.outputs.size(); ++k) {
      const Value& output = producer_.outputs[k];
      if (!is_needed(output.slot) || mentions(consumer_.outputs, output.slot)) continue;
      task.outputs.push_back(output);
      results.push_back(first[k]);
    }
    if (is_matmul && !put_accumulator_first(task.outputs, results)) return std::nullopt;

    // A result that is a bare constant has no step yet. Give it one before the steps are counted.
    for (const Expr& result : results) result.index_in(steps_);
    if (inputs_.size() > Program::kMaxInputs || results.size() > Program::kMaxOutputs ||
        steps_.size() > Program::kMaxSteps) {
      return std::nullopt;
    }
    task.inputs.resize(is_matmul ? 2 : 0);
    task.inputs.insert(task.inputs.end(), inputs_.begin() + (is_matmul ? 1 : 0), inputs_.end());
    task.head.program =
        graph.programs
            .emplace_back(std::make_unique<Program>(Program::from_results(steps_, results)))
            .get();
    return task;
  }

 private:
  // The index of the producer's output that is the same as `value`, if there is one.
  std::optional<size_t> produced(const Value& value) const {
    for (size_t k = 0; k < producer_.outputs.size(); ++k) {
      if (same_elements(producer_.outputs[k], value)) return k;
    }
    return std::nullopt;
  }

  // The fused task computes one element at a time. So if either task writes a slot, both must
  // access that slot through the same view. A transposed read, for example, would need elements
  // that have not been computed yet.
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
    // A matmul accumulates partial sums in its output before the epilogue runs. In w -= a b, those
    // sums would overwrite the old w, which the epilogue has yet to read.
    const auto is_read = [&](const Value& output) {
      return mentions(producer_.inputs, output.slot) ||
             (mentions(consumer_.inputs, output.slot) && !produced(output));
    };
    return producer_.head.opcode != Opcode::matmul ||
           std::none_of(consumer_.outputs.begin(), consumer_.outputs.end(), is_read);
  }

  // A matmul accumulates in its first output, which must be contiguous and have the matmul's own
  // dtype. This moves such an output to the front, and returns false if there is none.
  bool put_accumulator_first(std::vector<Value>& outputs, std::vector<Expr>& results) const {
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (outputs[k].dtype != producer_.outputs[0].dtype || !outputs[k].layout.is_contiguous()) {
        continue;
      }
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

}  // namespace

std::optional<Task> fuse_tasks(const Task& producer, const Task& consumer,
                               const std::function<bool(int slot)>& is_needed, Graph& graph) {
  const bool takes_a_program =
      producer.head.opcode == Opcode::elementwise || producer.head.opcode == Opcode::matmul;
  if (!takes_a_program || producer.head.compute != consumer.head.compute) return std::nullopt;
  // Rematerialization: a single value that is computed from scalars, such as the 1 / n in a mean's
  // gradient, can be recomputed for each element. On a GPU that costs less than a kernel launch.
  // Broadcasting gives the producer the consumer's shape, and then the two are fused as usual.
  const Value& first = producer.outputs[0];
  const bool is_number = producer.outputs.size() == 1 && first.layout.numel() == 1 &&
                         std::ranges::none_of(producer.inputs, &Value::is_view);
  if (is_number && !graph.device.is_cpu() && !is_needed(first.slot) &&
      !mentions(consumer.outputs, first.slot)) {
    const Dims& shape = consumer.outputs[0].layout.shape;
    Task spread = producer;
    spread.outputs[0].layout = {shape, Dims::filled(shape.size(), 0), first.layout.offset};
    Task reader = consumer;
    for (Value& x : reader.inputs) {
      if (x.slot == first.slot) x.layout = x.layout.broadcast_to(shape);
    }
    return ProgramFusion(spread, reader).run(is_needed, graph);
  }
  const std::optional<Task> aligned = reshaped(consumer, producer.outputs[0].layout.shape);
  return aligned ? ProgramFusion(producer, *aligned).run(is_needed, graph) : std::nullopt;
}

}  // namespace wick::compiler
