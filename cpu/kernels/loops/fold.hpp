// Reducing a short array to one value, with vector instructions.
//
// The obvious loop, sum += x[i], cannot be vectorised. Each addition depends on the one before, and
// the compiler may not reorder floating-point additions. So keep a few vectors of accumulators, in
// which each lane reduces its own subset of the elements, and combine the lanes at the end. Each
// accumulator also sums far fewer terms, so the rounding error is smaller.
#pragma once

#include "packets.hpp"
#include "scalar_math.hpp"

namespace wick::cpu {

// `combine` takes two Ts or two packets of them, and `across` reduces the lanes of one packet.
// `neutral` is the identity of `combine`, such as 0 for a sum.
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
      // An EPYC with AVX-512 reaches full memory bandwidth only with software prefetching, whereas
      // an older one is faster without it. Prefetching past the end of an array is harmless.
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

// The larger of the two, or the smaller. A NaN propagates. With `||` in place of `|` this would be
// a branch, which the compiler does not vectorise and the processor cannot predict.
template <bool kLargest, class T>
[[gnu::always_inline]] inline T extreme(T a, T b) {
  return ((kLargest ? a > b : a < b) | (a != a)) ? a : b;
}

// The largest or the smallest of at least one element, or a NaN if there is one.
//
// The processor's max instruction may drop a NaN, and making it propagate NaN would triple the
// latency of each step. A sum does propagate NaN, so one is computed alongside, and the slow loop
// runs only if that sum is NaN. Reading an element twice cannot change a maximum, so the last
// vectors overlap the previous ones, and there is no scalar tail.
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
      const T all_lanes = simd::predux(sum);
      if (all_lanes == all_lanes) return kLargest ? simd::predux_max(best) : simd::predux_min(best);
    }
  }
  T result = x[0];
  for (int64_t i = 1; i < count; ++i) result = extreme<kLargest>(result, x[i]);
  return result;
}

// A faster maximum, which may or may not propagate a NaN.
template <class T>
T largest_of(const T* x, int64_t count) {
  return fold(
      x, count, x[0], [](auto a, auto b) { return simd::pmax(a, b); },
      [](auto lanes) { return simd::predux_max(lanes); });
}

}  // namespace wick::cpu
