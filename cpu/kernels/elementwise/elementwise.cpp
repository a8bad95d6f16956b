// Elementwise instructions: simplify the loops, share them out, and call the tile machine.
#include "kernels.hpp"
#include "loops/rectangles.hpp"
#include "tile_machine.hpp"

namespace wick::cpu {

namespace {

StridedLoop loop_of(const Instruction& instruction) {
  const Layout* layouts[kMaxBlocks];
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
      : in_(instruction), loop_(loop_of(instruction)), work_(work_per_element(*in_.program)) {
    // Wide elements take longer to move, and 16-bit ones must be converted.
    const int64_t size = size_of(in_.output().dtype);
    if (size >= 8 || size == 2) ++work_;
  }

  void operator()() const {
    for_each_rectangle(loop_, work_, [this](const Rectangle& part) {
      ScalarBlocks scalars;
      Block blocks[kMaxBlocks];
      Block* next = blocks;
      int views = 0;
      for (const auto list : {in_.outputs, in_.inputs}) {
        for (const auto [view, scalar] : list) {
          *next++ = view != nullptr ? block_of(*view, loop_, views++, part)
                                    : scalars.add(*scalar, in_.compute);
        }
      }
      run_program(*in_.program, in_.compute, blocks, part.rows, part.columns);
    });
  }

 private:
  const Instruction& in_;
  StridedLoop loop_;
  int64_t work_;  // for each element
};

}  // namespace

void run_elementwise(const Instruction& instruction) {
  const View& y = instruction.output();
  if (instruction.program->is_identity()) {
    const Argument& x = instruction.inputs[0];
    if (x.view == nullptr) return run_fill(y, *x.scalar, instruction.compute);
    if (x.view->dtype == y.dtype && instruction.compute == compute_type(y.dtype)) {
      return run_copy(y, *x.view);
    }
  }
  Mapper{instruction}();
}

Prepared prepare_elementwise(const Instruction& instruction) {
  return instruction.program->is_identity() ? Prepared() : Mapper(instruction);
}

// Every thread takes its share of every group, so there is one wake-up for all of them.
void run_foreach(const Instruction& instruction) {
  const Program& program = *instruction.program;
  const size_t groups = instruction.groups();
  const size_t outputs = program.outputs().size();
  const size_t inputs = instruction.views_per_group();
  int64_t total = 0;
  for (size_t g = 0; g < groups; ++g) total += instruction.output(g * outputs).layout.numel();

  const int64_t work = total * work_per_element(program);
  const int64_t shares = threads_for(work);
  parallel_for(shares, work, [&](int64_t first_share, int64_t end_share) {
    ScalarBlocks scalars;
    Block blocks[kMaxBlocks];
    size_t next = outputs + inputs;
    for (const Argument& shared : instruction.inputs.subspan(groups * inputs)) {
      blocks[next++] = scalars.add(*shared.scalar, instruction.compute);
    }
    for (size_t g = 0; g < groups; ++g) {
      const int64_t numel = instruction.output(g * outputs).layout.numel();
      const int64_t share = round_up(ceil_div(numel, shares), 64);
      const int64_t begin = first_share * share;
      const int64_t end = std::min(end_share * share, numel);
      if (begin >= end) continue;
      const auto part_of = [&](const View& view) {
        const bool is_shared_number = view.shape().empty() && numel > 1;
        return Block{view.data(), view.dtype, is_shared_number ? 0 : 1}.at(0, begin);
      };
      for (size_t k = 0; k < outputs; ++k) blocks[k] = part_of(instruction.output(g * outputs + k));
      for (size_t k = 0; k < inputs; ++k) {
        blocks[outputs + k] = part_of(instruction.input(g * inputs + k));
      }
      run_program(program, instruction.compute, blocks, 1, end - begin);
    }
  });
}

}  // namespace wick::cpu
