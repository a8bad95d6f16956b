// Maths on a group of elements at a time.
//
// Simple operations need no help: the compiler vectorises scalar_math.hpp. For log, sin and their
// like, the C library takes one number a call, so those have formulas of their own (series.hpp).
// The float32 tanh and erf are Eigen's.
//
// Eigen would finish an array's last few elements with the C library, and equal inputs could
// then give different results. Here everything goes in whole groups of lanes, padded if need
// be, so a result never depends on its position.
#pragma once

#include <Eigen/Core>
#include <unsupported/Eigen/SpecialFunctions>

#include "exponential.hpp"
#include "logarithm.hpp"
#include "program.hpp"
#include "scalar_math.hpp"
#include "sine.hpp"

namespace wick::cpu {

inline constexpr int kLanes = 16;

// Sixteen bytes would fill only part of a register.
template <class T>
inline constexpr int kLanesOf = sizeof(T) == 1 ? 64 : kLanes;

template <class T>
using Lanes = Eigen::Array<T, kLanes, 1>;

template <class T>
Eigen::Map<const Lanes<T>> lanes_at(const T* x) {
  return Eigen::Map<const Lanes<T>>(x);
}

// y[i] = element(i)
template <class T, class Element>
[[gnu::always_inline]] inline void fill_lanes(T* y, Element element) {
#pragma omp simd
  for (int i = 0; i < kLanesOf<T>; ++i) y[i] = element(i);
}

// The same for a formula that gives up on rare arguments, such as the sine of 1e30, by giving NaN.
// Those lanes alone are worked out again, one at a time, by `exact`.
template <class T, class Quick, class Exact>
[[gnu::always_inline]] inline void fill_lanes(T* y, Quick quick, Exact exact) {
  decltype(quick(0)) result[kLanes];
  Bits<std::remove_extent_t<decltype(result)>> unsettled = 0;
  fill_lanes(result, quick);
#pragma omp simd reduction(| : unsettled)
  for (int i = 0; i < kLanes; ++i) unsettled |= result[i] != result[i] ? 1 : 0;
  // An integer result is known to fit in 32 bits, and only that conversion has a vector form.
  using Narrow = std::conditional_t<std::is_integral_v<T>, std::int32_t, T>;
  if (unsettled == 0) return fill_lanes(y, [&](int i) { return static_cast<Narrow>(result[i]); });
  for (int i = 0; i < kLanes; ++i) {
    y[i] = result[i] != result[i] ? exact(i) : static_cast<Narrow>(result[i]);
  }
}

template <class T>
[[gnu::always_inline]] inline void exp_lanes(T* y, const T* x) {
  fill_lanes(y, [x](int i) { return exponential(x[i]); });
}

// Eigen's approximation overshoots 1 by a few bits, and sqrt(1 - erf(x)) would then be NaN.
[[gnu::always_inline]] inline void erf_lanes(float* y, const float* x) {
  const Lanes<float> result = lanes_at(x).erf();
#pragma omp simd
  for (int i = 0; i < kLanes; ++i) y[i] = result[i] > 1 ? 1 : result[i] < -1 ? -1 : result[i];
}

// Division that rounds down. fmod and integer division have no vector form, but the division of
// doubles has, and a double has digits to spare: unless the operands or their quotient are large,
// its rounding cannot reach the next integer, and a - floor(a / b) b is exact. NaN gives up.
template <ScalarOp kOp>
[[gnu::always_inline]] inline float divide_down(float a, float b) {
  const double quotient = std::floor(static_cast<double>(a) / b);
  const auto rest = static_cast<float>(a - quotient * b);
  const auto whole = static_cast<float>(quotient);
  const float y = kOp == ScalarOp::floor_divide ? whole : rest == 0 ? std::copysign(rest, a) : rest;
  const bool is_small = std::fabs(whole) < 0x1p22F;
  const bool is_finite = std::fabs(b) < kInfinity<float>;
  return (is_small & is_finite) ? y : kNan<float>;
}

template <ScalarOp kOp>
[[gnu::always_inline]] inline double divide_down(std::int64_t a, std::int64_t b) {
  const double top = static_cast<std::int32_t>(a);
  const double bottom = static_cast<std::int32_t>(b);
  const double quotient = std::floor(top / bottom);
  const double y = kOp == ScalarOp::floor_divide ? quotient : top - quotient * bottom;
  constexpr std::int64_t kLimit = 1 << 30;
  const bool are_small = (a > -kLimit) & (a < kLimit) & (b > -kLimit) & (b < kLimit);
  return (are_small & (b != 0)) ? y : kNan<double>;
}

template <ScalarOp kOp, class T, class... Args>
T apply_scalar(Args... args) {
#define WICK_ROW(name, arity, domain) \
  if constexpr (kOp == ScalarOp::name) return scalar::name(args...);
  WICK_SCALAR_OPS(WICK_ROW)
#undef WICK_ROW
}

// The low bits of these ops' results depend on only the low bits of their arguments.
constexpr bool wraps(ScalarOp op) {
  using enum ScalarOp;
  return op == add || op == sub || op == mul || op == neg;
}

// y = op(a, b, c), using as many arguments as the op takes. y may be one of them.
template <ScalarOp kOp, class T>
[[gnu::always_inline]] inline void apply_lanes(T* y, const T* a, const T* b, const T* c) {
  using enum ScalarOp;
  // Signed overflow is undefined, so an int32 wraps by way of unsigned arithmetic.
  using Value = std::conditional_t<std::is_same_v<T, std::int32_t> && wraps(kOp), unsigned, T>;
  const auto plain = [=](int i) -> T {
    if constexpr (info(kOp).arity == 1) return apply_scalar<kOp, T, Value>(a[i]);
    if constexpr (info(kOp).arity == 2) return apply_scalar<kOp, T, Value, Value>(a[i], b[i]);
    if constexpr (info(kOp).arity == 3) return apply_scalar<kOp, T>(a[i], b[i], c[i]);
  };
  if constexpr (kOp == exp && scalar::kIsFloat<T>) {
    exp_lanes(y, a);
  } else if constexpr (kOp == expm1) {
    fill_lanes(y, [a](int i) { return exponential_minus_one(a[i]); });
  } else if constexpr (kOp == log) {
    fill_lanes(y, [a](int i) { return logarithm(a[i]); });
  } else if constexpr (kOp == log2 || kOp == log10) {
    fill_lanes(y, [a](int i) { return logarithm < kOp == log2 ? Base::two : Base::ten > (a[i]); });
  } else if constexpr (kOp == log1p) {
    fill_lanes(y, [a](int i) { return logarithm_of_one_plus(a[i]); });
  } else if constexpr (kOp == tanh && kIsFloat32<T>) {
    Eigen::Map<Lanes<T>>{y} = lanes_at(a).tanh();
  } else if constexpr (kOp == tanh) {
    fill_lanes(y, [a](int i) { return hyperbolic_tangent(a[i]); });
  } else if constexpr (kOp == erf && kIsFloat32<T>) {
    erf_lanes(y, a);
  } else if constexpr (kOp == erf) {
    fill_lanes(y, [a](int i) { return error_function(a[i]); });
  } else if constexpr (kOp == sin || kOp == cos) {
    fill_lanes(y, [a](int i) { return sine(a[i], kOp == cos ? 1 : 0); }, plain);
  } else if constexpr (kOp == tan) {
    fill_lanes(y, [a](int i) { return sine(a[i], 0) / sine(a[i], 1); }, plain);
  } else if constexpr (kOp == atan2) {
    fill_lanes(y, [a, b](int i) { return angle(a[i], b[i]); }, plain);
  } else if constexpr (kOp == pow && kIsFloat32<T>) {
    fill_lanes(y, [a, b](int i) { return power(a[i], b[i]); }, plain);
  } else if constexpr ((kOp == floor_divide || kOp == remainder) && !std::is_same_v<T, double>) {
    fill_lanes(y, [a, b](int i) { return divide_down<kOp>(a[i], b[i]); }, plain);
  } else {
    fill_lanes(y, plain);
  }
}

}  // namespace wick::cpu
