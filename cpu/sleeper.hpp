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

#include "system/system.hpp"

namespace wick::cpu {

class Sleeper {
 public:
  // A signal, or a leftover wake-up, can end the sleep early. So call this in a loop.
  template <class Condition>
  void sleep_unless(const Condition& is_ready) {
    is_asleep_ = true;
    if (!is_ready()) wake_ups_.acquire();
    is_asleep_ = false;
  }

  void wake() {
    if (is_asleep_ && is_asleep_.exchange(false)) wake_ups_.release();
  }

 private:
  std::atomic<bool> is_asleep_ = false;
  os::Semaphore wake_ups_{0};
};

}  // namespace wick::cpu
