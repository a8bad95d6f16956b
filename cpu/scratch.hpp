// Working memory for kernels. They take no other, so that a frozen plan can give them all of it
// from its Workspace.
#pragma once

#include <pthread.h>

#include <utility>
#include <wick/pool.hpp>

#include "memory.hpp"
#include "workspace.hpp"

namespace wick::cpu {

template <class T>
struct ScratchAllocator {
  using value_type = T;

  ScratchAllocator() = default;
  template <class Other>
  ScratchAllocator(const ScratchAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    Workspace* workspace = Workspace::current();
    const std::size_t bytes = count * sizeof(T);
    return static_cast<T*>(workspace != nullptr ? workspace->allocate(bytes)
                                                : detail::take_from_pool(bytes));
  }
  void deallocate(T* block, std::size_t count) {
    Workspace* workspace = Workspace::current();
    if (workspace == nullptr) return detail::return_to_pool(block, count * sizeof(T));
    workspace->release(reinterpret_cast<std::byte*>(block), count * sizeof(T));
  }
  friend bool operator==(ScratchAllocator, ScratchAllocator) { return true; }
};

// For small arrays, which must not outlive the kernel's call.
template <class T>
using ScratchVector = std::vector<T, ScratchAllocator<T>>;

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
  if (Workspace* workspace = Workspace::current()) return workspace->object<T>();
  thread_local T* scratch = nullptr;
  if (scratch == nullptr) {
    static pthread_key_t cleanup;
    static const bool has_key =  // the host may have used them all up
        pthread_key_create(&cleanup, [](void*) { delete std::exchange(scratch, nullptr); }) == 0;
    scratch = new T;
    if (has_key) pthread_setspecific(cleanup, scratch);
  }
  return *scratch;
}

}  // namespace wick::cpu
