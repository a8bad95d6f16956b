// ln x, and the functions that are built on it, in a form that vectorises (see series.hpp).
//
// The bits of x give x = 2^n m, with m between √½ and √2. Then ln x = n ln 2 + ln m, and
//
//   ln m = 2 (s + s^3 / 3 + s^5 / 5 + ...),   where s = (m - 1) / (m + 1) is within ±0.18.
#pragma once

#include <numbers>

#include "exponential.hpp"

namespace wick::cpu {

// In another base, the logarithm is n log 2 + ln m log e. Converting each term, and not their sum,
// makes log2(2^29) exactly 29, whereas (29 ln 2) / ln 2 would be 29.000000000000004.
enum class Base : std::uint8_t { e, two, ten };

// For a positive, finite and normal x, the logarithm of x 2^shift.
template <Base kBase = Base::e, class T>
[[gnu::always_inline]] inline T logarithm_of_normal(T x, T shift = 0) {
  // Subtracting the bits of √½ leaves n in the exponent field. Adding the bits of 1 restores the
  // exponent's bias, which keeps the field positive.
  constexpr auto kOne = std::bit_cast<Bits<T>>(T{1});
  constexpr auto kLeast = std::bit_cast<Bits<T>>(std::numbers::sqrt2_v<T> / 2);
  constexpr Bits<T> kFraction = (Bits<T>{1} << kFractionBits<T>)-1;
  constexpr T kBias = kOne >> kFractionBits<T>;
  const Bits<T> bits = std::bit_cast<Bits<T>>(x) + (kOne - kLeast);
  const T n = std::bit_cast<T>(std::bit_cast<Bits<T>>(kRounder<T>) + (bits >> kFractionBits<T>)) -
              (kRounder<T> + kBias) + shift;
  const T f = std::bit_cast<T>((bits & kFraction) + kLeast) - 1;

  // f = m - 1 is exact, but s is rounded. Since 2s = f - s f, the series can start with f, and the
  // rounding error of s then affects only the small terms.
  const T s = f / (f + 2);
  const T rest = s * s * series<4, 10>(s * s, [](int k) { return 2.0 / (2 * k + 3); });
  const T ln_m = f - s * (f - rest);
  if constexpr (kBase == Base::two) return n + ln_m * std::numbers::log2e_v<T>;
  if constexpr (kBase == Base::ten) {
    constexpr T kHead = 0.301025390625;  // log 2 in two parts, as in series.hpp
    constexpr auto kTail = static_cast<T>(4.60503898119521373889e-6);
    return n * kHead + (n * kTail + ln_m * std::numbers::log10e_v<T>);
  }
  const T small = n * static_cast<T>(kLn2Tail) - s * (f - rest);
  return n * static_cast<T>(kLn2Head) + (f + small);
}

// A subnormal number has no exponent to read, so it is scaled up first.
template <Base kBase = Base::e, class T>
[[gnu::always_inline]] inline T logarithm(T x) {
  const bool is_tiny = x < std::numeric_limits<T>::min();
  T y = logarithm_of_normal<kBase>(x * (is_tiny ? T{0x1p64} : T{1}), is_tiny ? T{-64} : T{0});
  y = x < kInfinity<T> ? y : x;
  y = x == 0 ? -kInfinity<T> : y;
  return x < 0 ? kNan<T> : y;
}

// Rounding u = 1 + x loses the low digits of x. The lost part is x - (u - 1). The derivative of the
// logarithm is 1 / u, so adding that part divided by u corrects the result.
template <class T>
[[gnu::always_inline]] inline T logarithm_of_one_plus(T x) {
  const T u = 1 + x;
  T y = logarithm_of_normal(u) + (x - (u - 1)) / u;
  y = ((u != 1) & (u < kInfinity<T>)) ? y : x;
  y = u == 0 ? -kInfinity<T> : y;
  return u < 0 ? kNan<T> : y;
}

// a^b = e^(b ln a). The exponential would magnify a float logarithm's rounding error up to 88
// times, so this works in double. A negative base needs an integer exponent, and an odd exponent
// keeps the base's sign. For 0^0 and similar cases it returns NaN, and the caller must fall back.
[[gnu::always_inline]] inline float power(float a, float b) {
  const auto size = static_cast<float>(exponential(b * logarithm(double{std::fabs(a)})));
  const bool is_whole = std::floor(b) == b;
  const bool is_even = std::floor(b / 2) == b / 2;
  const float y = (is_whole & !is_even) ? std::copysign(size, a) : size;
  return ((a < 0) & !is_whole) ? kNan<float> : y;
}

}  // namespace wick::cpu
