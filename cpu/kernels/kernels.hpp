// The CPU's kernels, one for each family of opcodes. The table in core/opcodes/opcodes.inc says
// what each must do.
#pragma once

#include "isa_target.hpp"

namespace wick::cpu {

// Runs any instruction, by calling the kernel for its opcode (entry.cpp).
void run_kernel(Context& context, const Instruction& instruction);

void run_elementwise(Context& context, const Instruction& instruction);  // elementwise.cpp
void run_foreach(Context& caller, const Instruction& instruction);       //
void run_reduction(Context& context, const Instruction& instruction);    // reduce.cpp
void run_arg_extreme(Context& context, const Instruction& instruction);  // rows.cpp
void run_cumsum(Context& context, const Instruction& instruction);       //
void run_sort(Context& context, const Instruction& instruction);         // sort.cpp
void run_gather(Context& context, const Instruction& instruction);       // indexing.cpp
void run_scatter(Context& context, const Instruction& instruction);      //
void run_check(Context& context, const Instruction& instruction);        //
void run_matmul(Context& context, const Instruction& instruction);       // matmul.cpp
void run_generator(Context& context, const Instruction& instruction);    // generate.cpp

// Each does a kernel's setup in advance, for a plan (see Prepared in isa_target.hpp).
Prepared prepare_kernel(const Instruction& instruction, bool is_frozen);  // any opcode (entry.cpp)
Prepared prepare_elementwise(const Instruction& instruction, bool is_frozen);
Prepared prepare_gather(const Instruction& instruction);
Prepared prepare_foreach(const Instruction& instruction);
Prepared prepare_reduction(const Instruction& instruction);
Prepared prepare_matmul(const Instruction& instruction, bool is_frozen);

RunFilter filter_for_tiles(int64_t rows);  // batch_tiles.cpp
Prepared prepare_tiles(std::span<const Instruction> instructions, const TiledRun& run);

// How many rows of a `cross_entropy` count towards its mean. It also reports a bad label.
int64_t count_labels(Context& context, const Instruction& loss);  // softmax.cpp

const char* missing_extension();  // processor.cpp

using Kernel = void (*)(Context& context, const Instruction& instruction);
Kernel fused_kernel(Opcode opcode);  // fused.cpp; null if the CPU has none

}  // namespace wick::cpu
