// Workspace: what the kernels get in place of the heap and of threads, while a frozen plan runs.
//
// A frozen plan uses the same kernels as any other, and those ask for scratch memory as they go. So
// the plan is rehearsed once, to see how much they ask for. From then on they are served from one
// block, as from a stack. A kernel that skips work for some values must not do so in the rehearsal.
#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>
#include <wick/dims.hpp>

namespace wick::cpu {

class Workspace {
 public:
  Workspace();

  // That of the frozen plan which this thread is running, or null.
  static Workspace* current() {
    return any_exists_.load(std::memory_order_acquire) ? find() : nullptr;
  }

  static bool is_rehearsing() { return current() != nullptr && !current()->is_rehearsed_; }

  struct Seat {
    std::atomic<std::thread::id> thread;
    Workspace* workspace = nullptr;
  };

  // Makes it the current one for a scope.
  class [[nodiscard]] Use {
   public:
    explicit Use(Workspace& workspace);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    Seat* seat_ = nullptr;
  };

  std::byte* allocate(int64_t bytes);
  void release(std::byte* block, int64_t bytes) noexcept;
  void end_rehearsal();

  // Its own T, in place of the thread's (cpu/scratch.hpp).
  template <class T>
  T& object() {
    static const char tag = 0;  // each T has one, at an address of its own
    for (const auto& [its_tag, made] : objects_) {
      if (its_tag == &tag) return *static_cast<T*>(made.get());
    }
    const std::shared_ptr<T> made(new T);  // NOLINT(modernize-make-shared): that would write zeros
    objects_.emplace_back(&tag, made);
    return *made;
  }

  bool has_fault = false;  // an exception would allocate, so a kernel sets this instead

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  static Workspace* find();
  static std::atomic<bool> any_exists_;

  bool is_rehearsed_ = false;
  std::vector<Line> lines_;
  int64_t top_ = 0;  // these three count lines
  int64_t live_ = 0;
  int64_t most_live_ = 0;
  std::vector<std::pair<const void*, std::shared_ptr<void>>> objects_;
};

}  // namespace wick::cpu
