// Sums that all the items of a parallel loop add to, such as a gradient over a batch.
//
// If threads added to one array they would need locks, and the order of the additions, and so the
// rounding, would change from run to run. So each range of items has an array of its own.
#pragma once

#include "parallel.hpp"
#include "scratch.hpp"

namespace wick::cpu {

// Like parallel_for, but body(begin, end, sums) adds to `width` sums, whose totals are returned.
template <class Body>
ScratchVector<double> parallel_sums(int64_t count, int64_t work_per_item, int64_t width,
                                    const Body& body) {
  const int64_t work = count * work_per_item;
  const int64_t pieces = std::min(threads_for(work), count);
  ScratchVector<ScratchVector<double>> parts(pieces);
  parallel_for(pieces, ceil_div(work, pieces), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      parts[i].resize(width);
      body(count * i / pieces, count * (i + 1) / pieces, parts[i].data());
    }
  });
  for (int64_t i = 1; i < pieces; ++i) {
    for (int64_t j = 0; j < width; ++j) parts[0][j] += parts[i][j];
  }
  return std::move(parts[0]);
}

}  // namespace wick::cpu
