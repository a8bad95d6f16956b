// A parallel reduction into an array of sums, such as a gradient over a batch.
//
// If threads added to one array they would need locks, and the order of the additions, and so the
// rounding, would change from run to run. So each range of items has a private array of partial
// sums, and these arrays are added in a fixed order.
#pragma once

#include "parallel.hpp"

namespace wick::cpu {

// Like parallel_for, but body(context, begin, end, partial) adds to a private, zeroed array of the
// size of `sums`. At the end, `sums` is set to the sum of those arrays.
template <class Body>
void parallel_sums(Context& caller, int64_t count, int64_t work_per_item, std::span<double> sums,
                   const Body& body) {
  const int64_t pieces = std::min(threads_for(caller, count * work_per_item), count);
  const int64_t pitch = round_up(std::ssize(sums), 8);  // so that no two share a cache line
  const Scratch<double> parts(caller, pieces * pitch);
  parallel_pieces(caller, pieces, pieces, [&](Context& context, int64_t i, int64_t) {
    double* const partial = parts.data() + i * pitch;  // `sums` may be empty
    std::fill_n(partial, pitch, 0);
    body(context, count * i / pieces, count * (i + 1) / pieces, partial);
  });
  std::ranges::fill(sums, 0);
  for (int64_t i = 0; i < pieces; ++i) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += parts[i * pitch + j];
  }
}

}  // namespace wick::cpu
