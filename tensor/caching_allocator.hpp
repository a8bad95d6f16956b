// CachingAllocator: keeps freed blocks for the next tensor of about the same size.
//
// A training step asks for the same sizes as the step before it. The system would hand large
// blocks back to the kernel and fault them in again, and CUDA would stall the whole device; with
// a cache, a warm step calls neither. Only the bookkeeping is here, so the CPU and CUDA share it.
#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <vector>
#include <wick/device.hpp>

namespace wick {

class CachingAllocator {
 public:
  struct System {
    std::function<std::byte*(std::int64_t bytes)> allocate;  // null when memory has run out
    std::function<void(std::byte*)> release;
  };

  CachingAllocator(std::string device_name, System system);
  ~CachingAllocator();
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;

  // If the system has no memory, this returns the cache to it and tries again before it throws.
  std::byte* allocate(std::int64_t bytes);
  void release(std::byte* block, std::int64_t bytes) noexcept;

  MemoryStats stats();
  void reset_peak();
  void empty_cache();

  // Sizes are rounded up to one of eight steps between each power of two and the next, so that
  // near misses can share a block and at most an eighth is wasted.
  struct SizeClass {
    int index;
    std::int64_t bytes;
  };
  static SizeClass size_class(std::int64_t bytes);

 private:
  std::byte* allocate_from_system(std::int64_t bytes);
  void release_cached();

  std::string device_name_;
  System system_;
  std::mutex mutex_;
  std::array<std::vector<std::byte*>, 8 * 64> cached_;  // by size class
  MemoryStats stats_;
  std::int64_t most_ever_live_ = 0;
};

}  // namespace wick
