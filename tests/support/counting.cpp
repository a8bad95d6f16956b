// The wrappers that counting.hpp describes. A definition in the program takes the place of the C
// library's, for every library in the process.
#include "counting.hpp"

namespace {

thread_local std::int64_t allocation_count = 0;
thread_local std::int64_t lock_count = 0;

}  // namespace

std::int64_t wick::testing::allocations() { return allocation_count; }
std::int64_t wick::testing::locks() { return lock_count; }

#ifdef WICK_COUNTS_CALLS
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cerrno>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void* block);

void* malloc(size_t bytes) { return ++allocation_count, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return ++allocation_count, __libc_calloc(count, bytes); }
void* realloc(void* block, size_t bytes) {
  return ++allocation_count, __libc_realloc(block, bytes);
}
void free(void* block) { ++allocation_count, __libc_free(block); }

void* aligned_alloc(size_t alignment, size_t bytes) {
  return ++allocation_count, __libc_memalign(alignment, bytes);
}
int posix_memalign(void** block, size_t alignment, size_t bytes) {
  *block = aligned_alloc(alignment, bytes);
  return *block != nullptr ? 0 : ENOMEM;
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  using Lock = int (*)(pthread_mutex_t*);
  // Found here, and not by its initialiser: libc++ guards those with a mutex, and would call this
  // again.
  static std::atomic<Lock> real = nullptr;
  if (real == nullptr) real = reinterpret_cast<Lock>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++lock_count;
  return real.load()(mutex);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
#endif
