// The sine, cosine and tangent that tests take for the truth.
//
// MinGW's use the x87 unit, which knows π to only 66 bits, and so lose most of their digits near a
// multiple of π/2. There, the angle is first reduced by a π of 130 bits.
#pragma once

#include <cmath>

namespace wick::testing {

#ifdef _WIN32
// Past this size Wick itself asks the C library, so its error is that library's.
inline constexpr double kLargestTestedAngle = 1e5;

inline long double exact_sine(long double x, int quarter_turns) {
  const long double n = std::fabs(x) <= kLargestTestedAngle ? std::rint(x / 1.5707963267948966) : 0;
  const long double r =
      n == 0 ? x : x - n * 0x1.921fb544p0L - n * 0x1.0b4611a6p-34L - n * 0x1.3198a2e03707344ap-69L;
  const int turns = (static_cast<int>(n) + quarter_turns) & 3;
  return (turns % 2 == 0 ? std::sin(r) : std::cos(r)) * (turns < 2 ? 1 : -1);
}
inline long double exact_sin(long double x) { return exact_sine(x, 0); }
inline long double exact_cos(long double x) { return exact_sine(x, 1); }
inline long double exact_tan(long double x) { return exact_sin(x) / exact_cos(x); }
#else
inline constexpr double kLargestTestedAngle = INFINITY;

inline long double exact_sin(long double x) { return std::sin(x); }
inline long double exact_cos(long double x) { return std::cos(x); }
inline long double exact_tan(long double x) { return std::tan(x); }
#endif

}  // namespace wick::testing
