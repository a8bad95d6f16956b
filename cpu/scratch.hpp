// Working memory that is too big for a small thread's stack: one T for each thread, kept for reuse.
#pragma once

#include <pthread.h>

#include <utility>

namespace wick::cpu {

// A `thread_local T` would be destroyed too early: the destructor of a global, or of another
// thread_local, may still run an op. A POSIX key's destructor runs after all of a thread's
// thread_local objects have gone, and not at all when `main` returns.
template <class T>
T& thread_scratch() {
  thread_local T* scratch = nullptr;
  if (scratch == nullptr) {
    static const pthread_key_t cleanup = [] {
      pthread_key_t key{};
      pthread_key_create(&key, [](void*) { delete std::exchange(scratch, nullptr); });
      return key;
    }();
    scratch = new T;
    pthread_setspecific(cleanup, scratch);
  }
  return *scratch;
}

}  // namespace wick::cpu
