// Context: everything that a kernel may use besides its operands. That means scratch memory,
// threads (parallel.hpp), and a way to report a bad index.
//
// A kernel gets all of these from the context that it is handed, so the caller decides how the
// kernel behaves. An ordinary op gets its thread's context. A frozen plan has a *real-time*
// context, which uses no other thread, throws no exception, and allocates its scratch in advance.
//
// Scratch memory is a stack: an allocation is one addition, and leaving the scope frees it. The
// amount that a kernel takes must depend only on shapes and scalars, never on the values in a
// tensor. A frozen plan can then learn the size of its stack from a single run.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "instruction.hpp"
#include "memory.hpp"
#include "passes.hpp"

namespace wick::cpu {

class Context {
 public:
  static Context& of_this_thread();
  static Context real_time() { return Context(/*is_real_time=*/true); }

  bool is_real_time() const { return is_real_time_; }

  // Resizes the stack to its peak use so far.
  void reserve_peak() { reserve(peak_); }

  // Throwing allocates, so a real-time context only notes that there was a fault.
  void report(const Fault& fault) {
    if (!is_real_time_) throw_fault(fault);
    has_fault_ = true;
  }
  bool take_fault() { return std::exchange(has_fault_, false); }

  // The passes of a `map_reduce` instruction, from a cache. The span is valid until the next call.
  std::span<const Pass> passes_for(const Instruction& instruction);

 private:
  template <class T>
  friend class Scratch;

  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  explicit Context(bool is_real_time) : is_real_time_(is_real_time) {}

  void reserve(int64_t lines) {
    stack_ = std::make_unique_for_overwrite<CacheLine[]>(lines);
    capacity_ = lines;
  }

  // What does not fit on the stack comes from the tensors' allocator.
  void* push(int64_t lines) {
    void* block = top_ + lines <= capacity_ ? static_cast<void*>(stack_.get() + top_)
                                            : allocate(lines * sizeof(CacheLine));
    top_ += lines;
    peak_ = std::max(peak_, top_);
    return block;
  }
  void pop(void* block, int64_t lines) {
    if (top_ > capacity_) release(static_cast<std::byte*>(block), lines * sizeof(CacheLine));
    top_ -= lines;
  }

  std::unique_ptr<CacheLine[]> stack_;
  int64_t capacity_ = 0;  // these three count cache lines
  int64_t top_ = 0;
  int64_t peak_ = 0;
  std::map<std::pair<uint64_t, unsigned>, std::vector<Pass>> passes_;
  bool is_real_time_;
  bool has_fault_ = false;
};

// An array on a context's stack, aligned to a cache line. Its elements are uninitialized unless a
// value is given.
template <class T>
class Scratch : public std::span<T> {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  Scratch(Context& context, int64_t count)
      : std::span<T>(static_cast<T*>(context.push(lines_for(count))), count), context_(context) {
    std::uninitialized_default_construct_n(this->data(), count);
  }
  Scratch(Context& context, int64_t count, const T& value) : Scratch(context, count) {
    std::ranges::fill(*this, value);
  }
  ~Scratch() { context_.pop(this->data(), lines_for(this->size())); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

 private:
  static int64_t lines_for(size_t count) { return count * sizeof(T) / 64 + 1; }

  Context& context_;
};

}  // namespace wick::cpu
