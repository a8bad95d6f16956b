// sin x and cos x, and atan2, in a form that vectorises (see series.hpp).
//
// With n the integer nearest to x / (π/2), x = n π/2 + r, where r is within ±0.79. Each quarter
// turn makes the cosine the sine, and the sine minus the cosine:
//
//   n mod 4    0        1        2         3
//   sin x      sin r    cos r    -sin r    -cos r
//
// The catch is r. Near a multiple of π/2 nearly all the digits of x cancel, so π/2 is needed to far
// more digits than x has. Here it has enough for |x| up to 100,000.
#pragma once

#include <numbers>

#include "series.hpp"

namespace wick::cpu {

// sin(x + quarter_turns π/2), so 1 gives the cosine. For |x| over 100,000 it returns NaN,
// and the caller must fall back on the C library.
template <class T>
[[gnu::always_inline]] inline T sine(T x, Bits<T> quarter_turns) {
  // π/2 in three parts. The first two have 33 bits each, so their products with n are exact.
  constexpr double kFirst = 1.57079632673412561417;
  constexpr double kSecond = 6.07710050630396597660e-11;
  constexpr double kThird = 2.02226624879595063154e-21;
  const T rounded = x * (2 * std::numbers::inv_pi_v<T>)+kRounder<T>;
  const double n = rounded - kRounder<T>;
  const double rough = x - n * kFirst;
  const auto r = static_cast<T>(rough - n * kSecond);

  const T z = r * r;
  T sin_rest =
      r * z * series<4, 8>(z, [](int k) { return -alternating(k) / factorial(2 * k + 3); });
  T cos_rest = z * series<5, 8>(z, [](int k) { return -alternating(k) / factorial(2 * k + 2); });
  if constexpr (!kIsFloat32<T>) {  // correct by r's rounding error times each derivative
    const double left_out = (rough - r) - n * kSecond - n * kThird;
    sin_rest += left_out * (1 + cos_rest);
    cos_rest -= left_out * (r + sin_rest);
  }
  const T sin_r = x == 0 ? x : r + sin_rest;  // sin -0 is -0
  const T cos_r = 1 + cos_rest;

  const Bits<T> turns = std::bit_cast<Bits<T>>(rounded) + quarter_turns;
  const T size = (turns & 1) == 0 ? sin_r : cos_r;
  const T y = (turns & 2) == 0 ? size : -size;
  return std::fabs(x) <= T{1e5} ? y : kNan<T>;
}

// atan2(y, x), the angle of the point (x, y). Reflecting the point in the axes and the diagonal
// brings the angle between 0 and π/4, where its tangent is t = low / high. Above π/8, rotating back
// by π/4 changes the tangent to (t - 1) / (t + 1). Then |t| < 0.42, and the series
// atan t = t - t^3 / 3 + t^5 / 5 - ... converges quickly. For (0, 0) and for huge coordinates it
// returns NaN, and the caller must fall back on the C library.
template <class T>
[[gnu::always_inline]] inline T angle(T y, T x) {
  constexpr T kPi = std::numbers::pi_v<T>;
  const bool is_steep = std::fabs(y) > std::fabs(x);
  const T low = is_steep ? std::fabs(x) : std::fabs(y);
  const T high = is_steep ? std::fabs(y) : std::fabs(x);
  const bool is_turned = low > (std::numbers::sqrt2_v<T> - 1) * high;
  const T t = (is_turned ? low - high : low) / (is_turned ? low + high : high);
  T a = t + t * t * t * series<8, 19>(t * t, [](int k) { return -alternating(k) / (2 * k + 3); });
  a = is_turned ? kPi / 4 + a : a;
  a = is_steep ? kPi / 2 - a : a;
  a = x < 0 ? kPi - a : a;
  return high < std::numeric_limits<T>::max() / 2 ? std::copysign(a, y) : kNan<T>;
}

}  // namespace wick::cpu
