// The queue and its cache of plans. compile.hpp has the idea.
#include <algorithm>
#include <mutex>
#include <unordered_set>
#include <wick/compile.hpp>
#include <wick/pool.hpp>

#include "plan.hpp"
#include "planning_budget.hpp"
#include "replay.hpp"
#include "tracer.hpp"

namespace wick::detail {

using compiler::Plan;
using compiler::Recording;

class PlanQueue final : public Queue {
 public:
  void push(const Instruction& instruction) override {
    Backend& backend = instruction.output().storage->backend();
    if (&backend != backend_ || recording_.instructions() >= kLongest) flush();
    backend_ = &backend;
    if (backend.defer(instruction)) return;

    budget_.note_result(instruction.output().storage->bytes());
    if (budget_.is_spent() && !is_whole_) {
      if (run_or_skip(instruction) && failed_on_ == nullptr) failed_on_ = &backend;
      return;
    }
    // Through a raw pointer, the user may write or read an operand right after this op. Such an
    // instruction cannot be deferred.
    const auto may_change = [this](const Argument& x) {
      return x.view != nullptr && x.view->storage->may_change_unseen() &&
             std::ranges::count(steady_, x.view->storage.get()) == 0;
    };
    const auto may_be_seen = [&](const Argument& y) {
      return y.view->storage->is_exposed() &&
             (may_change(y) || pointed_at_.contains(y.view->storage.get()));
    };
    if (std::ranges::any_of(instruction.inputs, may_change) ||
        std::ranges::any_of(instruction.outputs, may_be_seen)) {
      flush();
      return run_now(instruction);
    }
    recording_.append(instruction);
    if (instruction.opcode != Opcode::depend) ++waiting_;
    if (modes.trace == nullptr) return;
    traced_ops_.resize(recording_.instructions() - 1, -1);  // the trace may have begun just now
    traced_ops_.push_back(Tracer::current_op());
  }

  bool holds(const Storage& storage) const override { return recording_.holds(storage); }

  void note_pointer_to(const Storage& storage) override { pointed_at_.insert(&storage); }

  std::weak_ptr<void> until_flush() override {
    if (!token_) token_ = make_pooled<char>();
    return token_;
  }

  void flush() override {
    Backend* backend = std::exchange(backend_, nullptr);
    if (backend == nullptr) return;
    is_whole_ = false;
    try {
      if (recording_.instructions() == 0) {
        stats_.launches += backend->launch_deferred() ? 1 : 0;
      } else {
        recording_.seal();
        launch(recording_);
      }
    } catch (const std::bad_alloc&) {
      reset();
      throw;
    }
    reset();
  }

  // For a replay. `take_kept` returns the recording of all the work queued since `start_keeping`,
  // or nothing if the queue was flushed in between.
  void start_keeping(std::span<const Storage* const> steady) {
    is_whole_ = true;
    steady_ = steady;
  }
  std::optional<Recording> take_kept() {
    if (!std::exchange(is_whole_, false) || recording_.instructions() == 0) return std::nullopt;
    recording_.seal();
    std::optional<Recording> kept = std::exchange(recording_, {});
    backend_ = nullptr;
    reset();
    return kept;
  }

  void launch(const Recording& recording) try {
    if (!run_or_skip_all(recording) && failed_on_ == nullptr) failed_on_ = &recording.backend();
  } catch (const std::bad_alloc&) {
    // Even skipping an instruction allocates a little. We cannot tell how much of the work ran, so
    // every new storage is abandoned.
    for (const Recording::Binding& binding : recording.bindings()) {
      if (binding.is_new) binding.storage->abandon();
    }
    throw;
  }

  // Throws if work has been skipped since this was last called, or since the last call ended.
  void report_failure() {
    if (failed_on_ != nullptr) std::exchange(failed_on_, nullptr)->failures()->report();
  }

  // Called after the last flush of a call. While the budget is spent, idle plans are evicted. A
  // plan's age counts only the calls that were unlike the recent ones. If all counted, a function
  // that cycles through a few sizes would lose each plan before the budget allowed the next.
  void end_call() {
    failed_on_ = nullptr;
    is_whole_ = false;
    steady_ = {};
    if (!pointed_at_.empty()) pointed_at_.clear();
    calls_ += budget_.end_call() ? 1 : 0;
    while (budget_.is_spent() && !plans_.empty() &&
           calls_ - plans_.back().last_call > compiler::PlanningBudget::kRecentCalls) {
      plans_.pop_back();
    }
    stats_.plans_kept = std::ssize(plans_);
  }

  const CompileStats& stats() const { return stats_; }

 private:
  static constexpr int64_t kLongest = 8192;  // instructions in one plan
  static constexpr size_t kMostPlans = 32;

  struct KeptPlan {
    std::unique_ptr<Plan> plan;
    int64_t number;
    int64_t last_call = 0;  // the value of `calls_` at the plan's last launch
  };

  void reset() {
    recording_.clear();
    waiting_ = 0;
    traced_ops_.clear();
    token_.reset();
  }

  // An LRU cache. The most recently used plan comes first, so a look-up is usually one comparison,
  // with no hash to compute. When the cache is full, the least recently used plan is evicted.
  Plan& find_or_make_plan(const Recording& recording) {
    auto found = std::ranges::find_if(plans_, [&](const auto& kept) {
      return kept.number == recording.plan_number || kept.plan->fits(recording);
    });
    if (found == plans_.end()) {
      budget_.note_new_plan(recording.instructions());
      if (plans_.size() == kMostPlans) plans_.pop_back();
      plans_.push_back({std::make_unique<Plan>(recording), stats_.plans_made});
      found = plans_.end() - 1;
      ++stats_.plans_made;
    }
    std::rotate(plans_.begin(), found, found + 1);
    plans_.front().last_call = calls_;
    recording.plan_number = plans_.front().number;
    return *plans_.front().plan;
  }

  // Returns whether every instruction ran. Whatever goes wrong, each instruction is either run or
  // marked as skipped, so the user can never read an uninitialized result.
  bool run_or_skip_all(const Recording& recording) {
    const TraceSpan section = Tracer::section("plan");
    PendingErrors pending;
    for (const Recording::Binding& binding : recording.bindings()) {
      if (!binding.storage->is_marked()) continue;
      // An input has failed. Run without fusion, so that only the results that depend on it fail.
      if (recording.backend().failures()->failure_of(*binding.storage, pending)) {
        return run_in_turn(recording.to_graph(), recording);
      }
    }

    Plan* plan = nullptr;
    try {
      plan = &ready_plan(recording);
    } catch (const OutOfMemoryError&) {  // eager mode needs less at once, and may succeed
      arena_.reset();
      return run_in_turn(recording.to_graph(), recording);
    } catch (const std::exception&) {
      compiler::skip_all(recording, Failure::from(std::current_exception()));
      return false;
    }
    const double start_us = modes.trace != nullptr ? Tracer::now_us() : 0;
    const bool all_ran = plan->launch(recording, pending);
    if (modes.trace != nullptr) plan->charge(traced_ops_, Tracer::now_us() - start_us);
    if (recording.device().is_cpu()) arena_.reset();
    return all_ran;
  }

  Plan& ready_plan(const Recording& recording) {
    Plan& plan = find_or_make_plan(recording);
    ++stats_.launches;
    stats_.queued = waiting_;
    stats_.launched = plan.size();
    if (modes.trace != nullptr) {
      show("as queued", [&] { return Plan(recording, Plan::Purpose::shown).listing(recording); });
      show("as launched", [&] { return plan.listing(recording); });
    }

    // Only one plan runs at a time, so all plans share one arena. A GPU's plans have the arena's
    // address built in, so a GPU keeps it. On the CPU it is freed after each launch.
    const Device device = recording.device();
    if (!arena_ || arena_->device() != device || arena_->bytes() < plan.arena_bytes() ||
        device.is_cpu()) {
      arena_.emplace(device, plan.arena_bytes(), recording.backend());
    }
    plan.reserve(recording, arena_->memory());
    return plan;
  }

  static void show(const char* heading, const auto& listing) {
    const TraceSpan section = Tracer::section(heading);
    for (std::string& line : listing()) {
      Tracer::end(Tracer::begin(TraceEvent::Type::instruction, std::move(line)));
    }
  }

  Recording recording_;
  bool is_whole_ = false;  // the recording is to be kept, and has all of this call's work so far
  std::span<const Storage* const> steady_;  // see `run_and_record`
  Backend* backend_ = nullptr;       // of the pending work, whether recorded here or deferred
  int64_t waiting_ = 0;              // recorded instructions that need a kernel
  std::vector<int64_t> traced_ops_;  // under a Trace: the op that sent each instruction
  Backend* failed_on_ = nullptr;
  std::shared_ptr<void> token_;
  std::optional<Storage> arena_;
  std::unordered_set<const Storage*> pointed_at_;  // the user got a pointer in this call
  std::vector<KeptPlan> plans_;
  compiler::PlanningBudget budget_;
  int64_t calls_ = 0;  // counts only the calls that were unlike the recent ones
  CompileStats stats_;
};

// Launching a plan modifies it, so threads cannot share one. Each call borrows a whole queue, with
// its plans, from this pool. The pool grows to the largest number of concurrent calls.
struct QueuePool {
  std::mutex mutex;
  std::vector<std::unique_ptr<PlanQueue>> idle;
  size_t made = 0;
};

std::shared_ptr<QueuePool> make_queue_pool() { return std::make_shared<QueuePool>(); }

CompileStats stats_of(QueuePool& pool) {
  const std::lock_guard lock(pool.mutex);
  return pool.idle.empty() ? CompileStats() : pool.idle.back()->stats();
}

Queueing::Queueing(QueuePool& pool) : pool_(pool) {
  if (modes.queue != nullptr) return;
  const std::lock_guard lock(pool.mutex);
  if (pool.idle.empty()) {
    pool.idle.reserve(++pool.made);  // so that returning a queue to the pool cannot fail
    pool.idle.push_back(std::make_unique<PlanQueue>());
  }
  queue_ = std::move(pool.idle.back());
  pool.idle.pop_back();
  modes.queue = queue_.get();
}

void Queueing::finish() {
  if (!queue_) return;
  queue_->flush();
  queue_->report_failure();
}

Queueing::~Queueing() {
  if (!queue_) return;
  // Work is left in the queue only if an exception is in flight. A second one cannot be thrown, so
  // a failure of this work stays pending until a read.
  try {
    queue_->flush();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): its results are marked as lost
  }
  queue_->end_call();
  modes.queue = nullptr;
  const std::lock_guard lock(pool_.mutex);
  pool_.idle.push_back(std::move(queue_));
}

}  // namespace wick::detail

namespace wick::compiler {

std::optional<Recording> run_and_record(detail::QueuePool& pool,
                                        std::span<const Storage* const> steady,
                                        const std::function<void()>& function) {
  detail::Queueing queueing(pool);
  auto& queue = static_cast<detail::PlanQueue&>(*detail::modes.queue);
  queue.start_keeping(steady);
  function();
  std::optional<Recording> recording = queue.take_kept();
  if (recording) queue.launch(*recording);
  queueing.finish();
  return recording;
}

void launch_again(detail::QueuePool& pool, const Recording& recording) {
  pool.idle.back()->launch(recording);
  pool.idle.back()->report_failure();
}

}  // namespace wick::compiler
