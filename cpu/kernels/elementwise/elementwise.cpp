// Elementwise instructions: simplify the loops, share them out, and call the interpreter.
#include "interpreter.hpp"
#include "kernels.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

namespace {

StridedLoop loop_of(const Instruction& instruction) {
  const Layout* layouts[Interpreter::kMostOperands];
  size_t views = 0;
  for (const auto list : {instruction.outputs, instruction.inputs}) {
    for (const Argument& argument : list) {
      if (argument.view != nullptr) layouts[views++] = &argument.view->layout;
    }
  }
  return {instruction.output().shape(), std::span(layouts, views), StridedLoop::Order::memory};
}

class Mapper {
 public:
  explicit Mapper(const Instruction& instruction)
      : in_(instruction), loop_(loop_of(instruction)), work_(in_.program->bytecode().work) {
    if (loop_.rank > 2) loop_.avoid_short_rows();  // a tile already packs the rows of a matrix
    // Wide elements take longer to move, and 16-bit ones must be converted.
    const int64_t size = size_of(in_.output().dtype);
    if ((size >= 8 || size == 2) && !is_copy()) ++work_;
  }

  void operator()(Context& caller) const {
    for_each_loop_2d(caller, loop_, work_, [this](Context& context, const Loop2d& part) {
      is_copy() ? copy(part) : interpreter_for(part).run(context, part.rows, part.columns);
    });
  }

  // Null unless one rectangle covers the loop.
  Prepared bind() const {
    if (loop_.rank > 2 || (is_copy() && in_.output().dtype != in_.compute)) return nullptr;
    const Loop2d whole{0, 0, loop_.rows(), loop_.row_length()};
    return interpreter_for(whole).bind(whole.rows, whole.columns);
  }

 private:
  // A copy or a fill has nothing to compute, so its elements need not go through the compute type.
  bool is_copy() const {
    const View* x = in_.program->is_identity() ? in_.inputs[0].view : nullptr;
    return in_.program->is_identity() && (x == nullptr || (x->dtype == in_.output().dtype &&
                                                           in_.compute == compute_type(x->dtype)));
  }

  void copy(const Loop2d& part) const {
    const Block to = block_of(in_.output(), loop_, 0, part);
    alignas(16) std::byte element[16];
    Block from{element, to.dtype, 0, 0};
    if (in_.inputs[0].view != nullptr) {
      from = block_of(in_.input(), loop_, 1, part);
    } else {
      with_compute_type(in_.compute, [&]<class T>(T) {
        const T value = scalar_as<T>(in_.scalar(0));
        store(from, &value, 1);
      });
    }
    if (from.data != to.data) copy_block(to, from, part.columns, part.rows);
  }

  Interpreter interpreter_for(const Loop2d& part) const {
    Interpreter interpreter(*in_.program, in_.compute);
    int views = 0;
    for (const auto list : {in_.outputs, in_.inputs}) {
      for (const auto [view, scalar] : list) {
        view != nullptr ? interpreter.add(block_of(*view, loop_, views++, part))
                        : interpreter.add(*scalar);
      }
    }
    return interpreter;
  }

  const Instruction& in_;
  StridedLoop loop_;
  int64_t work_;  // for each element
};

}  // namespace

void run_elementwise(Context& context, const Instruction& instruction) {
  Mapper{instruction}(context);
}

Prepared prepare_elementwise(const Instruction& instruction, bool is_frozen) {
  const Mapper mapper(instruction);
  const Prepared bound = is_frozen ? mapper.bind() : nullptr;
  return bound ? bound : mapper;
}

// Every thread takes its share of every group, so there is one wake-up for all of them.
void run_foreach(Context& caller, const Instruction& instruction) {
  const Program& program = *instruction.program;
  const size_t groups = instruction.groups();
  const size_t outputs = program.outputs().size();
  const size_t inputs = instruction.views_per_group();
  int64_t total = 0;
  for (size_t g = 0; g < groups; ++g) total += instruction.output(g * outputs).layout.numel();

  const int64_t shares = threads_for(caller, total * program.bytecode().work);
  parallel_pieces(caller, shares, shares, [&](Context& context, int64_t share, int64_t) {
    Interpreter interpreter(program, instruction.compute);
    for (size_t k = 0; k < outputs + inputs; ++k) interpreter.add(Block{});
    for (const Argument& shared : instruction.inputs.subspan(groups * inputs)) {
      interpreter.add(*shared.scalar);
    }
    for (size_t g = 0; g < groups; ++g) {
      const int64_t numel = instruction.output(g * outputs).layout.numel();
      const int64_t size = round_up(ceil_div(numel, shares), 128);
      const int64_t begin = share * size;
      if (begin >= numel) continue;
      for (size_t k = 0; k < outputs + inputs; ++k) {
        const View& x = k < outputs ? instruction.output(g * outputs + k)
                                    : instruction.input(g * inputs + k - outputs);
        const bool is_shared_number = x.shape().empty() && numel > 1;
        interpreter[k] = Block{x.data(), x.dtype, is_shared_number ? 0 : 1}.at(0, begin);
      }
      interpreter.run(context, 1, std::min(size, numel - begin));
    }
  });
}

}  // namespace wick::cpu
