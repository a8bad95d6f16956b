// IsaTarget: all the CPU's kernels, as compiled for one set of vector instructions.
//
// Code for AVX-512 is up to four times as fast as code that any x86-64 can run, and on a processor
// without it, dies with "Illegal instruction". So kernels/ is compiled once for each of a few sets,
// and the best one that the processor has is chosen when the CPU is first used.
//
// The catch is inline functions, such as std::vector's and Eigen's. The linker keeps one copy of
// each for the whole program, and might hand baseline code the AVX-512 one. So the build first
// links each target by itself, and makes every symbol private but this table (meson.build).
#pragma once

#include <functional>

#include "context.hpp"
#include "tiled_run.hpp"

namespace wick::cpu {

// A kernel with its loops and its amount of work already found, for a plan to run again and again.
// It still reads the addresses and the scalars from the instruction, which must outlive it. Only
// those of a frozen plan never change, and may be built in.
using Prepared = std::function<void(Context&)>;

struct IsaTarget {
  // An extension that it uses and this processor lacks, or null. Only then may the rest be called.
  const char* (*missing_extension)();

  bool (*has_pair_dot)();  // whether it has bfloat16's instruction, and the processor has too

  bool (*accepts)(Opcode fused);
  void (*run)(Context& context, const Instruction& instruction);
  Prepared (*prepare)(const Instruction& instruction, bool is_frozen);

  RunFilter (*filter_for_tiles)(int64_t rows);
  Prepared (*prepare_tiles)(std::span<const Instruction> instructions, const TiledRun& run);
};

// Throws DeviceError if the build has no target that this processor can run.
const IsaTarget& best_target();

// How the GEMM multiplies bfloat16s (kernels/matmul/pair_dot.hpp). In WICK_CPU_LEVEL, a target's
// name alone means `none`, and the endings "+bf16" and "+plain-bf16" mean the others.
enum class BFloat16Dot : std::uint8_t {
  none,  // they are converted to float32 as they are packed
  instruction,
  plain,  // the instruction's meaning in ordinary code: slow, but any machine can test it
};
BFloat16Dot bfloat16_dot();

}  // namespace wick::cpu
