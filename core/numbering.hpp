// Numbering: numbers that are unique across threads, without contention on one counter.
//
// When two cores increment a counter in turn, its cache line moves between them each time, which
// costs about as much as a small op. So a thread reserves a range of numbers, and takes numbers
// from that range privately. A single thread still counts 0, 1, 2, ..., since its ranges adjoin.
#pragma once

#include <atomic>
#include <cstdint>

namespace wick {

// Make only one Numbering for each `Tag`, because a thread keeps one range for each tag.
template <class Tag>
class Numbering {
 public:
  // Returns an unused number that is at least `minimum`. `minimum` may be at most one more than the
  // highest number given out so far, so a newly reserved range always satisfies it.
  std::uint64_t next(std::uint64_t minimum = 0) {
    thread_local Range range;
    if (range.next == range.end || range.next < minimum || range.restarts != restarts_) {
      range.restarts = restarts_;
      range.next = reserved_.fetch_add(kRangeLength);
      range.end = range.next + kRangeLength;
    }
    return range.next++;
  }

  // Counts from 0 again. Every thread drops the rest of its range, which will be reserved anew.
  void restart() {
    reserved_ = 0;
    ++restarts_;
  }

 private:
  static constexpr std::uint64_t kRangeLength = 1 << 16;

  struct Range {
    std::uint64_t next = 0;
    std::uint64_t end = 0;
    std::uint64_t restarts = 0;
  };

  alignas(64) std::atomic<std::uint64_t> reserved_ = 0;
  std::atomic<std::uint64_t> restarts_ = 0;
};

}  // namespace wick
