// The maths of one element, written once for the CPU and the GPU.
//
// Arithmetic happens in one of five compute types: Int, float, double and the two Complex.
// Narrower dtypes are widened on load and narrowed on store, and a bool is 1 or 0. That is why
// twelve dtypes need no more than five versions of any kernel.
//
// This file includes nothing on the GPU, because NVRTC compiles it there at run time.
#pragma once

#ifdef __CUDACC__
#define WICK_HOST_DEVICE __host__ __device__ inline
#else
#define WICK_HOST_DEVICE inline
#endif

#ifndef __CUDACC_RTC__
#include <math.h>  // NOLINT(modernize-deprecated-headers): CUDA's overloads are global too
#endif

namespace wick::scalar {

#ifdef __CUDACC_RTC__
using Int = long long;
#else
using Int = __INT64_TYPE__;
#endif
using Unsigned = unsigned long long;

template <class T>
struct Complex {
  T re;
  T im;

  friend WICK_HOST_DEVICE Complex operator+(Complex a, Complex b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend WICK_HOST_DEVICE Complex operator-(Complex a, Complex b) {
    return {a.re - b.re, a.im - b.im};
  }
  friend WICK_HOST_DEVICE Complex operator-(Complex a) { return {-a.re, -a.im}; }
  friend WICK_HOST_DEVICE Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  // a conj(b) / |b|^2, with b scaled down first so that |b|^2 cannot overflow (Smith, 1962).
  friend WICK_HOST_DEVICE Complex operator/(Complex a, Complex b) {
    if (b.re == 0 && b.im == 0) return {a.re / ::fabs(b.re), a.im / ::fabs(b.re)};
    if (::fabs(b.re) >= ::fabs(b.im)) {
      const T ratio = b.im / b.re;
      const T scale = b.re + b.im * ratio;
      return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
    }
    const T ratio = b.re / b.im;
    const T scale = b.im + b.re * ratio;
    return {(a.re * ratio + a.im) / scale, (a.im * ratio - a.re) / scale};
  }
  friend WICK_HOST_DEVICE bool operator==(Complex a, Complex b) {
    return a.re == b.re && a.im == b.im;
  }
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<Complex<T>> = true;
template <class T>
inline constexpr bool kIsFloat = false;
template <>
inline constexpr bool kIsFloat<float> = true;
template <>
inline constexpr bool kIsFloat<double> = true;
template <class T>
inline constexpr bool kIsBool = false;
template <>
inline constexpr bool kIsBool<bool> = true;

// Converts between any two number types. Complex loses its imaginary part, and floats their
// fraction. C++ leaves the conversion of NaN and huge floats to integers undefined; here they
// become the lowest Int.
template <class To, class From>
WICK_HOST_DEVICE To convert(From x) {
  if constexpr (kIsComplex<To>) {
    using Part = decltype(To::re);
    if constexpr (kIsComplex<From>) {
      return {static_cast<Part>(x.re), static_cast<Part>(x.im)};
    } else {
      return {static_cast<Part>(x), 0};
    }
  } else if constexpr (kIsBool<To>) {
    return !(x == From{});
  } else if constexpr (kIsComplex<From>) {
    return convert<To>(x.re);
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    constexpr From kLimit = 9223372036854775808.0;  // 2^63
    return static_cast<To>(static_cast<Int>(x > -kLimit && x < kLimit ? x : -kLimit));
  } else {
    return static_cast<To>(x);
  }
}

// ---- Any compute type ----

// clang-format off
template <class T> WICK_HOST_DEVICE T add(T a, T b) { return a + b; }
template <class T> WICK_HOST_DEVICE T sub(T a, T b) { return a - b; }
template <class T> WICK_HOST_DEVICE T mul(T a, T b) { return a * b; }
template <class T> WICK_HOST_DEVICE T div(T a, T b) { return a / b; }
template <class T> WICK_HOST_DEVICE T neg(T x) { return -x; }
template <class T> WICK_HOST_DEVICE T conj(T x) { return x; }
template <class T> WICK_HOST_DEVICE T eq(T a, T b) { return a == b ? convert<T>(1) : T{}; }
template <class T> WICK_HOST_DEVICE T ne(T a, T b) { return a == b ? T{} : convert<T>(1); }
template <class T> WICK_HOST_DEVICE T where(T c, T a, T b) { return c == T{} ? b : a; }

// Signed overflow is undefined in C++, so integers wrap by way of unsigned arithmetic.
WICK_HOST_DEVICE Int add(Int a, Int b) { return static_cast<Int>(Unsigned(a) + Unsigned(b)); }
WICK_HOST_DEVICE Int sub(Int a, Int b) { return static_cast<Int>(Unsigned(a) - Unsigned(b)); }
WICK_HOST_DEVICE Int mul(Int a, Int b) { return static_cast<Int>(Unsigned(a) * Unsigned(b)); }
WICK_HOST_DEVICE Int neg(Int x) { return sub(Int{0}, x); }

// w * x, except that a weight of 0 gives 0 even if x is infinite or NaN.
template <class T> WICK_HOST_DEVICE T weigh(T w, T x) { return mul(w, w == T{} ? T{} : x); }

// ---- Real types. `a != a` is the test for NaN, which maximum and minimum propagate. ----

template <class T> WICK_HOST_DEVICE T lt(T a, T b) { return a < b ? T{1} : T{0}; }
template <class T> WICK_HOST_DEVICE T le(T a, T b) { return a <= b ? T{1} : T{0}; }
template <class T> WICK_HOST_DEVICE T maximum(T a, T b) { return a != a ? a : (a > b ? a : b); }
template <class T> WICK_HOST_DEVICE T minimum(T a, T b) { return a != a ? a : (a < b ? a : b); }
template <class T> WICK_HOST_DEVICE T sign(T x) { return x > 0 ? T{1} : (x < 0 ? T{-1} : x); }
template <class T> WICK_HOST_DEVICE T abs(T x) { return ::fabs(x); }
WICK_HOST_DEVICE Int abs(Int x) { return x < 0 ? neg(x) : x; }

// ---- Integers ----

template <class T> WICK_HOST_DEVICE T bitwise_and(T a, T b) { return a & b; }
template <class T> WICK_HOST_DEVICE T bitwise_or(T a, T b) { return a | b; }
template <class T> WICK_HOST_DEVICE T bitwise_xor(T a, T b) { return a ^ b; }

// ---- Floating types ----

template <class T> WICK_HOST_DEVICE T floor(T x) { return ::floor(x); }
template <class T> WICK_HOST_DEVICE T ceil(T x) { return ::ceil(x); }
template <class T> WICK_HOST_DEVICE T round(T x) { return ::rint(x); }
template <class T> WICK_HOST_DEVICE T sqrt(T x) { return ::sqrt(x); }
template <class T> WICK_HOST_DEVICE T exp(T x) { return ::exp(x); }
template <class T> WICK_HOST_DEVICE T expm1(T x) { return ::expm1(x); }
template <class T> WICK_HOST_DEVICE T log(T x) { return ::log(x); }
template <class T> WICK_HOST_DEVICE T log1p(T x) { return ::log1p(x); }
template <class T> WICK_HOST_DEVICE T log2(T x) { return ::log2(x); }
template <class T> WICK_HOST_DEVICE T log10(T x) { return ::log10(x); }
template <class T> WICK_HOST_DEVICE T sin(T x) { return ::sin(x); }
template <class T> WICK_HOST_DEVICE T cos(T x) { return ::cos(x); }
template <class T> WICK_HOST_DEVICE T tan(T x) { return ::tan(x); }
template <class T> WICK_HOST_DEVICE T atan2(T y, T x) { return ::atan2(y, x); }
template <class T> WICK_HOST_DEVICE T tanh(T x) { return ::tanh(x); }
template <class T> WICK_HOST_DEVICE T erf(T x) { return ::erf(x); }
template <class T> WICK_HOST_DEVICE T pow(T a, T b) { return ::pow(a, b); }
// clang-format on

// ---- Division that rounds down, so that a == floor_divide(a, b) * b + remainder(a, b) ----

template <class T>
WICK_HOST_DEVICE T remainder(T a, T b) {
  const T r = ::fmod(a, b);  // has the sign of a
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

// floor(a / b) would round twice: 1 / 0.1 gives exactly 10, though 0.1 is a little over a tenth.
template <class T>
WICK_HOST_DEVICE T floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T r = ::fmod(a, b);
  const T truncated = ::rint((a - r) / b);
  return r != 0 && (r < 0) != (b < 0) ? truncated - 1 : truncated;
}

// The processor traps on a divisor of 0, and on the lowest integer divided by -1. The op reports
// division by 0 before it gets here, and the other case wraps around.
WICK_HOST_DEVICE Int remainder(Int a, Int b) {
  if (b == 0 || b == -1) return 0;
  const Int r = a % b;
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

WICK_HOST_DEVICE Int floor_divide(Int a, Int b) {
  if (b == 0 || b == -1) return mul(a, b);
  return a % b != 0 && (a < 0) != (b < 0) ? a / b - 1 : a / b;
}

// Exponentiation by squaring. A negative exponent gives 1 / base^n, which truncates to 0 unless the
// base is ±1.
WICK_HOST_DEVICE Int pow(Int base, Int exponent) {
  if (exponent < 0) {
    if (base != 1 && base != -1) return 0;
    return exponent % 2 == 0 ? 1 : base;
  }
  Int result = 1;
  for (; exponent > 0; exponent /= 2, base = mul(base, base)) {
    if (exponent % 2 == 1) result = mul(result, base);
  }
  return result;
}

// ---- Complex types ----

template <class T>
WICK_HOST_DEVICE Complex<T> conj(Complex<T> z) {
  return {z.re, -z.im};
}

template <class T>
WICK_HOST_DEVICE Complex<T> abs(Complex<T> z) {
  return {::hypot(z.re, z.im), 0};
}

template <class T>
WICK_HOST_DEVICE Complex<T> exp(Complex<T> z) {
  const T length = ::exp(z.re);
  return {length * ::cos(z.im), weigh(::sin(z.im), length)};
}

// a^b = e^(b ln a), where ln a = ln|a| + i arg a.
template <class T>
WICK_HOST_DEVICE Complex<T> pow(Complex<T> a, Complex<T> b) {
  if (b == Complex<T>{}) return {1, 0};
  if (a == Complex<T>{} && b.re > 0) return a;
  return exp(b * Complex<T>{::log(abs(a).re), ::atan2(a.im, a.re)});
}

// ---- Order, for sort and argmax: NaN comes after every number ----

template <class T>
WICK_HOST_DEVICE bool sorts_before(T a, T b) {
  return a < b || (a == a && b != b);
}

// Whether `candidate` replaces an earlier `best` in argmax or argmin. The first NaN always wins.
template <class T>
WICK_HOST_DEVICE bool displaces(T candidate, T best, bool largest) {
  if (best != best) return false;
  return candidate != candidate || (largest ? candidate > best : candidate < best);
}

}  // namespace wick::scalar
