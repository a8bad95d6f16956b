// IsaTarget: all the CPU's kernels, compiled for one instruction set architecture (ISA).
//
// AVX-512 code is up to four times as fast as baseline x86-64 code, but on a processor without
// AVX-512 it dies with "Illegal instruction". So kernels/ is compiled once for each of a few ISA
// targets. When the CPU is first used, Wick picks the best target that the processor supports.
//
// The catch is inline functions, such as std::vector's and Eigen's. The linker keeps one copy of
// each for the whole program, and might give the AVX-512 copy to baseline code. So the build first
// links each target by itself, and makes every symbol local except this table (meson.build).
#pragma once

#include <functional>

#include "context.hpp"
#include "tiled_run.hpp"

namespace wick::cpu {

// A kernel whose loops and cost have been worked out in advance, for a plan to run many times. It
// still reads addresses and scalars from the instruction, which must outlive it. Only in a frozen
// plan do those never change, so only there may a kernel have them built in.
using Prepared = std::function<void(Context&)>;

struct IsaTarget {
  // The name of an ISA extension that this target needs and the processor lacks, or null. The other
  // functions may be called only if this one returns null.
  const char* (*missing_extension)();

  bool (*has_pair_dot)();  // whether both target and processor have a bfloat16 dot product

  bool (*accepts)(Opcode fused);
  void (*run)(Context& context, const Instruction& instruction);
  Prepared (*prepare)(const Instruction& instruction, bool is_frozen);

  RunFilter (*filter_for_tiles)(int64_t rows);
  Prepared (*prepare_tiles)(std::span<const Instruction> instructions, const TiledRun& run);
};

// Throws DeviceError if the build has no target that this processor can run.
const IsaTarget& best_target();

// How the GEMM multiplies bfloat16s (kernels/matmul/pair_dot.hpp). In WICK_CPU_LEVEL, a target's
// name alone selects `none`, the suffix "+bf16" `instruction`, and "+plain-bf16" `plain`.
enum class BFloat16Dot : std::uint8_t {
  none,  // convert them to float32 during packing
  instruction,
  plain,  // emulate the instruction in portable code: slow, but any machine can test it
};
BFloat16Dot bfloat16_dot();

}  // namespace wick::cpu
