// Scalar ops applied to one SIMD vector at a time. Each element of a vector is called a *lane*.
//
// Simple ops need no help, since the compiler vectorises scalar_math.hpp. But the C library's log,
// sin and so on take one number per call, so those ops have branch-free approximations here
// (series.hpp). The float32 tanh and erf are Eigen's.
//
// Eigen would finish the last few elements of an array with the C library, so equal inputs could
// give different results. Here every element goes through the vector code, in a padded vector if
// need be, and a result never depends on the element's position.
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

// Floor division, or its remainder. fmod and integer division have no vector instructions, but
// double division does, and a double has precision to spare. Unless the operands or their quotient
// are large, rounding cannot carry a / b to the next integer, and a - floor(a / b) b is exact. For
// large cases this returns NaN, or the lowest integer, to ask for the scalar fallback.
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
  // Few processors can convert vectors of int64 to double, so use the kRounder trick (series.hpp).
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

// The same, by a formula that vectorises. Some formulas do not cover rare arguments, such as the
// sine of 1e30. They then return NaN or the lowest integer, and `apply` recomputes that lane with
// the scalar definition.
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
constexpr bool may_fall_back() {
  using enum ScalarOp;
  if (kOp == floor_divide || kOp == remainder) return !std::is_same_v<T, double>;
  return kOp == sin || kOp == cos || kOp == tan || kOp == atan2 || (kOp == pow && kIsFloat32<T>);
}

template <class T>
bool needs_fallback(T y) {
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

  if constexpr (may_fall_back<kOp, T>()) {
    Bits<T> misses = 0;
#pragma omp simd reduction(| : misses)
    for (int i = 0; i < kLanesOf<T>; ++i) misses |= needs_fallback(y[i]) ? 1 : 0;
    for (int i = 0; misses != 0 && i < kLanesOf<T>; ++i) {
      if (needs_fallback(y[i])) y[i] = by_definition<kOp>(x[0][i], x[1][i], x[2][i]);
    }
  }
  return load_vector(y);
}

}  // namespace wick::cpu
