// Sharing a loop among threads, but only when there is enough of it.
//
// Waking the other threads takes time, and their caches are cold. So every
// caller says how much work an item is, and small jobs stay on the calling thread.
#pragma once

#include <algorithm>
#include <functional>
#include <wick/device.hpp>
#include <wick/dims.hpp>

#include "workspace.hpp"

namespace wick::cpu {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// The size of the fewest equal pieces, each a multiple of `unit` and at most `most`, that cover
// `total`. `most` is a multiple of `unit`.
constexpr int64_t even_piece(int64_t total, int64_t most, int64_t unit = 1) {
  return total <= most ? total : round_up(ceil_div(total, ceil_div(total, most)), unit);
}

// How many threads `work` can keep busy. Its unit is one cheap operation on one element.
inline int64_t threads_for(int64_t work) {
  constexpr int64_t kWorthAThread = 24576;
  if (work < 2 * kWorthAThread || Workspace::current() != nullptr) return 1;
  return std::min<int64_t>(work / kWorthAThread, get_num_threads());
}

using RangeBody = std::function<void(int64_t begin, int64_t end)>;

// Cuts 0..count into `pieces` even ranges, and calls body(begin, end) once on each. One thread may
// run several ranges in turn, so a range must never wait for another. If any throw, the caller gets
// the exception of the first.
void run_in_threads(int64_t count, int64_t pieces, const RangeBody& body);

// Calls body(begin, end) on ranges that together cover 0..count, as many as the work is worth.
// The ranges depend only on the arguments and get_num_threads(), never on timing.
template <class Body>
void parallel_for(int64_t count, int64_t work_per_item, const Body& body) {
  const int64_t threads = std::min(threads_for(count * work_per_item), count);
  if (threads > 1) {
    run_in_threads(count, threads, std::cref(body));
  } else if (count > 0) {
    body(0, count);
  }
}

}  // namespace wick::cpu
