// Sleeper: lets one thread sleep until another has news for it, at no cost while it is awake.
//
// The danger is a lost wake-up: the sleeper finds no news, the news arrives, the waker sees that
// nobody sleeps, and only then does the sleeper go to sleep, for ever. So each side writes first
// and reads second:
//
//   sleeper:  set `is_asleep_`, then look for news
//   waker:    publish the news, then look at `is_asleep_`
//
// Whichever comes second sees the other's write, provided that the news is an atomic with the
// default memory order. A condition variable would do the same job, but its waker takes a mutex,
// and so can be held up by a sleeper that lost its core while it held that mutex.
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

  // A signal, or a wake-up left from earlier news, can end the sleep early. So call it in a loop.
  template <class Condition>
  void sleep_unless(const Condition& has_news) {
    is_asleep_ = true;
    if (!has_news()) sem_wait(&wake_ups_);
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
