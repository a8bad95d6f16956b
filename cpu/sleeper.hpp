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

#include <semaphore.h>

#include <atomic>

namespace wick::cpu {

class Sleeper {
 public:
  Sleeper() { sem_init(&wake_ups_, 0, 0); }
  ~Sleeper() { sem_destroy(&wake_ups_); }
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;

  // A signal, or a leftover wake-up, can end the sleep early. So call this in a loop.
  template <class Condition>
  void sleep_unless(const Condition& is_ready) {
    is_asleep_ = true;
    if (!is_ready()) sem_wait(&wake_ups_);
    is_asleep_ = false;
  }

  void wake() {
    if (is_asleep_ && is_asleep_.exchange(false)) sem_post(&wake_ups_);
  }

 private:
  std::atomic<bool> is_asleep_ = false;
  sem_t wake_ups_;
};

}  // namespace wick::cpu
