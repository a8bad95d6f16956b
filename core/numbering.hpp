// Numbering: unique numbers for all threads, without a counter that they all keep writing.
//
// A counter that two cores add to in turn moves between their caches each time, which costs about
// as much as a small op. So a thread reserves a run of numbers, and hands those out by itself. One
// thread alone still counts 0, 1, 2, ..., since each of its runs follows the last.
#pragma once

#include <atomic>
#include <cstdint>

namespace wick {

// There is one Numbering for each kind of `Thing`, because a thread keeps one run for each kind.
template <class Thing>
class Numbering {
 public:
  // `least` may be up to one more than any number given so far. A fresh run is above all those.
  std::uint64_t next(std::uint64_t least = 0) {
    thread_local Run run;
    if (run.next == run.end || run.next < least || run.restarts != restarts_) {
      run.restarts = restarts_;
      run.next = reserved_.fetch_add(kRunLength);
      run.end = run.next + kRunLength;
    }
    return run.next++;
  }

  // Counts from 0 again. Every thread drops the rest of its run, which would now be given twice.
  void restart() {
    reserved_ = 0;
    ++restarts_;
  }

 private:
  static constexpr std::uint64_t kRunLength = 1 << 16;

  struct Run {
    std::uint64_t next = 0;
    std::uint64_t end = 0;
    std::uint64_t restarts = 0;
  };

  alignas(64) std::atomic<std::uint64_t> reserved_ = 0;
  std::atomic<std::uint64_t> restarts_ = 0;
};

}  // namespace wick
