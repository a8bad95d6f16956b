// Level: all the CPU's kernels, as compiled for one set of vector instructions.
//
// Code for AVX-512 is up to four times as fast as code that any x86-64 can run, and on a processor
// without it, dies with "Illegal instruction". So kernels/ is compiled once for each of a few sets,
// and the best one that the processor has is chosen when the CPU is first used.
//
// The catch is inline functions, such as std::vector's and Eigen's. The linker keeps one copy of
// each for the whole program, and might hand baseline code the AVX-512 one. So the build first
// links each level by itself, and makes every symbol private but this table (meson.build).
#pragma once

#include <functional>

#include "instruction.hpp"
#include "row_run.hpp"

namespace wick::cpu {

// A kernel with its loops and its amount of work already found, for a plan to run again and again.
// It still reads the addresses and the scalars from the instruction, which must outlive it.
using Prepared = std::function<void()>;

struct Level {
  // An extension that it uses and this processor lacks, or null. Only then may the rest be called.
  const char* (*missing_extension)();

  bool (*accepts)(Opcode fused);
  void (*run)(const Instruction& instruction);
  Prepared (*prepare)(const Instruction& instruction);

  RunFilter (*filter_for_bands)(int64_t rows);
  Prepared (*prepare_bands)(std::span<const Instruction> instructions, const RowRun& run);

  // For a small instruction whose addresses and scalars never change; null for any other. It may
  // read kShortOverread bytes past the end of an input.
  Prepared (*prepare_short)(const Instruction& instruction);
};

inline constexpr int64_t kShortOverread = 128;

// Throws DeviceError if the build has no level that this processor can run.
const Level& best_level();

}  // namespace wick::cpu
