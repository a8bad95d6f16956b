// PlanningBudget: stops `compile` from making plans that are never used again.
//
// Making a plan takes as long as several eager steps, and pays only if later calls reuse the plan.
// An LSTM on sequences of a hundred different lengths would make a new plan at every call. So a
// call that makes a plan runs up a debt, and every other call repays a little. While the debt is
// over the limit, calls run eagerly.
//
// An eager call has no plan to look up, so it cannot tell whether a plan would have been reused. It
// estimates that from a *fingerprint*, a hash of the sizes of its results, which costs almost
// nothing. A fingerprint that is not among the recent ones adds to the debt. So a function whose
// sizes never repeat stops planning for good:
//
//   call    1  2  3  4  5  6  7 ...
//           P  P  P  P  e  e  e            P makes a plan, and e is eager
//
// Once the calls keep to a few sizes, about 64 calls repay the debt, and the next call is planned.
// If a planned call finds its plan in the cache, it adds no debt, and the call after it is planned
// too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace wick::compiler {

class PlanningBudget {
 public:
  PlanningBudget() { recent_.reserve(kRecentCalls + 1); }  // so that `end_call` cannot throw

  static constexpr int64_t kRecentCalls = 8;  // with distinct fingerprints

  bool is_spent() const { return debt_ > kMostDebt; }  // it changes only between calls

  void note_result(int64_t bytes) { fingerprint_ = fingerprint_ * 1'000'003 + bytes; }
  void note_new_plan(int64_t instructions) { planned_ += instructions; }

  // A call costs its number of planned instructions, so a small function may try many shapes. The
  // cost is capped, so that even a huge function can plan three calls: its first step, its usual
  // step and its short last batch.
  //
  // Returns whether the call was unlike the recent ones.
  bool end_call() {
    const bool is_new = std::erase(recent_, fingerprint_) == 0;
    recent_.push_back(std::exchange(fingerprint_, 0));
    if (std::ssize(recent_) > kRecentCalls) recent_.erase(recent_.begin());

    const int64_t planned = std::exchange(planned_, 0);
    if (planned > 0) {
      last_cost_ = std::min(planned, kMostInstructions) * kCallsToRepay;
      debt_ += last_cost_;
    } else if (is_new && is_spent()) {
      debt_ = std::min(debt_ + last_cost_ / kRecentCalls, kMostDebt + last_cost_);
    } else {
      debt_ = std::max<int64_t>(debt_ - last_cost_ / kCallsToRepay, 0);
    }
    return is_new || planned > 0;
  }

 private:
  static constexpr int64_t kCallsToRepay = 64;
  static constexpr int64_t kMostInstructions = 500;
  static constexpr int64_t kMostDebt = 3 * kMostInstructions * kCallsToRepay;

  std::vector<uint64_t> recent_;  // fingerprints, the latest last
  uint64_t fingerprint_ = 0;
  int64_t planned_ = 0;  // instructions, in this call
  int64_t last_cost_ = 0;
  int64_t debt_ = 0;
};

}  // namespace wick::compiler
