// The tile machine: an interpreter for Programs, so that fusion on the CPU needs no compiler.
//
// Interpreting a program for each element would spend all its time deciding what to do next.
// Running each step over the whole tensor, as separate ops do, would send every intermediate
// value through main memory. So run each step over a *tile* of a few hundred elements: the
// deciding is shared among them all, and the intermediates never leave the L1 cache.
//
//   for each tile:   load inputs -> step 1 -> step 2 -> ... -> store outputs
//
// Read next: elementwise.cpp, which cuts tensors into rectangles for it.
#pragma once

#include <algorithm>

#include "instruction.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

// Runs `program` over a rectangle of rows x columns. There is a Block for each of the program's
// outputs, and then for each input. An output may be exactly an input.
void run_program(const Program& program, DType compute, const Block* blocks, int64_t rows,
                 int64_t columns);

// Scalars as blocks with strides of 0, so that the machine needs no other kind of input.
class ScalarBlocks {
 public:
  Block add(const Scalar& value, DType compute) {
    std::byte* slot = slots_[count_++];
    with_compute_type(compute, [&]<class T>(T) { new (slot) T(scalar_as<T>(value)); });
    return {slot, compute, 0, 0};
  }

 private:
  alignas(16) std::byte slots_[Program::kMaxInputs][16];
  int count_ = 0;
};

// For sharing work among threads (parallel.hpp). The table lists the costly ops last.
inline int64_t work_per_element(const Program& program) {
  int64_t work = 0;
  for (const Step& step : program.steps()) {
    if (info(step.op).arity > 0) work += step.op >= ScalarOp::sqrt ? 4 : 1;
  }
  return std::max<int64_t>(work, 1);
}

inline constexpr int kMaxBlocks = Program::kMaxOutputs + Program::kMaxInputs;

}  // namespace wick::cpu
