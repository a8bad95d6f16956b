// The few definitions that the host and the kernels must agree on.
#pragma once

#include "scalar_math.hpp"

namespace wick::cuda {

using scalar::Int;

inline constexpr int kWarp = 32;
inline constexpr int kThreads = 256;  // in every block of every kernel

inline constexpr int kSortedRun = 256;  // how long the runs are after a sort's first pass

inline constexpr int kBlockSide = 16;  // of a block whose threads are laid out as a square

inline constexpr int kMostTileRows = 32;  // in a batch tile of `FusedMlp`

// The reductions that a Program may contain, in the order of their ScalarOps.
enum class ReduceOp : unsigned char { sum, mean, max, variance };

// Which elements of an operand of `Matmul` one vector load can fetch together.
enum class Packets : unsigned char { none, along_lines, across_lines };

// A size that a kernel divides by. A GPU has no integer division, and takes some twenty
// instructions for even a 32-bit quotient. But n / 7 is n * (8 / 7) >> 3. So the host computes the
// fractional part of 8 / 7 to 32 bits, and the kernel needs only a multiplication, an addition and
// a shift (Granlund and Montgomery, 1994).
struct Divisor {
  Int size;
  unsigned fraction;  // these two are exact for n and size below 2^31
  unsigned shift;
};

// A device-side assert would make CUDA unusable for the whole process. So a kernel that meets a bad
// value skips it and fills in this record. The record is in pinned host memory, which the GPU can
// write, so the host can check it after every wait without a copy.
struct FaultRecord {
  int raised;
  int is_real;  // which of the two arrays holds the value, its lower bound and its upper bound
  Int opcode;
  const char* origin;
  Int integers[3];
  double reals[3];
};

}  // namespace wick::cuda
