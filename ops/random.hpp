// What initialisers and data-parallel training need from the random generator.
#pragma once

#include <wick/random.hpp>

namespace wick {

// The least and the greatest number in [low, high) that a floating dtype can represent. A draw is
// clamped to these, since rounding could take it outside the range: bfloat16 has nothing between
// 0.996 and 1, so 0.999 would become 1. Throws if the dtype has no such number.
std::pair<double, double> representable_within(double low, double high, DType dtype);

// One seed gives many independent sequences, called streams, so that processes which run the same
// program can still draw different numbers. Returns the seed of one stream. That of stream 0 is
// `seed` itself.
uint64_t seed_of_stream(uint64_t seed, int stream);

// While a guard is alive, `manual_seed` and the generators of new threads use this stream of their
// seed, in the whole process. Guards that are alive at the same time must name the same stream.
class SeedStreamGuard {
 public:
  explicit SeedStreamGuard(int stream);
  ~SeedStreamGuard();
  SeedStreamGuard(const SeedStreamGuard&) = delete;
  SeedStreamGuard& operator=(const SeedStreamGuard&) = delete;
};

}  // namespace wick
