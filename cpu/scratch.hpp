// Working memory that is too big for a small thread's stack.
#pragma once

#include <pthread.h>

#include <utility>

#include "memory.hpp"

namespace wick::cpu {

// An array whose elements start with no values. It comes from the tensors' cache, because a large
// std::vector would be filled with zeros, and page by page from the system, on every call.
template <class T>
class Buffer {
 public:
  explicit Buffer(std::int64_t count)
      : bytes_(count * static_cast<std::int64_t>(sizeof(T))), memory_(allocate(bytes_)) {}
  ~Buffer() { release(memory_, bytes_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  T* data() const { return reinterpret_cast<T*>(memory_); }

 private:
  std::int64_t bytes_;
  std::byte* memory_;
};

// One T for each thread, kept for reuse.
//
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
