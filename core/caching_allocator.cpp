// Free lists by size class, and the policy that limits their size.
#include "caching_allocator.hpp"

#include <algorithm>

#include "check.hpp"

namespace wick {

namespace {

constexpr int64_t kCacheAllowance = 16 << 20;  // a cache this small is never worth trimming

double mebibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

CachingAllocator::CachingAllocator(std::string device_name, System system)
    : device_name_(std::move(device_name)), system_(std::move(system)) {}

CachingAllocator::~CachingAllocator() { release_cached(); }

std::byte* CachingAllocator::allocate(int64_t bytes) {
  const SizeClass size = size_class(bytes);
  const std::lock_guard lock(mutex_);
  std::vector<std::byte*>& free = cached_[size.index];
  std::byte* block = nullptr;
  if (free.empty()) {
    block = allocate_from_system(size.bytes);
  } else {
    block = free.back();  // the most recently used, and so the likeliest to be in a cache
    free.pop_back();
    stats_.cached_bytes -= size.bytes;
  }
  stats_.live_bytes += size.bytes;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes);
  most_ever_live_ = std::max(most_ever_live_, stats_.live_bytes);
  return block;
}

std::byte* CachingAllocator::allocate_from_system(int64_t bytes) {
  // When shapes keep changing, blocks of sizes that never come back would pile up.
  if (stats_.cached_bytes > 2 * most_ever_live_ + kCacheAllowance) release_cached();

  for (int attempt = 0; attempt < 2; ++attempt) {
    ++stats_.system_allocations;
    if (std::byte* block = system_.allocate(bytes)) return block;
    release_cached();
  }
  fail<OutOfMemoryError>(
      "{} is out of memory: {:.1f} MiB was asked for, and tensors hold {:.1f} MiB.", device_name_,
      mebibytes(bytes), mebibytes(stats_.live_bytes));
}

void CachingAllocator::release(std::byte* block, int64_t bytes) noexcept {
  const SizeClass size = size_class(bytes);
  const std::lock_guard lock(mutex_);
  stats_.live_bytes -= size.bytes;
  try {
    cached_[size.index].push_back(block);
    stats_.cached_bytes += size.bytes;
  } catch (const std::bad_alloc&) {
    system_.release(block);
  }
}

void CachingAllocator::release_cached() {
  for (std::vector<std::byte*>& free : cached_) {
    for (std::byte* block : free) system_.release(block);
    free.clear();
  }
  stats_.cached_bytes = 0;
}

MemoryStats CachingAllocator::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void CachingAllocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_bytes = stats_.live_bytes;
}

void CachingAllocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  release_cached();
}

}  // namespace wick
