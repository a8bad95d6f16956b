// The CPU's memory: one CachingAllocator, with a small cache for each thread in front of it.
//
// A small op takes 200 ns. If two threads took one lock for each result, or only added to one
// counter, that cache line would cross between their cores twice an op, and two threads would do
// less than one. So a thread keeps the small blocks that it frees, for its own next results:
//
//   system <--> shared allocator <--> this thread's cache <--> tensors
//
// Blocks over 1 MiB skip the thread's cache. Filling one takes hundreds of times as long as the
// lock does, and they are too big to lie idle while another thread needs one.
#pragma once

#include <cstddef>
#include <wick/device.hpp>

namespace wick::cpu {

// Any thread may release a block, whichever allocated it.
std::byte* allocate(std::int64_t bytes);
void release(std::byte* block, std::int64_t bytes) noexcept;

// These cover the caches of all threads. Every figure is exact but the peak, which would need the
// shared counter: a thread does not see what lies in the others' caches, and counts it as in use.
// So the peak is never too low, and is exact if one thread has run since it was reset.
MemoryStats memory_stats();
void reset_peak_memory();
void empty_cache();

}  // namespace wick::cpu
