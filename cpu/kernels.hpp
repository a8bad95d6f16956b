// The CPU's kernels, one for each family of opcodes. instruction.hpp says what each must do.
#pragma once

#include "instruction.hpp"

namespace wick::cpu {

void run_elementwise(const Instruction& instruction);               // elementwise.cpp
void run_foreach(const Instruction& instruction);                   //
void run_copy(const View& to, const View& from);                    // copy.cpp
void run_fill(const View& to, const Scalar& value, DType compute);  //
void run_reduction(const Instruction& instruction);                 // reduce.cpp
void run_arg_extreme(const Instruction& instruction);               // rows.cpp
void run_sort(const Instruction& instruction);                      //
void run_cumsum(const Instruction& instruction);                    //
void run_softmax(const Instruction& instruction);                   // softmax.cpp
void run_cross_entropy(const Instruction& instruction);             //
void run_gather(const Instruction& instruction);                    // indexing.cpp
void run_scatter(const Instruction& instruction);                   //
void run_check(const Instruction& instruction);                     //
void run_matmul(const Instruction& instruction);                    // matmul.cpp
void run_generator(const Instruction& instruction);                 // generate.cpp

}  // namespace wick::cpu
