// A workspace's stack of memory, and how a kernel finds it. workspace.hpp has the idea.
#include "workspace.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <functional>
#include <thread>

namespace wick::cpu {

namespace {

// The usual ways to give a thread a pointer of its own may allocate, the first time that a thread
// uses them: `thread_local` does in a plug-in, and a POSIX key does if the host has many. So a
// running thread takes a seat in this hash table, at the bench that its id leads to.
struct alignas(64) Bench {
  std::array<Workspace::Seat, 4> seats;
};
std::array<Bench, 1024>& benches() {
  static std::array<Bench, 1024> all;
  return all;
}

auto& seats_of(std::thread::id thread) {
  return benches()[std::hash<std::thread::id>()(thread) % benches().size()].seats;
}

void clear_seats() {
  for (Bench& bench : benches()) {
    for (Workspace::Seat& seat : bench.seats) seat.thread = std::thread::id();
  }
}

constexpr int64_t lines_in(int64_t bytes) { return bytes / 64 + 1; }

}  // namespace

std::atomic<bool> Workspace::any_exists_ = false;

// Clearing the table maps its pages. A forked child must forget the threads that it does not have.
Workspace::Workspace() {
  [[maybe_unused]] static const int once =
      (clear_seats(), pthread_atfork(nullptr, nullptr, clear_seats));
  any_exists_ = true;
}

Workspace* Workspace::find() {
  const std::thread::id self = std::this_thread::get_id();
  for (const Seat& seat : seats_of(self)) {
    if (seat.thread.load(std::memory_order_relaxed) == self) return seat.workspace;
  }
  return nullptr;
}

// A bench is full only while four other threads with the same hash are all in the middle of a run.
Workspace::Use::Use(Workspace& workspace) {
  const std::thread::id self = std::this_thread::get_id();
  auto& seats = seats_of(self);
  for (size_t i = 0; seat_ == nullptr; ++i) {
    Seat& seat = seats[i % seats.size()];
    if (std::thread::id nobody; seat.thread.compare_exchange_strong(nobody, self)) seat_ = &seat;
  }
  seat_->workspace = &workspace;
}

Workspace::Use::~Use() { seat_->thread.store({}, std::memory_order_release); }

std::byte* Workspace::allocate(int64_t bytes) {
  const int64_t count = lines_in(bytes);
  const bool fits = top_ + count <= std::ssize(lines_);  // it does, except in the rehearsal
  Line* block = fits ? lines_.data() + top_ : new Line[count];
  if (fits) top_ += count;
  live_ += count;
  most_live_ = std::max(most_live_, live_);
  return block->bytes;
}

// A block that is freed out of turn leaves a hole, until its kernel has freed them all.
void Workspace::release(std::byte* block, int64_t bytes) noexcept {
  Line* const first = reinterpret_cast<Line*>(block);
  const int64_t count = lines_in(bytes);
  live_ -= count;
  if (std::less()(first, lines_.data()) || !std::less()(first, lines_.data() + lines_.size())) {
    delete[] first;
  } else if (first + count == lines_.data() + top_) {
    top_ -= count;
  }
  if (live_ == 0) top_ = 0;
}

// Twice as much allows for the holes. A sort may need more for other values than the example's: up
// to 16 KiB for each level of its recursion, of which 64 bits make at most 13.
void Workspace::end_rehearsal() {
  is_rehearsed_ = true;
  if (most_live_ > 0) lines_.resize(2 * most_live_ + 13 * lines_in(16 << 10));
}

}  // namespace wick::cpu
