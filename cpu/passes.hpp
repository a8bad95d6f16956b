// Splitting a program with reductions (core/program.hpp) into a list of elementwise programs.
//
// No step that needs a row's mean can start until the whole row has been read. So the program is
// cut into *passes*. After a pass of kind `terms`, the kernel reduces the terms that it produced:
//
//   c = x - mean_over(x)                     terms     x                   for the first mean, m
//   y = c / sqrt(mean_over(c c) + eps)       terms     (x - m) (x - m)     for the second, v
//                                            value     s = sqrt(v + eps)
//                                            outputs   (x - m) / s
//
// Each pass recomputes c, which is cheaper than storing it. But s is *small*: it has only one value
// for each row. So s gets its own pass, and the square root is not taken for every element.
//
// Read next: kernels/reductions/map_reduce.cpp, which runs the passes.
#pragma once

#include <vector>

#include "instruction.hpp"

namespace wick::cpu {

// One elementwise program. It computes a small value, the terms of some reductions, the full-size
// outputs or the small outputs.
struct Pass {
  enum class Kind : std::uint8_t { value, terms, outputs, small_outputs };

  Kind kind;
  Program program;
  std::vector<int> sources;  // for each input, the step of the whole program that it reads
  std::vector<int> targets;  // for each result, a step of the whole program or an output's index
};

// A bit mask of the small operands of a `map_reduce`: those of size 1 in every reduced dimension.
unsigned small_operands(const Instruction& instruction);

// The passes of `program`, in the order in which they must run.
std::vector<Pass> passes_of(const Program& program, unsigned small_operands);

}  // namespace wick::cpu
