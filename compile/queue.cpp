// The queue and its cache of plans. compile.hpp has the idea.
#include <algorithm>
#include <mutex>
#include <unordered_set>
#include <wick/compile.hpp>
#include <wick/pool.hpp>

#include "plan.hpp"
#include "planning_budget.hpp"
#include "tracer.hpp"

namespace wick::detail {

using compiler::Plan;

class PlanQueue final : public Queue {
 public:
  void push(const Instruction& instruction) override {
    Backend& backend = instruction.output().storage->backend();
    if (&backend != backend_ || recording_.instructions() >= kLongest) flush();
    backend_ = &backend;
    if (backend.defer(instruction)) return;

    if (budget_.is_spent()) {
      if (run_or_skip(instruction) && failed_on_ == nullptr) failed_on_ = &backend;
      return;
    }
    // The user may change such memory, or look at it, right after this op. So it cannot wait.
    const auto may_change = [](const Argument& x) {
      return x.view != nullptr && x.view->storage->may_change_unseen();
    };
    const auto may_be_seen = [&](const Argument& y) {
      return may_change(y) ||
             (y.view->storage->is_exposed() && pointed_at_.contains(y.view->storage.get()));
    };
    if (std::ranges::any_of(instruction.inputs, may_change) ||
        std::ranges::any_of(instruction.outputs, may_be_seen)) {
      flush();
      return run_now(instruction);
    }
    recording_.append(instruction);
    if (instruction.opcode != Opcode::depend) ++waiting_;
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
    try {
      if (recording_.instructions() == 0) {
        stats_.launches += backend->launch_deferred() ? 1 : 0;
      } else if (!launch() && failed_on_ == nullptr) {
        failed_on_ = backend;
      }
    } catch (const std::bad_alloc&) {
      // Even to skip an instruction takes a little memory. How far the work got is not known.
      for (const compiler::Recording::Binding& binding : recording_.bindings()) {
        if (binding.is_new) binding.storage->abandon();
      }
      start_afresh();
      throw;
    }
    start_afresh();
  }

  // The first backend on which work has been skipped since this was last asked, if any.
  Backend* take_failed() { return std::exchange(failed_on_, nullptr); }

  // After the last flush of a call. While the budget is spent, plans that lie idle are dropped.
  // Their age counts only the calls that made a plan. Were eager calls to count, each of a few
  // sizes would lose its plan before the budget allowed one for the next.
  void end_call() {
    if (!pointed_at_.empty()) pointed_at_.clear();
    calls_ += budget_.has_planned() ? 1 : 0;
    budget_.end_call();
    while (budget_.is_spent() && !plans_.empty() &&
           calls_ - plans_.back().last_call > kMostIdleCalls) {
      plans_.pop_back();
    }
    stats_.plans_kept = std::ssize(plans_);
  }

  const CompileStats& stats() const { return stats_; }

 private:
  static constexpr int64_t kLongest = 8192;  // instructions in one plan
  static constexpr size_t kMostPlans = 32;
  static constexpr int64_t kMostIdleCalls = 8;

  struct KeptPlan {
    std::unique_ptr<Plan> plan;
    int64_t last_call = 0;  // that launched it
  };

  void start_afresh() {
    recording_.clear();
    waiting_ = 0;
    token_.reset();
  }

  // The most recently used comes first, so the usual search is one comparison, and there is no
  // hash to compute. The least recently used is the one to go.
  Plan& find_or_make_plan() {
    auto found = std::ranges::find_if(
        plans_, [this](const auto& kept) { return kept.plan->fits(recording_); });
    if (found == plans_.end()) {
      budget_.note_new_plan(recording_.instructions());
      if (plans_.size() == kMostPlans) plans_.pop_back();
      plans_.push_back({std::make_unique<Plan>(recording_)});
      found = plans_.end() - 1;
      ++stats_.plans_made;
    }
    std::rotate(plans_.begin(), found, found + 1);
    plans_.front().last_call = calls_;
    return *plans_.front().plan;
  }

  // Returns whether every instruction ran. Whatever goes wrong, each has run or has been skipped,
  // so no result is left to be read with no values in it.
  bool launch() {
    recording_.seal();
    const TraceSpan section = Tracer::section("plan");
    PendingErrors pending;
    for (const compiler::Recording::Binding& binding : recording_.bindings()) {
      if (!binding.storage->is_marked()) continue;
      // Unfused, a failed input spoils only what really depends on it.
      if (recording_.backend().failures()->failure_of(*binding.storage, pending)) {
        return run_in_turn(recording_.to_graph(), recording_);
      }
    }

    Plan* plan = nullptr;
    try {
      plan = &ready_plan();
    } catch (const OutOfMemoryError&) {  // eager mode needs less at once, and may get further
      arena_.reset();
      return run_in_turn(recording_.to_graph(), recording_);
    } catch (const std::exception&) {
      compiler::skip_all(recording_, Failure::from(std::current_exception()));
      return false;
    }
    const bool all_ran = plan->launch(recording_, pending);
    if (recording_.device().is_cpu()) arena_.reset();
    return all_ran;
  }

  Plan& ready_plan() {
    Plan& plan = find_or_make_plan();
    ++stats_.launches;
    stats_.queued = waiting_;
    stats_.launched = plan.size();
    if (modes.trace != nullptr) {
      show("as queued", Plan(recording_, Plan::Purpose::shown));
      show("as launched", plan);
    }

    // Only one plan runs at a time, so they all share one arena. A GPU's plans have its address
    // built in, so there it is kept. The CPU's go back to the allocator, for others to use.
    const Device device = recording_.device();
    if (!arena_ || arena_->device() != device || arena_->bytes() < plan.arena_bytes() ||
        device.is_cpu()) {
      arena_.emplace(device, plan.arena_bytes(), recording_.backend());
    }
    plan.reserve(recording_, arena_->memory());
    return plan;
  }

  static void show(const char* heading, const Plan& plan) {
    const TraceSpan section = Tracer::section(heading);
    for (std::string& line : plan.listing()) {
      Tracer::end(Tracer::begin(TraceEvent::Type::instruction, std::move(line)));
    }
  }

  compiler::Recording recording_;
  Backend* backend_ = nullptr;  // of the work that waits, here or with that backend
  int64_t waiting_ = 0;         // recorded instructions that need a kernel
  Backend* failed_on_ = nullptr;
  std::shared_ptr<void> token_;
  std::optional<Storage> arena_;
  std::unordered_set<const Storage*> pointed_at_;  // in this call
  std::vector<KeptPlan> plans_;
  compiler::PlanningBudget budget_;
  int64_t calls_ = 0;  // that have made a plan
  CompileStats stats_;
};

// A plan is changed by launching it, so threads cannot share one. Each call borrows a whole
// queue, plans and all; there are as many as there have ever been calls at once.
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
    pool.idle.reserve(++pool.made);  // so that giving a queue back cannot fail
    pool.idle.push_back(std::make_unique<PlanQueue>());
  }
  queue_ = std::move(pool.idle.back());
  pool.idle.pop_back();
  modes.queue = queue_.get();
}

void Queueing::finish() {
  if (!queue_) return;
  queue_->flush();
  if (Backend* backend = queue_->take_failed()) backend->failures()->report();
}

Queueing::~Queueing() {
  if (!queue_) return;
  // One exception is on its way already, so a failure of this work has to wait for a read.
  try {
    queue_->flush();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): its results are marked as lost
  }
  queue_->take_failed();
  queue_->end_call();
  modes.queue = nullptr;
  const std::lock_guard lock(pool_.mutex);
  pool_.idle.push_back(std::move(queue_));
}

}  // namespace wick::detail
