// One cheap step, such as a + b, on 16-bit floats or on bools.
//
// The tile machine would make four passes over each tile: widen a, widen b, add, and narrow the
// sum. Those pay for themselves under a long program, but here three of the four are overhead. So
// this kernel widens, computes and narrows one group of lanes at a time, without leaving the
// registers.
#pragma once

#include "loops/elements.hpp"
#include "program.hpp"

namespace wick::cpu {

// Takes what run_program does. It covers whole groups of lanes, if the program and its operands are
// of this kind, and returns how many columns it has done.
int64_t run_narrow_step(const Program& program, DType compute, const Block* blocks, int64_t rows,
                        int64_t columns);

}  // namespace wick::cpu
