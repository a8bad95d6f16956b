// compile: one line around a training step, to fuse its instructions and plan its memory.
//
//   auto step = compile([&](const Tensor& x, const Tensor& y) { ...; return loss; });
//
// Other systems record a function once and replay the recording, which freezes whatever the host
// did on that call: a branch, a learning rate, a dropout seed. Wick runs your function on *every*
// call, but queues the instructions instead of running them. When the function returns, or reads
// a value, the queue's structure is looked up in a cache of *plans*, or optimized queues:
//
//   queue -> seen before? -- no --> drop dead code, fuse, place temporaries -> plan
//                 |                                                             |
//                yes --> give the plan this call's addresses and scalars, and launch it
//
// So nothing can go stale. Two things differ from eager mode. One is rounding. The other is when a
// bad value, such as a label out of range, is reported: when the function returns or, on a GPU or a
// server, at a later read. The queue belongs to the calling thread, so call synchronize() before
// handing a tensor to another thread from inside the function.
//
// Read next: queue.cpp, then graph.hpp.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>
#include <wick/modes.hpp>

namespace wick {

// How often a compiled function has run, and how much fusion saved.
struct CompileStats {
  std::int64_t launches = 0;
  std::int64_t plans_made = 0;  // if this grows as fast as `launches`, no plan is being reused
  std::int64_t plans_kept = 0;
  std::int64_t queued = 0;    // instructions in the last launch, before fusion
  std::int64_t launched = 0;  // and after fusion
};

namespace detail {

class PlanQueue;
struct QueuePool;
std::shared_ptr<QueuePool> make_queue_pool();
CompileStats stats_of(QueuePool& pool);

// While a Queueing exists, this thread's instructions are queued. A nested one does nothing.
class Queueing {
 public:
  explicit Queueing(QueuePool& pool);
  ~Queueing();  // after an exception, runs the work queued so far, as eager mode would have
  Queueing(const Queueing&) = delete;
  Queueing& operator=(const Queueing&) = delete;

  void finish();  // runs the queue, and throws if an instruction is known to have failed

 private:
  QueuePool& pool_;
  std::unique_ptr<PlanQueue> queue_;
};

}  // namespace detail

// A compiled function. Copies share their plans, and several threads may call it at once.
template <class Function>
class Compiled {
 public:
  explicit Compiled(Function function) : function_(std::move(function)) {}

  // Runs the function with its instructions queued, and then launches their plan.
  template <class... Args>
  decltype(auto) operator()(Args&&... args) const {
    detail::Queueing queueing(*pool_);
    if constexpr (std::is_void_v<std::invoke_result_t<Function&, Args...>>) {
      function_(std::forward<Args>(args)...);
      queueing.finish();
    } else {
      decltype(auto) result = function_(std::forward<Args>(args)...);
      queueing.finish();
      return result;
    }
  }

  // Of the calls so far. Calls that run at the same time each have their own plans, and then this
  // counts the set that the latest call used.
  CompileStats stats() const { return detail::stats_of(*pool_); }

 private:
  mutable Function function_;  // as in std::function: a `mutable` lambda or a module may be called
  std::shared_ptr<detail::QueuePool> pool_ = detail::make_queue_pool();
};

// Wraps a function of any signature. Nothing runs until the result is called.
template <class Function>
Compiled<Function> compile(Function function) {
  return Compiled<Function>(std::move(function));
}

}  // namespace wick
