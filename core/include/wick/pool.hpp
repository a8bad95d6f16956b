// The pool: a per-thread allocator for the small objects behind tensors and the tape.
//
// One tracked op makes about nine such objects, counting its backward pass: storages, tensors, a
// node, its edges and their saved values. Allocating them with `new` would cost as much as the
// arithmetic of a small op. But a training step frees exactly the sizes that the next step asks
// for. So each thread keeps a free list for each size, and an allocation pops the first block.
//
// No other thread sees those lists, so they need no lock. A block may be freed on any thread, and
// joins that thread's list. Tensors' elements use a different allocator: see cpu/memory.hpp.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace wick::detail {

void* take_from_pool(std::size_t bytes);
void return_to_pool(void* block, std::size_t bytes) noexcept;

// The pool as an allocator for the standard library's containers.
template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class Other>
  PoolAllocator(const PoolAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(take_from_pool(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { return_to_pool(block, count * sizeof(T)); }
  friend bool operator==(PoolAllocator, PoolAllocator) { return true; }
};

template <class T>
using PooledVector = std::vector<T, PoolAllocator<T>>;

template <class T, class... Arguments>
std::shared_ptr<T> make_pooled(Arguments&&... arguments) {
  return std::allocate_shared<T>(PoolAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace wick::detail
