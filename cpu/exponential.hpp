// e^x, in a form that the compiler can vectorise: no table, no call and no branch.
//
// A polynomial is only good near 0, so move there. With n the integer nearest to x / ln 2,
//
//   e^x = 2^n e^r,   where r = x - n ln 2 is within ±0.35.
//
// Taylor's series gives e^r, and multiplying by 2^n is adding n to the exponent's bits.
// Eigen 3.4's exp has the same idea, but takes twice as long and gives a tiny number for e^-inf.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

namespace wick::cpu {

// The series 1 + r + r^2 / 2! + ..., by Horner's rule. Terms past kDegree are lost in rounding.
template <class T>
[[gnu::always_inline]] inline T exponential_near_zero(T r) {
  constexpr int kDegree = std::is_same_v<T, float> ? 7 : 13;
  constexpr auto kCoefficients = [] {
    std::array<T, kDegree + 1> coefficients{1};
    double factorial = 1;
    for (int k = 1; k <= kDegree; ++k) {
      factorial *= k;
      coefficients[k] = static_cast<T>(1 / factorial);
    }
    return coefficients;
  }();
  T sum = kCoefficients[kDegree];
#pragma GCC unroll 16
  for (int k = kDegree - 1; k >= 0; --k) sum = sum * r + kCoefficients[k];
  return sum;
}

template <class T>
[[gnu::always_inline]] inline T exponential(T x) {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<std::is_same_v<T, float>, std::uint32_t, std::uint64_t>;
  constexpr int kFractionBits = Limits::digits - 1;

  // Numbers as large as kRounder are 1 apart. So the sum is rounded, and its low bits are n.
  constexpr T kRounder = T{1.5} * (Bits{1} << kFractionBits);
  const T rounded = x * std::numbers::log2e_v<T> + kRounder;
  const T n = rounded - kRounder;

  // Rounding n ln 2 would spoil r. The head of ln 2 has so few digits that n times it is exact.
  constexpr T kLn2Head = 0.693145751953125;
  constexpr T kLn2Tail = 1.42860682030941723212e-6;
  const T r = x - n * kLn2Head - n * kLn2Tail;
  const T y = std::bit_cast<T>(std::bit_cast<Bits>(exponential_near_zero(r)) +
                               (std::bit_cast<Bits>(rounded) << kFractionBits));

  // Past the logarithms of the smallest and largest normal numbers, the exponent has no room for n.
  // Subnormal results become 0, since many processors are slow with them. A NaN stays one.
  constexpr T kLowest = std::is_same_v<T, float> ? -87.33654 : -708.3964185322641;
  constexpr T kHighest = std::is_same_v<T, float> ? 88.72283 : 709.782712893384;
  const T overflow = x + Limits::infinity();
  return x < kLowest ? 0 : (x <= kHighest ? y : overflow);
}

}  // namespace wick::cpu
