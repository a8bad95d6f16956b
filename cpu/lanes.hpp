// Maths on sixteen elements at a time.
//
// Simple operations need no help: the compiler vectorises scalar_math.hpp. For log, tanh and
// their like, the C library takes one number a call, where Eigen's polynomials take a vector.
//
// Eigen would finish an array's last few elements with the C library, and equal inputs could
// then give different results. Here everything goes in whole groups of kLanes, padded if need
// be, so a result never depends on its position.
#pragma once

#include <Eigen/Core>
#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "exponential.hpp"
#include "program.hpp"
#include "scalar_math.hpp"

namespace wick::cpu {

inline constexpr int kLanes = 16;

template <class T>
using Lanes = Eigen::Array<T, kLanes, 1>;

template <class T>
Eigen::Map<const Lanes<T>> lanes_at(const T* x) {
  return Eigen::Map<const Lanes<T>>(x);
}

template <class T>
[[gnu::always_inline]] inline void exp_lanes(T* y, const T* x) {
#pragma omp simd
  for (int i = 0; i < kLanes; ++i) y[i] = exponential(x[i]);
}

// Eigen treats a subnormal number as the smallest normal one. So scale those up first:
// ln x = ln(2^64 x) - 64 ln 2.
template <class T>
[[gnu::always_inline]] inline void log_lanes(T* y, const T* x) {
  constexpr T kSmallest = std::numeric_limits<T>::min();
  Lanes<T> scaled;
#pragma omp simd
  for (int i = 0; i < kLanes; ++i) scaled[i] = x[i] < kSmallest ? x[i] * T{0x1p64} : x[i];
  const Lanes<T> result = scaled.log();
#pragma omp simd
  for (int i = 0; i < kLanes; ++i) {
    y[i] = result[i] - (x[i] < kSmallest ? 64 * std::numbers::ln2_v<T> : 0);
  }
}

// Eigen's approximation overshoots 1 by a few bits, and sqrt(1 - erf(x)) would then be NaN.
[[gnu::always_inline]] inline void erf_lanes(float* y, const float* x) {
  const Lanes<float> result = lanes_at(x).erf();
#pragma omp simd
  for (int i = 0; i < kLanes; ++i) y[i] = result[i] > 1 ? 1 : result[i] < -1 ? -1 : result[i];
}

template <ScalarOp kOp, class T, class... Args>
T apply_scalar(Args... args) {
#define WICK_ROW(name, arity, domain) \
  if constexpr (kOp == ScalarOp::name) return scalar::name(args...);
  WICK_SCALAR_OPS(WICK_ROW)
#undef WICK_ROW
}

// y = op(a, b, c), using as many arguments as the op takes. y may be one of them.
template <ScalarOp kOp, class T>
[[gnu::always_inline]] inline void apply_lanes(T* y, const T* a, const T* b, const T* c) {
  constexpr bool kIsFloat32 = std::is_same_v<T, float>;
  using Result = Eigen::Map<Lanes<T>>;
  if constexpr (kOp == ScalarOp::exp && scalar::kIsFloat<T>) {
    exp_lanes(y, a);
  } else if constexpr (kOp == ScalarOp::log) {
    log_lanes(y, a);
  } else if constexpr (kOp == ScalarOp::tanh && kIsFloat32) {
    Result{y} = lanes_at(a).tanh();
  } else if constexpr (kOp == ScalarOp::sin && kIsFloat32) {
    Result{y} = lanes_at(a).sin();
  } else if constexpr (kOp == ScalarOp::cos && kIsFloat32) {
    Result{y} = lanes_at(a).cos();
  } else if constexpr (kOp == ScalarOp::erf && kIsFloat32) {
    erf_lanes(y, a);
  } else {
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) {
      if constexpr (info(kOp).arity == 1) y[i] = apply_scalar<kOp, T>(a[i]);
      if constexpr (info(kOp).arity == 2) y[i] = apply_scalar<kOp, T>(a[i], b[i]);
      if constexpr (info(kOp).arity == 3) y[i] = apply_scalar<kOp, T>(a[i], b[i], c[i]);
    }
  }
}

}  // namespace wick::cpu
