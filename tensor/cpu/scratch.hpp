// Working memory that is too big for a small thread's stack: one T for each thread, kept for reuse.
#pragma once

#include <utility>

namespace wick::cpu {

// The main thread's thread_local objects are destroyed before its globals are, and a global's
// destructor may still run an op. So the pointer is a plain one, which is then filled in again.
template <class T>
T& thread_scratch() {
  thread_local T* scratch = nullptr;
  if (scratch == nullptr) {
    struct Cleanup {
      ~Cleanup() { delete std::exchange(scratch, nullptr); }
    };
    thread_local const Cleanup cleanup;
    scratch = new T;
  }
  return *scratch;
}

}  // namespace wick::cpu
