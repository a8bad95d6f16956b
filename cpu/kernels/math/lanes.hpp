// Maths on one vector of elements at a time.
//
// Simple operations need no help: the compiler vectorises scalar_math.hpp. For log, sin and their
// like, the C library takes one number a call, so those have formulas of their own (series.hpp).
// The float32 tanh and erf are Eigen's.
//
// Eigen would finish an array's last few elements with the C library, and equal inputs could
// then give different results. Here everything goes in whole vectors, padded if need
// be, so a result never depends on its position.
#pragma once

#include <Eigen/Core>
#include <unsupported/Eigen/SpecialFunctions>

#include "exponential.hpp"
#include "logarithm.hpp"
#include "loops/packets.hpp"
#include "program.hpp"
#include "scalar_math.hpp"
#include "sine.hpp"

namespace wick::cpu {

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
[[gnu::always_inline]] inline int64_t divide_down(int64_t a, int64_t b) {
  constexpr int64_t kLimit = 1 << 30;
  const bool suits = (a > -kLimit) & (a < kLimit) & (b > -kLimit) & (b < kLimit) & (b != 0);
  // Few processors convert whole vectors of int64, so this goes by way of kRounder (series.hpp).
  constexpr auto kBits = std::bit_cast<uint64_t>(kRounder<double>);
  const double top = std::bit_cast<double>(kBits + a) - kRounder<double>;
  const double bottom = std::bit_cast<double>(kBits + b) - kRounder<double>;
  const double quotient = std::floor(top / bottom);
  const double y = kOp == ScalarOp::floor_divide ? quotient : top - quotient * bottom;
  const uint64_t whole = std::bit_cast<uint64_t>(y + kRounder<double>) - kBits;
  return suits ? static_cast<int64_t>(whole) : INT64_MIN;
}

// The low bits of these ops' results depend on only the low bits of their arguments.
constexpr bool wraps(ScalarOp op) {
  using enum ScalarOp;
  return op == add || op == sub || op == mul || op == neg;
}

// op(a, b, c) by its definition, using as many arguments as the op takes.
template <ScalarOp kOp, class T>
[[gnu::always_inline]] inline T by_definition(T a, T b, T c) {
  const auto call = [](auto... args) {
#define WICK_ROW(name, arity, domain) \
  if constexpr (kOp == ScalarOp::name) return scalar::name(args...);
    WICK_SCALAR_OPS(WICK_ROW)
#undef WICK_ROW
  };
  if constexpr (info(kOp).arity == 1) return call(a);
  if constexpr (info(kOp).arity == 2) return call(a, b);
  if constexpr (info(kOp).arity == 3) return call(a, b, c);
}

// The same, by a formula that vectorises. Some of these give up on rare arguments, such as the sine
// of 1e30, and then return NaN or the lowest integer.
template <ScalarOp kOp, class T>
[[gnu::always_inline]] inline T by_formula(T a, T b, T c) {
  using enum ScalarOp;
  if constexpr (kOp == exp && scalar::kIsFloat<T>) return exponential(a);
  if constexpr (kOp == expm1) return exponential_minus_one(a);
  if constexpr (kOp == log) return logarithm(a);
  if constexpr (kOp == log2) return logarithm<Base::two>(a);
  if constexpr (kOp == log10) return logarithm<Base::ten>(a);
  if constexpr (kOp == log1p) return logarithm_of_one_plus(a);
  if constexpr (kOp == tanh) return hyperbolic_tangent(a);
  if constexpr (kOp == erf) return error_function(a);
  if constexpr (kOp == sin || kOp == cos) return sine(a, kOp == cos ? 1 : 0);
  if constexpr (kOp == tan) return sine(a, 0) / sine(a, 1);
  if constexpr (kOp == atan2) return angle(a, b);
  if constexpr (kOp == pow && kIsFloat32<T>) return power(a, b);
  if constexpr ((kOp == floor_divide || kOp == remainder) && !std::is_same_v<T, double>) {
    return divide_down<kOp>(a, b);
  }
  // Signed overflow is undefined, so an int32 wraps by way of unsigned arithmetic.
  using Value = std::conditional_t<std::is_same_v<T, std::int32_t> && wraps(kOp), unsigned, T>;
  return by_definition<kOp, Value>(a, b, c);
}

template <ScalarOp kOp, class T>
constexpr bool may_give_up() {
  using enum ScalarOp;
  if (kOp == floor_divide || kOp == remainder) return !std::is_same_v<T, double>;
  return kOp == sin || kOp == cos || kOp == tan || kOp == atan2 || (kOp == pow && kIsFloat32<T>);
}

template <class T>
bool has_given_up(T y) {
  return scalar::kIsFloat<T> ? y != y : y == std::numeric_limits<T>::lowest();
}

// op(a, b, c) in each lane.
template <ScalarOp kOp, class T>
[[gnu::always_inline]] inline Vector apply(Vector a, Vector b, Vector c) {
  T x[3][kLanesOf<T>];
  T y[kLanesOf<T>];
  store_vector(x[0], a);
  store_vector(x[1], b);
  store_vector(x[2], c);
  using Array = Eigen::Array<typename ForEigen<T>::type, kLanesOf<T>, 1>;
  const auto array = [](T* lanes) { return Array::Map(reinterpret_cast<Array::Scalar*>(lanes)); };
  if constexpr (kOp == ScalarOp::tanh && kIsFloat32<T>) {
    array(y) = array(x[0]).tanh();
  } else if constexpr (kOp == ScalarOp::erf && kIsFloat32<T>) {
    // Eigen's approximation overshoots 1 by a few bits, and sqrt(1 - erf(x)) would then be NaN.
    array(y) = array(x[0]).erf();
    const Vector result = load_vector(y);
    return result > 1 ? 1 : result < -1 ? -1 : result;
  } else if constexpr (kOp == ScalarOp::conj && scalar::kIsComplex<T>) {
    array(y) = array(x[0]).conjugate();
  } else {
#pragma omp simd
    for (int i = 0; i < kLanesOf<T>; ++i) y[i] = by_formula<kOp>(x[0][i], x[1][i], x[2][i]);
  }

  if constexpr (may_give_up<kOp, T>()) {
    Bits<T> misses = 0;
#pragma omp simd reduction(| : misses)
    for (int i = 0; i < kLanesOf<T>; ++i) misses |= has_given_up(y[i]) ? 1 : 0;
    for (int i = 0; misses != 0 && i < kLanesOf<T>; ++i) {
      if (has_given_up(y[i])) y[i] = by_definition<kOp>(x[0][i], x[1][i], x[2][i]);
    }
  }
  return load_vector(y);
}

}  // namespace wick::cpu
