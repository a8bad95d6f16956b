// CachingAllocator: keeps freed blocks for the next tensor of about the same size.
//
// A training step asks for the same sizes as the step before it. Without a cache, the C library
// would return large blocks to the operating system and page-fault them in again, and CUDA's
// allocator would stall the whole device. With a cache, steps after the first call neither. Only
// the bookkeeping is here, so the CPU and CUDA share this class.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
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

  // If the system is out of memory, this empties the cache and tries once more before it throws.
  std::byte* allocate(std::int64_t bytes);
  void release(std::byte* block, std::int64_t bytes) noexcept;

  MemoryStats stats();
  void reset_peak();
  void empty_cache();

  // Sizes are rounded up to a *size class*, of which there are eight between each power of two and
  // the next. Similar sizes can then reuse each other's blocks, and at most an eighth is wasted.
  struct SizeClass {
    int index;
    std::int64_t bytes;
  };

  // A class is like a floating-point number: an exponent, and a mantissa that is rounded up. The
  // last of 5000 bytes is in cache line 78, which is 1001110 in binary. The top four bits give a
  // mantissa of 9 and leave an exponent of 3, so the block is (9 + 1) * 2^3 lines, or 5120 bytes.
  static constexpr SizeClass size_class(std::int64_t bytes) {
    constexpr std::int64_t kLine = 64;  // a cache line
    const auto lines = static_cast<std::uint64_t>(std::max<std::int64_t>(bytes - 1, 0) / kLine);
    const int exponent = std::max(static_cast<int>(std::bit_width(lines)) - 4, 0);
    const auto mantissa = static_cast<int>(lines >> exponent);
    return {8 * exponent + mantissa, (mantissa + 1) * kLine << exponent};
  }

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
