// Elementwise instructions: simplify the loops, share them out, and call the tile machine.
#include "kernels.hpp"
#include "rectangles.hpp"
#include "tile_machine.hpp"

namespace wick::cpu {

void run_elementwise(const Instruction& instruction) {
  const Program& program = *instruction.program;
  const View& y = instruction.output();
  if (program.is_identity()) {
    const Argument& x = instruction.inputs[0];
    if (x.view == nullptr) return run_fill(y, *x.scalar, instruction.compute);
    if (x.view->dtype == y.dtype && instruction.compute == compute_type(y.dtype)) {
      return run_copy(y, *x.view);
    }
  }

  const Argument* arguments[kMaxBlocks];
  const Layout* layouts[kMaxBlocks];
  size_t count = 0;
  size_t views = 0;
  for (const auto list : {instruction.outputs, instruction.inputs}) {
    for (const Argument& argument : list) {
      arguments[count++] = &argument;
      if (argument.view != nullptr) layouts[views++] = &argument.view->layout;
    }
  }

  const StridedLoop loop(y.shape(), std::span(layouts, views), StridedLoop::Order::memory);
  // Wide elements take longer to move, and 16-bit ones must be converted.
  const bool is_costly = size_of(y.dtype) >= 8 || size_of(y.dtype) == 2;
  const int64_t work = work_per_element(program) + (is_costly ? 1 : 0);
  for_each_rectangle(loop, work, [&](const Rectangle& part) {
    ScalarBlocks scalars;
    Block blocks[kMaxBlocks];
    int operand = 0;
    for (size_t i = 0; i < count; ++i) {
      blocks[i] = arguments[i]->view != nullptr
                      ? block_of(*arguments[i]->view, loop, operand++, part)
                      : scalars.add(*arguments[i]->scalar, instruction.compute);
    }
    run_program(program, instruction.compute, blocks, part.rows, part.columns);
  });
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
        return Block{view.data(), view.dtype, 1}.at(0, begin);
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
