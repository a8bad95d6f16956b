// Parallel loops, which use several threads only when there is enough work.
//
// Waking the other threads takes time, and their caches are cold. So every caller estimates the
// work in one item of its loop, and small loops stay on the calling thread.
#pragma once

#include <algorithm>
#include <functional>
#include <wick/device.hpp>
#include <wick/dims.hpp>

#include "context.hpp"

namespace wick::cpu {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// The piece size that covers `total` in the fewest, nearly equal pieces of at most `most`. For 100
// and 64 it is 50, which avoids a short last piece. If several pieces are needed, the size is a
// multiple of `unit`, as `most` must be.
constexpr int64_t even_piece(int64_t total, int64_t most, int64_t unit = 1) {
  return total <= most ? total : round_up(ceil_div(total, ceil_div(total, most)), unit);
}

// `count` consecutive indices, from `first` on.
struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  Range part(int64_t from, int64_t most) const { return {from, std::min(most, end() - from)}; }
  bool operator==(const Range&) const = default;
};

// Piece number `index`, when 0..total is cut into pieces of `size` and a remainder.
inline Range piece_of(int64_t total, int64_t size, int64_t index) {
  return {index * size, std::min(size, total - index * size)};
}

// The unit of work is one cheap operation on one element.
inline constexpr int64_t kWorthAThread = 24576;
constexpr bool is_worth_threads(int64_t work) { return work >= 2 * kWorthAThread; }

// How many threads `work` can keep busy.
inline int64_t threads_for(const Context& context, int64_t work) {
  if (!is_worth_threads(work) || context.is_real_time()) return 1;
  return std::min<int64_t>(work / kWorthAThread, get_num_threads());
}

// The body of a parallel loop is given the context of the thread that runs it. A body that needs no
// context may leave that parameter out.
using RangeBody = std::function<void(Context& context, int64_t begin, int64_t end)>;

// Hands a loop to the thread pool (parallel.cpp). Kernels call the two functions below instead.
void run_in_threads(int64_t count, int64_t pieces, const RangeBody& body);

// Cuts 0..count into `pieces` even ranges, and calls the body once on each. One thread may run
// several ranges in turn, so a range must never wait for another. If several ranges throw, the
// caller gets the exception of the lowest range.
template <class Body>
void parallel_pieces(Context& context, int64_t count, int64_t pieces, const Body& body) {
  const auto run = [&body](Context& own, int64_t begin, int64_t end) {
    if constexpr (std::is_invocable_v<Body, int64_t, int64_t>) {
      body(begin, end);
    } else {
      body(own, begin, end);
    }
  };
  if (std::min(pieces, count) > 1) {
    run_in_threads(count, std::min(pieces, count), run);
  } else if (count > 0) {
    run(context, 0, count);
  }
}

// The same, with as many pieces as the work is worth. The ranges depend only on the arguments and
// get_num_threads(), never on timing.
template <class Body>
void parallel_for(Context& context, int64_t count, int64_t work_per_item, const Body& body) {
  parallel_pieces(context, count, threads_for(context, count * work_per_item), body);
}

// Calls body(workspace, task) for each task in 0..tasks. Each thread has its own workspace.
template <class Workspace, class Body>
void share_tasks(Context& caller, int64_t tasks, int64_t threads, const Body& body) {
  parallel_pieces(caller, tasks, threads, [&](Context& context, int64_t begin, int64_t end) {
    const Scratch<Workspace> workspace(context, 1);
    for (int64_t task = begin; task < end; ++task) body(workspace[0], task);
  });
}

}  // namespace wick::cpu
