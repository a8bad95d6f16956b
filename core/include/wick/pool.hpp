// The pool: where the small objects behind tensors and the tape get their memory.
//
// One tracked op makes about nine of them, forward and back: storages, tensors, a node, its edges
// and what they save. From `new`, they would cost as much as the arithmetic of a small op. But a
// training step frees just the sizes that the next step asks for. So each thread keeps the blocks
// that it frees, in a list for each size, and an allocation takes the first of its list.
//
// No other thread sees those lists, so they need no lock. A block may be freed on any thread, and
// joins that thread's list. The elements of tensors are another matter: see cpu/memory.hpp.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace wick::detail {

void* take_from_pool(std::size_t bytes);
void return_to_pool(void* block, std::size_t bytes) noexcept;

// The same, in the form that the standard library's containers take.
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
