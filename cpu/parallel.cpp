// The thread pool. A loop is cut into fixed pieces, but any thread may run any piece.
//
// The obvious design gives piece i to thread i and waits for them all. That collapses on a busy
// machine: an op takes 50 µs, but a preempted thread gets its core back only milliseconds later,
// and every op waits that long. Here a piece belongs to nobody until a thread claims it. Thread i
// tries piece i first, whose data may still be in its cache, and then steals the following pieces:
//
//   piece                     0        1          2          3
//   all threads are running   caller   worker 1   worker 2   worker 3
//   worker 2 is preempted     caller   worker 1   worker 1   worker 3
//   all workers preempted     caller   caller     caller     caller
//
// So the caller waits only for pieces that have been started. The pieces are the same in every row
// of the table, so the result is bit-identical whichever threads run them.
#include "parallel.hpp"

#include <atomic>
#include <cfenv>
#include <chrono>
#include <deque>
#include <exception>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>
#include <wick/modes.hpp>

#include "float_mode.hpp"
#include "sleeper.hpp"
#include "system/system.hpp"

namespace wick::cpu {

namespace {

// Waking a thread takes tens of microseconds, as long as a small op, and within a training step
// the next op is seldom far off. So a thread polls for this long before it goes to sleep.
constexpr std::chrono::microseconds kPollingTime{200};

template <class Condition>
bool poll(const Condition& holds, void (*between_polls)()) {
  if (holds()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kPollingTime;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    between_polls();
  }
  return true;
}

// Tells the processor that this is a spin-wait, which frees the core for its other hardware thread.
void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// One parallel loop over 0..count, cut into equal pieces.
struct ParallelFor {
  void run_piece(int64_t i) const {
    (*body)(Context::of_this_thread(), count* i / pieces, count * (i + 1) / pieces);
  }

  const RangeBody* body;
  int64_t count;
  int64_t pieces;
};

// The workers of one calling thread. Each caller has its own pool, so none waits for another.
class ThreadPool {
 public:
  ~ThreadPool() {
    is_closing_ = true;
    for (WorkerSlot& slot : slots_) slot.sleeper.wake();
    for (WorkerSlot& slot : slots_) {
      if (slot.worker.joinable()) slot.worker.join();
    }
  }

  void grow_to(int64_t size) {
    for (int64_t i = std::ssize(slots_); i < size; ++i) {
      WorkerSlot& slot = slots_.emplace_back();
      try {
        if (i > 0)
          slot.worker = os::start_thread("wick-worker", [this, &slot, i] { serve(slot, i); });
      } catch (const std::system_error&) {
        // The system allows no more threads. The others will claim this slot's pieces.
      }
    }
  }

  void run(const ParallelFor& loop) {
    loop_ = loop;
    std::fegetenv(&float_mode_);
    control_bits_ = FloatMode::get();
    unfinished_ = loop.pieces;
    for (int64_t i = 1; i < loop.pieces; ++i) {
      slots_[i].is_open = true;
      slots_[i].sleeper.wake();
    }

    run_piece(0);
    int64_t done = 1;
    for (int64_t i = 1; i < loop.pieces; ++i) {
      if (!slots_[i].claim()) continue;
      run_piece(i);
      ++done;
    }
    unfinished_ -= done;

    // If the wait is long, a worker has probably been preempted. Sleeping frees this core for it.
    const auto is_finished = [this] { return unfinished_ == 0; };
    if (!poll(is_finished, relax)) {
      while (!is_finished()) caller_.sleep_unless(is_finished);
    }
    if (has_failed_) throw_first_error();
  }

 private:
  // Piece i of each loop, and the thread that tries it first. Slot 0 is the caller's. Each slot has
  // its own cache line, or a write to one would slow the thread polling the next (false sharing).
  struct alignas(64) WorkerSlot {
    bool claim() { return is_open && is_open.exchange(false); }

    std::atomic<bool> is_open = false;  // the piece is waiting to be claimed
    Sleeper sleeper;
    std::exception_ptr error;
    std::jthread worker;
  };

  void serve(WorkerSlot& slot, int64_t index) {
    detail::modes.is_single_threaded = true;
    const auto is_wanted = [&] { return slot.is_open || is_closing_; };
    while (!is_closing_) {
      // Spin first: a yield is a system call, and would delay an op that follows at once. After
      // a few microseconds, yield between polls, so that other threads can use the core.
      for (int spin = 0; spin < 256 && !is_wanted(); ++spin) relax();
      if (!poll(is_wanted, std::this_thread::yield)) slot.sleeper.sleep_unless(is_wanted);
      if (slot.claim()) run_from(index);
    }
  }

  // A worker may read `loop_` only between claiming a piece and counting it as finished. At any
  // other time the caller may have returned, and may be writing the next loop.
  void run_from(int64_t first) {
    // The rounding mode and flush-to-zero are per-thread settings, so copy the caller's. Otherwise
    // one half of a result could have its subnormals flushed, and the other half not.
    std::fesetenv(&float_mode_);
    if (FloatMode::get() != control_bits_)
      FloatMode::set(control_bits_);  // MinGW's leaves some out
    int64_t next = first;
    do {
      run_piece(next++);
    } while (next < loop_.pieces && slots_[next].claim());
    const int64_t left = unfinished_ -= next - first;
    if (left == 0) caller_.wake();
  }

  void run_piece(int64_t i) noexcept {
    try {
      loop_.run_piece(i);
    } catch (...) {
      slots_[i].error = std::current_exception();
      has_failed_ = true;
    }
  }

  // Throws the error of the lowest piece, which is the error that a single thread would have met.
  [[noreturn]] void throw_first_error() {
    has_failed_ = false;
    std::exception_ptr first;
    for (WorkerSlot& slot : slots_) {
      const std::exception_ptr error = std::exchange(slot.error, nullptr);
      if (!first) first = error;
    }
    std::rethrow_exception(first);
  }

  std::deque<WorkerSlot> slots_;  // a deque's elements never move, so workers can refer to them
  std::atomic<bool> is_closing_ = false;
  std::atomic<bool> has_failed_ = false;
  alignas(64) ParallelFor loop_{};
  std::fenv_t float_mode_{};
  FloatMode::Bits control_bits_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  Sleeper caller_;
};

using PoolOwner = std::unique_ptr<ThreadPool>;
thread_local PoolOwner* own_pool = nullptr;

// `fork` copies only the thread that calls it. The child's pool would have no workers, and joining
// them would hang. So the child abandons that pool, and makes a new one when it needs one.
[[maybe_unused]] const bool has_fork_handler = os::at_fork(nullptr, nullptr, [] {
  if (own_pool != nullptr) std::ignore = own_pool->release();
});

// The main thread's pool is destroyed before the globals, whose destructors may run ops.
void delete_pool(void* owner) {
  own_pool = nullptr;
  detail::modes.is_single_threaded = true;
  os::join_at_thread_exit([owner] { delete static_cast<PoolOwner*>(owner); });
}

ThreadPool& this_threads_pool() {
  if (own_pool == nullptr) os::at_thread_exit<delete_pool>(own_pool = new PoolOwner);
  if (!*own_pool) *own_pool = std::make_unique<ThreadPool>();
  return **own_pool;
}

}  // namespace

void run_in_threads(int64_t count, int64_t pieces, const RangeBody& body) {
  const ParallelFor loop{&body, count, pieces};
  if (detail::modes.is_single_threaded) {
    for (int64_t i = 0; i < pieces; ++i) loop.run_piece(i);
    return;
  }
  // Start all the workers now, even if this loop needs few, so that no later op waits for a start.
  ThreadPool& mine = this_threads_pool();
  mine.grow_to(std::max<int64_t>(pieces, get_num_threads()));
  const detail::Override<bool> in_a_piece(detail::modes.is_single_threaded, true);
  mine.run(loop);
}

}  // namespace wick::cpu
