// The threads that share an op: the work is cut in a fixed way, but any thread may do any piece.
//
// The obvious design gives piece i to thread i and waits for them all. It collapses on a busy
// machine: an op takes 50 µs, but a thread that has lost its core gets it back milliseconds later,
// and every op waits that long. Here a piece belongs to nobody until a thread claims it. Thread i
// tries piece i first, whose data may still be in its cache, and then the pieces after it:
//
//   piece                     0        1          2          3
//   all have a core           caller   worker 1   worker 2   worker 3
//   worker 2 has none         caller   worker 1   worker 1   worker 3
//   no worker has one         caller   caller     caller     caller
//
// So the caller waits only for pieces that have been started. The pieces are the same in each row,
// and therefore so is every bit of the result.
#include "parallel.hpp"

#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <deque>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>
#include <wick/modes.hpp>

#include "sleeper.hpp"
#include "start_thread.hpp"

namespace wick::cpu {

namespace {

// Waking a thread takes tens of microseconds, as long as a small op, and within a training step
// the next op is seldom far off. So a thread polls for this long before it goes to sleep.
constexpr std::chrono::microseconds kPollingTime{200};

template <class Condition>
bool poll(const Condition& holds, void (*between_looks)()) {
  if (holds()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    between_looks();
  }
  return true;
}

// Tells the processor that this loop only waits, which frees the core for its other hardware
// thread.
void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

struct Job {
  void run_piece(int64_t i) const {
    (*body)(Context::of_this_thread(), count* i / pieces, count * (i + 1) / pieces);
  }

  const RangeBody* body;
  int64_t count;
  int64_t pieces;
};

// One calling thread's workers. Each caller has a team of its own, so callers never wait for each
// other.
class Team {
 public:
  ~Team() {
    is_closing_ = true;
    for (Slot& slot : slots_) slot.sleeper.wake();
    for (Slot& slot : slots_) {
      if (slot.worker.joinable()) slot.worker.join();
    }
  }

  void grow_to(int64_t size) {
    for (int64_t i = std::ssize(slots_); i < size; ++i) {
      Slot& slot = slots_.emplace_back();
      try {
        if (i > 0) slot.worker = start_thread([this, &slot, i](const auto&) { serve(slot, i); });
      } catch (const std::system_error&) {
        // The system allows no more threads. The others will claim this slot's pieces.
      }
    }
  }

  void run(const Job& job) {
    job_ = job;
    std::fegetenv(&float_mode_);
    unfinished_ = job.pieces;
    for (int64_t i = 1; i < job.pieces; ++i) {
      slots_[i].is_open = true;
      slots_[i].sleeper.wake();
    }

    run_piece(0);
    int64_t done = 1;
    for (int64_t i = 1; i < job.pieces; ++i) {
      if (!slots_[i].claim()) continue;
      run_piece(i);
      ++done;
    }
    unfinished_ -= done;

    // If the wait is long, a worker has probably lost its core, and by sleeping we offer it ours.
    const auto is_finished = [this] { return unfinished_ == 0; };
    if (!poll(is_finished, relax)) {
      while (!is_finished()) caller_.sleep_unless(is_finished);
    }
    if (has_failed_) throw_first_error();
  }

 private:
  // Piece i of each job, and the thread that tries it first. Slot 0 is the caller's. Each has a
  // cache line to itself, or a write to one slot would disturb the thread that polls the next.
  struct alignas(64) Slot {
    bool claim() { return is_open && is_open.exchange(false); }

    std::atomic<bool> is_open = false;  // the piece is waiting to be claimed
    Sleeper sleeper;
    std::exception_ptr error;
    std::jthread worker;
  };

  void serve(Slot& slot, int64_t index) {
#ifdef __linux__
    pthread_setname_np(pthread_self(), "wick-worker");
#endif
    detail::modes.works_alone = true;
    const auto is_wanted = [&] { return slot.is_open || is_closing_; };
    while (!is_closing_) {
      // A yield is a system call, and would delay the start of an op that follows at once. After a
      // few microseconds the worker yields between looks, so it keeps no other thread from the
      // core.
      for (int look = 0; look < 256 && !is_wanted(); ++look) relax();
      if (!poll(is_wanted, std::this_thread::yield)) slot.sleeper.sleep_unless(is_wanted);
      if (slot.claim()) run_from(index);
    }
  }

  // A worker may read the job only between claiming a piece and counting it as finished. At any
  // other time the caller may have returned, and be writing the next job.
  void run_from(int64_t first) {
    // Rounding and flush-to-zero are settings of a thread. Without the caller's, one half of a
    // result could have its tiny values flushed, and the other half not.
    std::fesetenv(&float_mode_);
    int64_t next = first;
    do {
      run_piece(next++);
    } while (next < job_.pieces && slots_[next].claim());
    const int64_t left = unfinished_ -= next - first;
    if (left == 0) caller_.wake();
  }

  void run_piece(int64_t i) noexcept {
    try {
      job_.run_piece(i);
    } catch (...) {
      slots_[i].error = std::current_exception();
      has_failed_ = true;
    }
  }

  // First by position and not by time, so that it is the error which one thread would have met.
  [[noreturn]] void throw_first_error() {
    has_failed_ = false;
    std::exception_ptr first;
    for (Slot& slot : slots_) {
      const std::exception_ptr error = std::exchange(slot.error, nullptr);
      if (!first) first = error;
    }
    std::rethrow_exception(first);
  }

  std::deque<Slot> slots_;  // a deque never moves its elements, so a worker can keep a reference
  std::atomic<bool> is_closing_ = false;
  std::atomic<bool> has_failed_ = false;
  alignas(64) Job job_{};
  std::fenv_t float_mode_{};
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  Sleeper caller_;
};

thread_local Team* team = nullptr;

// `fork` copies only the thread that calls it. The child's team would have no workers, and joining
// them would hang, so the child abandons that team and makes another when it needs one.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { team = nullptr; });

Team& this_threads_team() {
  if (team == nullptr) {
    struct Cleanup {
      // The main thread's team goes before the destructors of globals run, and those may run ops.
      ~Cleanup() {
        delete std::exchange(team, nullptr);
        detail::modes.works_alone = true;
      }
    };
    thread_local const Cleanup cleanup;
    team = new Team;
  }
  return *team;
}

}  // namespace

void run_in_threads(int64_t count, int64_t pieces, const RangeBody& body) {
  const Job job{&body, count, pieces};
  if (detail::modes.works_alone) {
    for (int64_t i = 0; i < pieces; ++i) job.run_piece(i);
    return;
  }
  // All the workers start now, though this job may need few, so that no later op pays for one.
  Team& mine = this_threads_team();
  mine.grow_to(std::max<int64_t>(pieces, get_num_threads()));
  const detail::Override<bool> in_a_piece(detail::modes.works_alone, true);
  mine.run(job);
}

}  // namespace wick::cpu
