// Each thread's free lists. pool.hpp has the idea.
#include <array>
#include <new>
#include <utility>
#include <wick/pool.hpp>

#include "system/system.hpp"

namespace wick::detail {

namespace {

constexpr std::size_t kStep = 64;  // sizes are rounded up to a multiple of this
constexpr std::size_t kLargest = 4096;

// AddressSanitizer can only catch the use of a freed block if the block was really freed.
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kMaxCachedBytes = 0;
#else
constexpr std::size_t kMaxCachedBytes = 1 << 20;
#endif

struct FreeBlock {
  FreeBlock* next;
};

struct Pool {
  std::array<FreeBlock*, kLargest / kStep + 1> lists{};  // indexed by size / kStep
  std::size_t room = 0;                                  // how many more bytes it may cache
};

// A thread has a pool from its first allocation until it ends. Before and after, it points to one
// of these two, which have no blocks and no room, and so are never written. A global tensor can
// therefore still be freed after its thread has cleaned up.
constinit Pool not_yet_opened;
constinit Pool closed;
constinit thread_local Pool* pool = &not_yet_opened;

void close_pool(void* own) {
  pool = &closed;
  const std::unique_ptr<Pool> ending(static_cast<Pool*>(own));
  for (FreeBlock*& list : ending->lists) {
    while (list != nullptr) ::operator delete(std::exchange(list, list->next));
  }
}

constexpr std::size_t steps_in(std::size_t bytes) { return (bytes + kStep - 1) / kStep; }

}  // namespace

void* take_from_pool(std::size_t bytes) {
  if (bytes > kLargest) return ::operator new(bytes);
  const std::size_t steps = steps_in(bytes);
  if (FreeBlock*& list = pool->lists[steps]; list != nullptr) {
    pool->room += steps * kStep;
    return std::exchange(list, list->next);
  }
  if (pool == &not_yet_opened) {
    pool = new Pool{.room = kMaxCachedBytes};
    os::at_thread_exit<close_pool>(pool);
  }
  return ::operator new(steps * kStep);
}

void return_to_pool(void* block, std::size_t bytes) noexcept {
  const std::size_t steps = steps_in(bytes);
  if (bytes == 0 || bytes > kLargest || steps * kStep > pool->room) return ::operator delete(block);
  pool->room -= steps * kStep;
  pool->lists[steps] = new (block) FreeBlock{pool->lists[steps]};
}

}  // namespace wick::detail
