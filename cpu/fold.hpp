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

// If there is a NaN, this may or may not be it.
template <class T>
T largest_of(const T* x, int64_t count) {
  return fold(
      x, count, x[0], [](auto a, auto b) { return simd::pmax(a, b); },
      [](auto lanes) { return simd::predux_max(lanes); });
}

}  // namespace wick::cpu
