// What the vector forms of exp, log, sin and erf share.
//
// The C library takes one number per call, and uses look-up tables and branches. These functions
// use neither, so the compiler can vectorise them. Each starts with *range reduction*, which maps
// the argument into a small interval where a short Taylor series is accurate to the last bit. It
// then sums the series, and undoes the reduction. All lanes run the same instructions, so special
// cases are computed too, and the right result is selected at the end.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace wick::cpu {

template <class T>
inline constexpr bool kIsFloat32 = std::is_same_v<T, float>;
template <class T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

// A floating-point number is a sign, an exponent and a fraction, from its top bit down.
template <class T>
using Bits = std::conditional_t<kIsFloat32<T>, std::uint32_t, std::uint64_t>;
template <class T>
inline constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;

// Floating-point numbers of this size are exactly 1 apart. So x + kRounder rounds x to an integer
// n, and the low bits of that sum hold n.
template <class T>
inline constexpr T kRounder = T{1.5} * (Bits<T>{1} << kFractionBits<T>);

constexpr double factorial(int n) { return n <= 1 ? 1 : n * factorial(n - 1); }
constexpr double alternating(int k) { return k % 2 == 0 ? 1 : -1; }

// c[0] + c[1] x + c[2] x^2 + ..., by Horner's rule: c[0] + x (c[1] + x (c[2] + ...)).
template <class T, size_t kTerms>
[[gnu::always_inline]] inline T polynomial(T x, const std::array<T, kTerms>& c) {
  T sum = c[kTerms - 1];
#pragma GCC unroll 32
  for (size_t k = kTerms - 1; k > 0; --k) sum = sum * x + c[k - 1];
  return sum;
}

// The same, with c[k] = Coefficient(k), worked out at compile time. A float needs fewer terms.
template <size_t kFloatTerms, size_t kDoubleTerms, class T, class Coefficient>
[[gnu::always_inline]] inline T series(T x, Coefficient) {
  constexpr auto kCoefficients = [] {
    std::array<T, kIsFloat32<T> ? kFloatTerms : kDoubleTerms> c{};
    for (size_t k = 0; k < c.size(); ++k) c[k] = static_cast<T>(Coefficient()(static_cast<int>(k)));
    return c;
  }();
  return polynomial(x, kCoefficients);
}

// ln 2 in two parts. The head has so few digits that its product with an exponent is exact.
inline constexpr double kLn2Head = 0.693145751953125;
inline constexpr double kLn2Tail = 1.42860682030941723212e-6;

}  // namespace wick::cpu
