// Combining a short array into one value, with vector instructions.
//
// The obvious loop, total += x[i], cannot be vectorised: each sum waits for the one before, and
// the compiler may not reorder them. So keep a few vectors of totals, each lane taking its turn
// at the elements, and combine those at the end. Each total is also far shorter, and rounds less.
#pragma once

#include "packets.hpp"
#include "scalar_math.hpp"

namespace wick::cpu {

// `combine` takes two Ts or two packets of them, and `across` combines a packet's lanes.
// `neutral` is a value that `combine` ignores.
template <class T, class Combine, class Across>
[[gnu::always_inline]] inline T fold(const T* x, int64_t count, T neutral, Combine combine,
                                     Across across) {
  constexpr int64_t kSize = kPacketSize<T>;
  const auto packet = [x](int64_t i) { return simd::ploadu<Packet<T>>(x + i); };
  T result = neutral;
  int64_t i = 0;
  if (count >= kSize) {
    Packet<T> a = simd::pset1<Packet<T>>(neutral);
    Packet<T> b = a;
    for (; i + 4 * kSize <= count; i += 4 * kSize) {
#ifdef EIGEN_VECTORIZE_AVX512
      // An EPYC with AVX-512 keeps up with memory only if it asks well ahead, where an older one
      // does better left alone. Asking past the end is harmless.
      constexpr int64_t kAhead = 8192 / sizeof(T);
      for (int64_t k = 0; k < 4; ++k) __builtin_prefetch(x + i + k * kSize + kAhead);
#endif
      a = combine(a, combine(packet(i), packet(i + kSize)));
      b = combine(b, combine(packet(i + 2 * kSize), packet(i + 3 * kSize)));
    }
    for (; i + kSize <= count; i += kSize) a = combine(a, packet(i));
    result = across(combine(a, b));
  }
  for (; i < count; ++i) result = combine(result, x[i]);
  return result;
}

template <class T>
T sum_of(const T* x, int64_t count) {
  return fold(
      x, count, T{0}, [](auto a, auto b) { return simd::padd(a, b); },
      [](auto lanes) { return simd::predux(lanes); });
}

template <class T>
T product_of(const T* x, int64_t count) {
  return fold(
      x, count, T{1}, [](auto a, auto b) { return simd::pmul(a, b); },
      [](auto lanes) { return simd::predux_mul(lanes); });
}

// The larger of the two, or the smaller, unless one is a NaN. Written with `||`, this would be a
// branch, which the compiler does not vectorise and the processor cannot predict.
template <bool kLargest, class T>
[[gnu::always_inline]] inline T extreme(T a, T b) {
  return ((kLargest ? a > b : a < b) | (a != a)) ? a : b;
}

// The largest or the smallest of at least one element, or a NaN if there is one.
//
// A processor's own maximum may drop a NaN, and making it keep one would treble the wait for each
// result. A sum keeps every NaN, so one runs alongside, and only if that ends as NaN is the slow
// loop needed. Looking at an element twice does no harm, so the last vectors step back to fit.
template <bool kLargest, class T>
T extreme_of(const T* x, int64_t count) {
  if constexpr (scalar::kIsFloat<T>) {
    constexpr int64_t kSize = kPacketSize<T>;
    const auto pick = [](auto a, auto b) { return kLargest ? simd::pmax(a, b) : simd::pmin(a, b); };
    if (count >= 4 * kSize) {
      Packet<T> best = simd::pset1<Packet<T>>(x[0]);
      Packet<T> sum = best;
      for (int64_t i = 0; i < count; i += 4 * kSize) {
        const T* next = x + std::min(i, count - 4 * kSize);
        Packet<T> p[4];
        for (int k = 0; k < 4; ++k) p[k] = simd::ploadu<Packet<T>>(next + k * kSize);
        best = pick(best, pick(pick(p[0], p[1]), pick(p[2], p[3])));
        sum = simd::padd(sum, simd::padd(simd::padd(p[0], p[1]), simd::padd(p[2], p[3])));
      }
      const T total = simd::predux(sum);
      if (total == total) return kLargest ? simd::predux_max(best) : simd::predux_min(best);
    }
  }
  T result = x[0];
  for (int64_t i = 1; i < count; ++i) result = extreme<kLargest>(result, x[i]);
  return result;
}

// If there is a NaN, this may or may not be it.
template <class T>
T largest_of(const T* x, int64_t count) {
  return fold(
      x, count, x[0], [](auto a, auto b) { return simd::pmax(a, b); },
      [](auto lanes) { return simd::predux_max(lanes); });
}

}  // namespace wick::cpu
