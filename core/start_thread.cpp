// A thread's signal mask and affinity. start_thread.hpp has the idea.
#include "start_thread.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>

namespace wick {

namespace {

// The caller blocks signals while it starts the thread, so that the thread inherits the mask. If
// the new thread set the mask itself, a signal could arrive first.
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

cpu_set_t cores_of_main_thread() {
  cpu_set_t cores{};
  sched_getaffinity(getpid(), sizeof cores, &cores);  // if it fails, the set stays empty
  return cores;
}

const cpu_set_t cores_at_start = cores_of_main_thread();

// The main thread's affinity stands for the process's, unless that thread has been pinned too.
void use_cores_of_process() {
  cpu_set_t cores = cores_of_main_thread();
  if (CPU_COUNT(&cores) == 1) cores = cores_at_start;
  sched_setaffinity(0, sizeof cores, &cores);  // an empty set is rejected, and changes nothing
}

}  // namespace

std::jthread start_thread(std::function<void(const std::stop_token&)> body) {
  const SignalsBlocked blocked;
  return std::jthread([body = std::move(body)](const std::stop_token& stop) {
    use_cores_of_process();
    body(stop);
  });
}

}  // namespace wick
