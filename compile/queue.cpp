// The queue and its cache of plans. compile.hpp has the idea.
#include <algorithm>
#include <mutex>
#include <wick/compile.hpp>

#include "plan.hpp"
#include "tracer.hpp"

namespace wick::detail {

using compiler::Plan;

class PlanQueue final : public Queue {
 public:
  void push(const Instruction& instruction) override {
    const View& first = instruction.outputs.empty() ? instruction.input() : instruction.output();
    Queue* own = first.storage->backend().own_queue();
    if (own != elsewhere_) flush();
    elsewhere_ = own;
    if (own != nullptr) return own->push(instruction);

    const auto is_exposed = [](const Argument& x) {
      return x.view != nullptr && x.view->storage->is_exposed();
    };
    // The user may read or change exposed memory as soon as this op returns, so it cannot wait.
    if (std::ranges::any_of(instruction.inputs, is_exposed) ||
        std::ranges::any_of(instruction.outputs, is_exposed)) {
      flush();
      return first.storage->backend().run(instruction);
    }
    if (recording_.instructions() >= kLongest ||
        (recording_.instructions() > 0 && recording_.device() != first.storage->device())) {
      flush();
    }
    recording_.append(instruction);
  }

  bool holds(const Storage& storage) const override { return recording_.holds(storage); }

  void flush() override {
    if (elsewhere_ != nullptr) {
      ++stats_.launches;
      return std::exchange(elsewhere_, nullptr)->flush();
    }
    if (recording_.instructions() == 0) return;
    try {
      recording_.seal();
      launch(find_or_make_plan());
    } catch (...) {
      recording_.clear();
      throw;
    }
    recording_.clear();
  }

  const CompileStats& stats() const { return stats_; }

 private:
  static constexpr int64_t kLongest = 8192;  // instructions in one plan
  static constexpr size_t kMostPlans = 32;

  // The most recently used comes first, so the usual search is one comparison, and there is no
  // hash to compute. The least recently used is the one to go.
  Plan& find_or_make_plan() {
    auto found =
        std::ranges::find_if(plans_, [this](const auto& plan) { return plan->fits(recording_); });
    if (found == plans_.end()) {
      if (plans_.size() == kMostPlans) plans_.pop_back();
      plans_.push_back(std::make_unique<Plan>(recording_));
      found = plans_.end() - 1;
      ++stats_.plans_made;
      stats_.plans_kept = static_cast<int64_t>(plans_.size());
    }
    std::rotate(plans_.begin(), found, found + 1);
    return *plans_.front();
  }

  void launch(Plan& plan) {
    ++stats_.launches;
    stats_.queued = recording_.instructions();
    stats_.launched = plan.size();
    const TraceSpan section = Tracer::section("plan");
    if (modes.trace != nullptr) {
      show("as queued", Plan(recording_, /*optimize=*/false));
      show("as launched", plan);
    }

    // Only one plan runs at a time, so they all share one arena. A GPU's plans have its address
    // built in, so there it is kept. The CPU's go back to the allocator, for others to use.
    const Device device = recording_.device();
    if (!arena_ || arena_->device() != device || arena_->bytes() < plan.arena_bytes() ||
        device.is_cpu()) {
      arena_.emplace(device, plan.arena_bytes(), recording_.bindings().front().storage->backend());
    }
    try {
      plan.reserve(recording_, arena_->memory());
    } catch (const OutOfMemoryError&) {  // do as much as eager mode would have
      arena_.reset();
      return Plan(recording_, /*optimize=*/false).launch(recording_);
    }
    plan.launch(recording_);
    if (device.is_cpu()) arena_.reset();
  }

  static void show(const char* heading, const Plan& plan) {
    const TraceSpan section = Tracer::section(heading);
    for (std::string& line : plan.listing()) {
      Tracer::end(Tracer::begin(TraceEvent::Type::instruction, std::move(line)));
    }
  }

  compiler::Recording recording_;
  Queue* elsewhere_ = nullptr;  // the backend's own queue, while the waiting work is in that
  std::optional<Storage> arena_;
  std::vector<std::unique_ptr<Plan>> plans_;
  CompileStats stats_;
};

// A plan is changed by launching it, so threads cannot share one. Each call borrows a whole
// queue, plans and all; there are as many as there have ever been calls at once.
struct QueuePool {
  std::mutex mutex;
  std::vector<std::unique_ptr<PlanQueue>> idle;
};

std::shared_ptr<QueuePool> make_queue_pool() { return std::make_shared<QueuePool>(); }

CompileStats stats_of(QueuePool& pool) {
  const std::lock_guard lock(pool.mutex);
  return pool.idle.empty() ? CompileStats() : pool.idle.back()->stats();
}

Queueing::Queueing(QueuePool& pool) : pool_(pool) {
  if (modes.queue != nullptr) return;
  const std::lock_guard lock(pool.mutex);
  if (pool.idle.empty()) pool.idle.push_back(std::make_unique<PlanQueue>());
  queue_ = std::move(pool.idle.back());
  pool.idle.pop_back();
  modes.queue = queue_.get();
}

void Queueing::finish() {
  if (queue_) queue_->flush();
}

Queueing::~Queueing() {
  if (!queue_) return;
  try {
    queue_->flush();
  } catch (...) {
    defer_error(std::current_exception());  // one exception is on its way already
  }
  modes.queue = nullptr;
  const std::lock_guard lock(pool_.mutex);
  pool_.idle.push_back(std::move(queue_));
}

}  // namespace wick::detail
