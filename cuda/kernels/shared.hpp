// The few definitions that the host and the kernels must agree on.
#pragma once

#include "scalar_math.hpp"

namespace wick::cuda {

using scalar::Int;

inline constexpr int kWarp = 32;
inline constexpr int kThreads = 256;  // in every block of every kernel

inline constexpr int kSortedRun = 256;  // how long the runs are after a sort's first pass

inline constexpr int kSquare = 16;  // a block of threads, laid out as a square, has this side

inline constexpr int kTallestBand = 32;  // rows that a block of `Bands` takes at a time

enum class Total : unsigned char { sum, mean, max, variance };  // in the order of their ScalarOps

// Which elements of an operand of `Product` one instruction can load together.
enum class Packets : unsigned char { none, along_lines, across_lines };

// A size that a kernel divides by. A GPU has no instruction for that, and takes some twenty for
// even a 32-bit quotient. But n / 7 is n * (8 / 7) >> 3, so the host works out the fraction of
// 8 / 7 to 32 bits, and the kernel needs one multiplication (Granlund and Montgomery, 1994).
struct Divisor {
  Int size;
  unsigned fraction;  // these two are exact for n and size below 2^31
  unsigned shift;
};

// A device assert would end CUDA for the whole process. So a kernel that meets a bad value skips
// it and fills this in. It lies in host memory that the GPU can reach, so the host looks at it
// after every wait without a copy.
struct FaultRecord {
  int raised;
  int is_real;  // which of the two arrays holds the value, its lower bound and its upper bound
  Int opcode;
  const char* origin;
  Int integers[3];
  double reals[3];
};

}  // namespace wick::cuda
