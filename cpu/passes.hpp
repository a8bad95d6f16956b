// A program with reductions in it (core/program.hpp), as a list of plain programs.
//
// Nothing that needs a row's mean can start until the whole row has been seen. So the program is
// cut into *passes*, and between those the kernel adds up the terms that a pass has given:
//
//   c = x - mean_over(x)                     terms     x                   for the first mean, m
//   y = c / sqrt(mean_over(c c) + eps)       terms     (x - m) (x - m)     for the second, v
//                                            value     s = sqrt(v + eps)
//                                            outputs   (x - m) / s
//
// Each pass computes c again, which is cheaper than to store it. But s is *small*: there is only
// one for each row. So it has a pass of its own, and the square root is not taken for every
// element.
//
// Read next: kernels/reductions/map_reduce.cpp, which runs the passes.
#pragma once

#include <vector>

#include "instruction.hpp"

namespace wick::cpu {

struct Pass {
  enum class Kind : std::uint8_t { value, terms, outputs, small_outputs };

  Kind kind;
  Program program;
  std::vector<int> sources;  // for each of its inputs, a step of the whole program
  std::vector<int> targets;  // for each result, the step that it is for, or the number of an output
};

// A bit for each operand of a `map_reduce` that has just one element for each reduction.
unsigned small_operands(const Instruction& instruction);

std::vector<Pass> passes_of(const Program& program, unsigned small_operands);

}  // namespace wick::cpu
