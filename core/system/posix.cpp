// system.hpp for Linux and macOS. Only Linux has affinity, and huge pages on request.
#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "system.hpp"

namespace wick::os {

namespace {

// The mask is inherited, and not set by the new thread, so that no signal can arrive before it is.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF})
      sigdelset(&all, own);
    pthread_sigmask(SIG_BLOCK, &all, &callers_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &callers_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t callers_;
};

#ifdef __linux__
// The main thread's affinity stands for the process's, since the caller may be pinned to one core.
cpu_set_t cores_of_main_thread() {
  cpu_set_t cores{};
  sched_getaffinity(getpid(), sizeof cores, &cores);  // if it fails, the set stays empty
  return cores;
}

const cpu_set_t cores_at_start = cores_of_main_thread();

// If the main thread has been pinned too, its cores at the start stand for the process's.
void set_up_thread(const char* name) {
  cpu_set_t cores = cores_of_main_thread();
  if (CPU_COUNT(&cores) == 1) cores = cores_at_start;
  sched_setaffinity(0, sizeof cores, &cores);  // it refuses an empty set
  pthread_setname_np(pthread_self(), name);
}
#else
void set_up_thread(const char* name) { pthread_setname_np(name); }
#endif

int open_file(const std::filesystem::path& path, int flags) {
  return retry([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); });
}

// On macOS, fsync stops at the disk's own cache. Some file systems there offer no more.
bool reach_disk(int file) {
#ifdef F_FULLFSYNC
  if (::fcntl(file, F_FULLFSYNC) == 0) return true;
#endif
  return retry([&] { return ::fsync(file); }) == 0;
}

}  // namespace

// A big block asks for 2 MiB pages: with 4 KiB ones, every row of a wide matrix would need a
// page-table entry of its own.
std::byte* allocate_aligned(int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  void* block = nullptr;
  if (posix_memalign(&block, bytes >= kHugePage ? kHugePage : 64, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePage) madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(block);
}

void free_aligned(std::byte* block) { std::free(block); }

int allowed_cores() {
#ifdef __linux__
  if (const cpu_set_t cores = cores_of_main_thread(); CPU_COUNT(&cores) > 0)
    return CPU_COUNT(&cores);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

std::jthread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  return std::jthread([name, body = std::move(body)] {
    set_up_thread(name);
    body();
  });
}

bool at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

void join_at_thread_exit(std::function<void()> join) { join(); }

std::filesystem::path full_path(const std::filesystem::path& path) {
  return std::filesystem::weakly_canonical("." / path);
}

// Without O_NONBLOCK, opening a pipe would wait for its writer.
int open_to_read(const std::filesystem::path& path) {
  return open_file(path, O_RDONLY | O_NONBLOCK);
}

int64_t read_at(int file, char* to, int64_t count, int64_t offset) {
  return retry([&] { return ::pread(file, to, count, offset); });
}

bool is_writable(const std::filesystem::path& path) { return ::access(path.c_str(), W_OK) == 0; }

// A writer that waited may find that the file it opened has since been renamed or removed, and then
// starts again.
int open_locked(const std::filesystem::path& path) {
  for (;;) {
    const int file = open_file(path, O_WRONLY | O_CREAT | O_NOFOLLOW);
    if (file < 0) return file;
    // Some cluster file systems have no locks, which is no reason to lose a run.
    retry([&] { return ::flock(file, LOCK_EX); });
    struct stat opened{};
    struct stat named{};
    if (::fstat(file, &opened) != 0 ||
        (::stat(path.c_str(), &named) == 0 && named.st_ino == opened.st_ino))
      return file;
    ::close(file);
  }
}

bool replace(int file, const std::filesystem::path& from, const std::filesystem::path& to) {
  return reach_disk(file) && ::rename(from.c_str(), to.c_str()) == 0;
}

bool sync_folder(const std::filesystem::path& folder) {
  const int file = open_file(folder, O_RDONLY);
  if (file < 0) return true;
  const bool is_synced = reach_disk(file) || errno == EINVAL;
  ::close(file);
  return is_synced;
}

bool stderr_is_terminal() { return ::isatty(STDERR_FILENO) == 1; }

}  // namespace wick::os
