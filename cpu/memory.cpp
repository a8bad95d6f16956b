// The per-thread caches, and the statistics that cover all of them. memory.hpp has the idea.
#include "memory.hpp"

#include <algorithm>
#include <atomic>
#include <list>
#include <utility>
#include <wick/error.hpp>

#include "caching_allocator.hpp"
#include "system/system.hpp"

namespace wick::cpu {

namespace {

using std::int64_t;
using SizeClass = CachingAllocator::SizeClass;

constexpr int64_t kLargestCachedBlock = 1 << 20;
constexpr int64_t kThreadCacheBytes = 8 << 20;

// An intrusive free list: a free block's bytes are unused, so the block stores its own list node.
struct FreeBlock {
  FreeBlock* next;
  int64_t bytes;
};

// One thread's free lists, by size class. The mutex is cheap because it is rarely contended: other
// threads take it only to count or to empty all the caches.
struct alignas(64) ThreadCache {
  std::byte* pop(SizeClass size) {
    FreeBlock* block = lists[size.index];
    if (block == nullptr) return nullptr;
    lists[size.index] = block->next;
    bytes -= size.bytes;
    return reinterpret_cast<std::byte*>(block);
  }

  void push(std::byte* block, SizeClass size) {
    lists[size.index] = new (block) FreeBlock{lists[size.index], size.bytes};
    bytes += size.bytes;
  }

  std::mutex mutex;
  int64_t bytes = 0;
  int64_t peak_bytes = 0;  // of the whole process, as seen at this thread's allocations
  std::array<FreeBlock*, CachingAllocator::size_class(kLargestCachedBlock).index + 1> lists{};
};

// Lock order: a thread that holds `mutex_` may lock a cache, but never the other way round.
class Memory {
 public:
  static Memory& get() {
    static Memory& memory = *new Memory;  // never destroyed, so that a tensor may outlive main
    return memory;
  }

  // Here and in `release`, `cache` is the calling thread's, or null if it has none.
  std::byte* allocate(ThreadCache* cache, SizeClass size) {
    if (cache != nullptr && size.bytes <= kLargestCachedBlock) {
      const std::lock_guard lock(cache->mutex);
      if (std::byte* block = cache->pop(size)) {
        cache->peak_bytes = std::max(cache->peak_bytes, handed_out_ - cache->bytes);
        return block;
      }
    }
    const std::lock_guard lock(mutex_);
    std::byte* block = allocate_shared(size.bytes);
    handed_out_ += size.bytes;
    peak_bytes_ = std::max(peak_bytes_, handed_out_ - (cache != nullptr ? cache->bytes : 0));
    return block;
  }

  void release(ThreadCache* cache, std::byte* block, SizeClass size) {
    const bool is_cacheable = cache != nullptr && size.bytes <= kLargestCachedBlock;
    if (is_cacheable) {
      const std::lock_guard lock(cache->mutex);
      if (cache->bytes + size.bytes <= kThreadCacheBytes) return cache->push(block, size);
    }
    const std::lock_guard lock(mutex_);
    release_shared(block, size.bytes);
    // A full cache may hold sizes that its thread never allocates, such as batches made by a data
    // loader's thread. Draining returns those blocks to the shared allocator, for the loader.
    if (is_cacheable) drain(*cache);
  }

  ThreadCache* add_cache() {
    const std::lock_guard lock(mutex_);
    return &caches_.emplace_back();
  }

  void remove_cache(ThreadCache* cache) {
    const std::lock_guard lock(mutex_);
    drain(*cache);
    caches_.remove_if([&](const ThreadCache& other) { return &other == cache; });
  }

  // Lock all the caches at once. Otherwise a block that moves between two could be counted twice.
  MemoryStats stats() {
    lock_all();
    MemoryStats stats = shared_.stats();
    stats.peak_bytes = peak_bytes_;
    for (const ThreadCache& cache : caches_) {
      stats.live_bytes -= cache.bytes;
      stats.cached_bytes += cache.bytes;
      stats.peak_bytes = std::max(stats.peak_bytes, cache.peak_bytes);
    }
    unlock_all();
    return stats;
  }

  // With the caches drained, a thread that stays idle adds nothing to the next peak.
  void reset_peak() {
    const std::lock_guard lock(mutex_);
    drain_all();
    peak_bytes_ = handed_out_;
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    drain_all();
    shared_.empty_cache();
  }

 private:
  // `fork` copies only the thread that calls it, so a mutex that another thread held at that moment
  // would stay locked in the child for ever. The forking thread therefore takes them all first.
  Memory() {
    os::at_fork([] { get().lock_all(); }, [] { get().unlock_all(); }, [] { get().unlock_all(); });
  }

  void lock_all() {
    mutex_.lock();
    for (ThreadCache& cache : caches_) cache.mutex.lock();
  }

  void unlock_all() {
    for (ThreadCache& cache : caches_) cache.mutex.unlock();
    mutex_.unlock();
  }

  // The rest are called with `mutex_` held.

  std::byte* allocate_shared(int64_t bytes) {
    try {
      return shared_.allocate(bytes);
    } catch (const OutOfMemoryError&) {
      drain_all();
    }
    return shared_.allocate(bytes);
  }

  void release_shared(std::byte* block, int64_t bytes) {
    shared_.release(block, bytes);
    handed_out_ -= bytes;
  }

  // Moves a cache's blocks to the shared allocator, and its peak to the shared peak.
  void drain(ThreadCache& cache) {
    const std::lock_guard lock(cache.mutex);
    for (FreeBlock*& list : cache.lists) {
      while (list != nullptr) {
        const FreeBlock entry = *list;
        release_shared(reinterpret_cast<std::byte*>(list), entry.bytes);
        list = entry.next;
        cache.bytes -= entry.bytes;
      }
    }
    peak_bytes_ = std::max(peak_bytes_, std::exchange(cache.peak_bytes, 0));
  }

  void drain_all() {
    for (ThreadCache& cache : caches_) drain(cache);
  }

  // The bytes in tensors and in threads' caches. Every allocation reads this counter, but a hit in
  // a thread's cache does not write it. So each core can keep its own copy of the cache line.
  alignas(64) std::atomic<int64_t> handed_out_ = 0;
  alignas(64) std::mutex mutex_;
  CachingAllocator shared_{"cpu", {os::allocate_aligned, os::free_aligned}};
  std::list<ThreadCache> caches_;
  int64_t peak_bytes_ = 0;
};

// A thread gives up its cache when it exits. A tensor that is destroyed after that, such as a
// global, returns its block straight to the shared allocator.
thread_local ThreadCache* own_cache = nullptr;
thread_local bool has_ended = false;

void end_own_cache(void* cache) {
  own_cache = nullptr;
  has_ended = true;
  Memory::get().remove_cache(static_cast<ThreadCache*>(cache));
}

}  // namespace

std::byte* allocate(int64_t bytes) {
  if (own_cache == nullptr && !has_ended)
    os::at_thread_exit<end_own_cache>(own_cache = Memory::get().add_cache());
  return Memory::get().allocate(own_cache, CachingAllocator::size_class(bytes));
}

void release(std::byte* block, int64_t bytes) noexcept {
  Memory::get().release(own_cache, block, CachingAllocator::size_class(bytes));
}

MemoryStats memory_stats() { return Memory::get().stats(); }
void reset_peak_memory() { Memory::get().reset_peak(); }
void empty_cache() { Memory::get().empty_cache(); }

}  // namespace wick::cpu
