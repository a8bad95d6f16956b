// The CPU's kernels, one for each family of opcodes. The table in core/opcodes/opcodes.inc says
// what each must do.
#pragma once

#include "level.hpp"

namespace wick::cpu {

void run_kernel(const Instruction& instruction);  // entry.cpp; it picks among the rest

void run_elementwise(const Instruction& instruction);               // elementwise.cpp
void run_foreach(const Instruction& instruction);                   //
void run_copy(const View& to, const View& from);                    // copy.cpp
void run_fill(const View& to, const Scalar& value, DType compute);  //
void run_reduction(const Instruction& instruction);                 // reduce.cpp
void run_arg_extreme(const Instruction& instruction);               // rows.cpp
void run_cumsum(const Instruction& instruction);                    //
void run_sort(const Instruction& instruction);                      // sort.cpp
void run_gather(const Instruction& instruction);                    // indexing.cpp
void run_scatter(const Instruction& instruction);                   //
void run_check(const Instruction& instruction);                     //
void run_matmul(const Instruction& instruction);                    // matmul.cpp
void run_generator(const Instruction& instruction);                 // generate.cpp

// These give null where there is nothing to gain.
Prepared prepare_elementwise(const Instruction& instruction);
Prepared prepare_reduction(const Instruction& instruction);
Prepared prepare_matmul(const Instruction& instruction);
Prepared prepare_short(const Instruction& instruction);  // short_program.cpp

const char* missing_extension();  // processor.cpp

void report(const Fault& fault);  // it throws, except in a frozen plan

using Kernel = void (*)(const Instruction& instruction);
Kernel fused_kernel(Opcode opcode);  // fused.cpp; null if the CPU has none

}  // namespace wick::cpu
