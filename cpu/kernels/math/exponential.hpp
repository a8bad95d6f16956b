// e^x, and the functions that are built on it, in a form that vectorises (see series.hpp).
//
// With n the integer nearest to x / ln 2,
//
//   e^x = 2^n e^r,   where r = x - n ln 2 is within ±0.35.
//
// A Taylor series gives e^r, and adding n to the result's exponent bits multiplies it by 2^n.
// Eigen 3.4's exp works the same way, but it overflows too soon, and its double e^-inf is not 0.
#pragma once

#include <numbers>

#include "series.hpp"

namespace wick::cpu {

// Range reduction: x = n ln 2 + r.
template <class T>
struct ExpReduction {
  [[gnu::always_inline]] explicit ExpReduction(T x) {
    const T rounded = x * std::numbers::log2e_v<T> + kRounder<T>;
    n = rounded - kRounder<T>;
    r = x - n * static_cast<T>(kLn2Head) - n * static_cast<T>(kLn2Tail);
    exponent = std::bit_cast<Bits<T>>(rounded) << kFractionBits<T>;
  }

  // y 2^n, if that is a normal number.
  [[gnu::always_inline]] T scale(T y) const {
    return std::bit_cast<T>(std::bit_cast<Bits<T>>(y) + exponent);
  }

  T n;
  T r;
  Bits<T> exponent;
};

// The logarithms of the smallest and the largest normal number.
template <class T>
inline constexpr T kLowestLog = kIsFloat32<T> ? -87.33654 : -708.3964185322641;
template <class T>
inline constexpr T kHighestLog = kIsFloat32<T> ? 88.72283 : 709.782712893384;

// Subnormal results become 0, since many processors are slow with them. NaN propagates.
template <class T>
[[gnu::always_inline]] inline T exponential(T x) {
  const ExpReduction<T> parts(x);
  const T y = parts.scale(series<8, 14>(parts.r, [](int k) { return 1 / factorial(k); }));
  const T overflow = x + kInfinity<T>;
  return x < kLowestLog<T> ? 0 : (x <= kHighestLog<T> ? y : overflow);
}

// Near 0, subtracting 1 from e^x would cancel all the significant digits. So sum the series without
// its first term, p = e^r - 1, and then e^x - 1 = 2^n p + (2^n - 1). The code computes half of that
// and doubles it, because 2^n may overflow where e^x does not.
template <class T>
[[gnu::always_inline]] inline T exponential_minus_one(T x) {
  const ExpReduction<T> parts(x);
  const T r = parts.r;
  const T p = r + r * r * series<7, 13>(r, [](int k) { return 1 / factorial(k + 2); });
  const T half = parts.scale(0.5);
  T y = 2 * (half * p + (half - T{0.5}));
  y = std::fabs(x) < std::numeric_limits<T>::min() * 2 ? x : y;  // halving would lose a bit
  y = x < -40 ? -1 : y;
  const T overflow = x + kInfinity<T>;
  return x <= kHighestLog<T> ? y : overflow;
}

// tanh x = (e^2x - 1) / (e^2x + 1), which rounds to 1 from x = 20 on.
template <class T>
[[gnu::always_inline]] inline T hyperbolic_tangent(T x) {
  const T t = exponential_minus_one(2 * std::fabs(x));
  const T y = t / (t + 2);
  return std::copysign(std::fabs(x) > 20 ? 1 : y, x);
}

// Below 1, use the Taylor series erf x = 2/√π (x - x^3 / 3 + x^5 / (5 · 2!) - ...). Above 1,
// erf x = 1 - e^(-x^2) g(x), where g decays roughly as 1 / x, and is nearly linear in
// t = (x - 3) / (x + 3). kTail is a Chebyshev fit of g (mpmath's `chebyfit`) for 1 <= x <= 6,
// accurate to 1e-17.
[[gnu::always_inline]] inline double error_function(double x) {
  constexpr std::array kTail = {
      0.17900115118138996,    -0.32623356004303716,  0.24560380171233195,   -0.15011593650078744,
      0.07166583719774874,    -0.024392499318273194, 0.004269136347508256,  0.0007077464443901538,
      -0.0005970623517093284, 4.525472635483354e-05, 6.406182073530546e-05, -1.284889451252353e-05,
      -8.008021319412685e-06, 2.023603179641757e-06, 1.2801900862962662e-06};
  const double size = std::fabs(x);
  const double near =
      size * series<0, 18>(x * x, [](int k) {
        return 2 * std::numbers::inv_sqrtpi * alternating(k) / (factorial(k) * (2 * k + 1));
      });
  const double far = 1 - exponential(-x * x) * polynomial((size - 3) / (size + 3), kTail);
  const double y = size < 1 ? near : far;
  return std::copysign(size > 6 ? 1 : y, x);
}

}  // namespace wick::cpu
