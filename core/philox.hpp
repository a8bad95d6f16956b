// Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): a counter-based random number generator.
//
// An ordinary generator steps through a sequence, so draw n needs all the draws before it. Philox
// instead scrambles the counter n itself, with the seed as the key. Any thread of any device can
// then compute any draw independently, and they all get the same value.
//
// One block is 128 bits. It gives kLanes values: four floats, or two doubles or integers. Element i
// of a tensor is value  i % kLanes  of block  offset + i / kLanes.
#pragma once

#include "scalar_math.hpp"

namespace wick::philox {

using scalar::Int;
using scalar::Unsigned;

struct Block {
  unsigned words[4];

  WICK_HOST_DEVICE Unsigned wide(int index) const {
    return Unsigned{words[2 * index + 1]} << 32 | words[2 * index];
  }
};

template <class T>
inline constexpr int kLanes = 16 / sizeof(T);

WICK_HOST_DEVICE Block block(Unsigned seed, Unsigned counter) {
  Block x = {{static_cast<unsigned>(counter), static_cast<unsigned>(counter >> 32), 0, 0}};
  auto key_low = static_cast<unsigned>(seed);
  auto key_high = static_cast<unsigned>(seed >> 32);
  for (int round = 0; round < 10; ++round) {
    // The high half of a product depends on every bit of its factor: that is the mixing.
    const Unsigned a = 0xD2511F53ULL * x.words[0];
    const Unsigned b = 0xCD9E8D57ULL * x.words[2];
    x = {{static_cast<unsigned>(b >> 32) ^ x.words[1] ^ key_low, static_cast<unsigned>(b),
          static_cast<unsigned>(a >> 32) ^ x.words[3] ^ key_high, static_cast<unsigned>(a)}};
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  return x;
}

// In [0, 1). It takes only as many bits as T's mantissa holds, so it never rounds up to 1.
template <class T>
WICK_HOST_DEVICE T uniform(const Block& x, int index) {
  if constexpr (sizeof(T) == 4) {
    return static_cast<float>(x.words[index] >> 8) * 0x1p-24F;
  } else {
    return static_cast<double>(x.wide(index) >> 11) * 0x1p-53;
  }
}

// Box-Muller transform: two uniforms give a point in the plane, at radius sqrt(-2 ln u) and a
// uniform angle. The point's two coordinates are independent standard normals.
template <class T>
WICK_HOST_DEVICE T normal(const Block& x, int index) {
  const int pair = index - index % 2;
  const T radius = scalar::sqrt(-2 * scalar::log(1 - uniform<T>(x, pair)));
  const T angle = static_cast<T>(6.283185307179586) * uniform<T>(x, pair + 1);
  return radius * (index % 2 == 0 ? scalar::cos(angle) : scalar::sin(angle));
}

// In [0, range), where a range of 0 stands for 2^64. The modulo bias is at most range / 2^64.
WICK_HOST_DEVICE Int integer(const Block& x, int index, Unsigned range) {
  return static_cast<Int>(range == 0 ? x.wide(index) : x.wide(index) % range);
}

}  // namespace wick::philox
