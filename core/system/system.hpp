// All that Wick needs of an operating system, and that the C++ standard library does not give.
//
// posix.cpp has it for Linux and macOS, and windows.cpp for Windows. No other file of the framework
// asks which system it is on. A function that fails sets errno.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <semaphore>
#include <thread>

namespace wick::os {

// ---- Memory ----

// The block starts on a cache line, so that no vector load straddles two. Null if there is no room.
std::byte* allocate_aligned(std::int64_t bytes);
void free_aligned(std::byte* block);

// ---- Threads ----

int allowed_cores();  // those that this process may run on

// A new thread inherits two settings from the thread that starts it, and both would do harm:
//
//   signals    The system gives a signal to any thread that has not blocked it. A program that
//              blocks SIGTERM in its threads, to wait for it in one, would be killed through ours.
//   affinity   Workers of a thread that is pinned to one core would all crowd onto that core.
//
// So this thread blocks all signals but those of its own faults and of a profiler, and may use the
// process's cores. The name, of at most 15 characters, is for debuggers.
std::jthread start_thread(const char* name, std::function<void()> body);

// GCC 12's std::counting_semaphore can miss a wake-up, and on Windows so can its std::latch and its
// waits for a stop_token. So Wick uses POSIX's semaphore, except on macOS, which lacks it.
#ifdef __APPLE__
using Semaphore = std::counting_semaphore<>;
#else
class Semaphore {
 public:
  explicit Semaphore(unsigned count) { sem_init(&count_, 0, count); }
  ~Semaphore() { sem_destroy(&count_); }
  Semaphore(const Semaphore&) = delete;
  Semaphore& operator=(const Semaphore&) = delete;

  void acquire() { sem_wait(&count_); }  // a signal may end the wait early
  void release() { sem_post(&count_); }

 private:
  sem_t count_;
};
#endif

// Handlers for `fork`, each of which may be null. Windows has no fork, and never calls them.
bool at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// Calls kAction(object) when this thread ends, after its thread_local objects have been destroyed.
// It is not called when `main` returns.
template <void (*kAction)(void*)>
void after_thread_exit(void* object) {
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, kAction) == 0;  // the host may have them all
  if (has_key) pthread_setspecific(key, object);
}

// The same, in turn with the thread_local objects, and for `main` too. But GCC for Windows may free
// a thread's thread_local variables before it runs their destructors. So there, this is the
// function above, and an action must rely on `object` and not on the value of any thread_local.
template <void (*kAction)(void*)>
void at_thread_exit(void* object) {
#ifdef _WIN32
  after_thread_exit<kAction>(object);
#else
  thread_local const std::unique_ptr<void, void (*)(void*)> owner(object, kAction);
#endif
}

// For such an action that has to wait for other threads to end. Windows lets only one thread end at
// a time, so the wait would never be over. There, a new thread does the waiting.
void join_at_thread_exit(std::function<void()> join);

// ---- Files, by the C library's descriptors. Paths are UTF-8 on every system. ----

// The absolute path, without `.` and `..`. The file need not exist. Throws filesystem_error.
std::filesystem::path full_path(const std::filesystem::path& path);

int open_to_read(const std::filesystem::path& path);
std::int64_t read_at(int file, char* to, std::int64_t count, std::int64_t offset);
bool is_writable(const std::filesystem::path& path);

// Opens or makes a file for writing, and waits until no other writer has it.
int open_locked(const std::filesystem::path& path);

// Writes the open file at `from` to the disk, and then puts it in the place of `to`, atomically.
bool replace(int file, const std::filesystem::path& from, const std::filesystem::path& to);
bool sync_folder(const std::filesystem::path& folder);  // so that a rename survives a power cut

// ---- The terminal ----

bool stderr_is_terminal();  // one that takes ANSI's escape codes

// A signal can interrupt a call that waits, as on a network drive. The call is then made again.
auto retry(const auto& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace wick::os
