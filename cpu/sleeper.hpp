// Sleeper: lets one thread sleep until another makes a condition true, at no cost while awake.
//
// The danger is a lost wake-up. The sleeper finds the condition false, the waker sets it and sees
// that nobody is asleep, and only then does the sleeper go to sleep, for ever. So each side writes
// first and reads second:
//
//   sleeper:  set `is_asleep_`, then test the condition
//   waker:    set the condition, then test `is_asleep_`
//
// Whichever thread comes second sees the other's write, provided that the condition is a
// sequentially consistent atomic (the default). A condition variable would do the same job, but its
// waker takes a mutex, and so can be blocked by a sleeper that was preempted while holding it.
#pragma once

#include <atomic>

namespace wick::cpu {

class Sleeper {
 public:
  // A wake-up that was meant for an earlier sleep can end this one. So call this in a loop.
  template <class Condition>
  void sleep_unless(const Condition& is_ready) {
    is_asleep_ = 1;
    if (!is_ready()) is_asleep_.wait(1);
    is_asleep_ = 0;
  }

  void wake() {
    if (is_asleep_ == 1 && is_asleep_.exchange(0) == 1) is_asleep_.notify_one();
  }

 private:
  std::atomic<int> is_asleep_ = 0;  // an int, which is the size that Linux can wait on directly
};

}  // namespace wick::cpu
