// What initialisers and data-parallel training need from the random generator.
#pragma once

#include <wick/random.hpp>

namespace wick {

// The least and the greatest number in [low, high) that a floating dtype has. A draw from that
// range is clamped to these, since rounding could take it outside: bfloat16 has nothing between
// 0.996 and 1, so 0.999 would become 1. Throws if the dtype has no such number.
std::pair<double, double> representable_within(double low, double high, DType dtype);

// One seed stands for many independent sequences, called streams, so that processes which run the
// same program can still draw different numbers. This is the seed of one of them. Stream 0 is
// `seed` itself.
uint64_t seed_of_stream(uint64_t seed, int stream);

// While one of these lives, `manual_seed` and the generators of new threads take that stream of
// their seed, in the whole process. Guards that live at the same time must name the same stream.
class SeedStreamGuard {
 public:
  explicit SeedStreamGuard(int stream);
  ~SeedStreamGuard();
  SeedStreamGuard(const SeedStreamGuard&) = delete;
  SeedStreamGuard& operator=(const SeedStreamGuard&) = delete;
};

}  // namespace wick
