// Sums that all the items of a parallel loop add to, such as a gradient over a batch.
//
// If threads added to one array they would need locks, and the order of the additions, and so the
// rounding, would change from run to run. So each range of items has an array of its own.
#pragma once

#include "parallel.hpp"

namespace wick::cpu {

// Like parallel_for, but body(context, begin, end, sums) adds to its own copy of `totals`, from 0.
template <class Body>
void parallel_sums(Context& caller, int64_t count, int64_t work_per_item, std::span<double> totals,
                   const Body& body) {
  const int64_t pieces = std::min(threads_for(caller, count * work_per_item), count);
  const int64_t pitch = round_up(std::ssize(totals), 8);  // so that no two share a cache line
  const Scratch<double> parts(caller, pieces * pitch);
  parallel_pieces(caller, pieces, pieces, [&](Context& context, int64_t i, int64_t) {
    std::fill_n(&parts[i * pitch], pitch, 0);
    body(context, count * i / pieces, count * (i + 1) / pieces, &parts[i * pitch]);
  });
  std::ranges::fill(totals, 0);
  for (int64_t i = 0; i < pieces; ++i) {
    for (size_t j = 0; j < totals.size(); ++j) totals[j] += parts[i * pitch + j];
  }
}

}  // namespace wick::cpu
