// What initialisers and data-parallel training need from the random generator.
#pragma once

#include <wick/random.hpp>

namespace wick {

// The least and the greatest number in [low, high) that a floating dtype has. A draw from that
// range is clamped to these, since rounding could take it outside: bfloat16 has nothing between
// 0.996 and 1, so 0.999 would become 1. Throws if the dtype has no such number.
std::pair<double, double> representable_within(double low, double high, DType dtype);

// The seed that a rank uses in place of `seed`, so that it draws numbers of its own. Rank 0 keeps
// `seed`.
uint64_t seed_for_rank(uint64_t seed, int rank);

// From now on, `manual_seed` and new threads take the seeds of this rank.
void seed_as_rank(int rank);

}  // namespace wick
