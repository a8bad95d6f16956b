// The CPU's memory: one CachingAllocator, with a small cache for each thread in front of it.
//
// A small op takes 200 ns. If two threads took the same lock for each result, or even updated the
// same counter, that cache line would move between their cores twice for each op. Two threads would
// then be slower than one. So each thread keeps the small blocks that it frees, and reuses them:
//
//   system <--> shared allocator <--> this thread's cache <--> tensors
//
// Blocks over 1 MiB bypass the thread's cache. Filling such a block takes hundreds of times as long
// as taking the lock, and it is too large to leave idle while another thread needs one.
#pragma once

#include <cstddef>
#include <wick/device.hpp>

namespace wick::cpu {

// Any thread may release a block, whichever allocated it.
std::byte* allocate(std::int64_t bytes);
void release(std::byte* block, std::int64_t bytes) noexcept;

// These cover the caches of all threads. Every figure is exact except the peak, which would need a
// shared counter. A thread cannot see the free blocks in other threads' caches, so it counts them
// as in use. The peak is thus never too low, and is exact if only one thread has run since a reset.
MemoryStats memory_stats();
void reset_peak_memory();
void empty_cache();

}  // namespace wick::cpu
