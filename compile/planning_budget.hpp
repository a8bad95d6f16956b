// PlanningBudget: stops `compile` from making plans that are never used again.
//
// Making a plan takes as long as several eager steps, and pays only if later calls reuse the plan.
// An LSTM on sequences of a hundred different lengths would make a new plan at every call. So a
// call that makes a plan runs up a debt, and every other call repays a little. While the debt is
// over the limit, calls run eagerly. A large function whose calls never repeat is thus planned
// about once in 64 calls:
//
//   call    1  2  3  4  5 ... 68  69  70 ...
//           P  P  P  P  e      e   P   e         P makes a plan, and e is eager
//
// If the calls start to repeat, a planned call finds its plan in the cache and adds no debt. All
// the calls after it are then planned too.
#pragma once

#include <algorithm>
#include <cstdint>

namespace wick::compiler {

class PlanningBudget {
 public:
  bool is_spent() const { return debt_ > kMostDebt; }  // it changes only between calls

  bool has_planned() const { return planned_ > 0; }  // in this call

  void note_new_plan(int64_t instructions) { planned_ += instructions; }

  // A call costs its number of planned instructions, so a small function may try many shapes. The
  // cost is capped, so that even a huge function can plan three calls: its first step, its usual
  // step and its short last batch.
  void end_call() {
    if (planned_ == 0) {
      debt_ = std::max<int64_t>(debt_ - last_cost_ / kCallsToRepay, 0);
      return;
    }
    last_cost_ = std::min(planned_, kMostInstructions) * kCallsToRepay;
    debt_ += last_cost_;
    planned_ = 0;
  }

 private:
  static constexpr int64_t kCallsToRepay = 64;
  static constexpr int64_t kMostInstructions = 1000;
  static constexpr int64_t kMostDebt = 3 * kMostInstructions * kCallsToRepay;

  int64_t planned_ = 0;  // instructions, in this call
  int64_t last_cost_ = 0;
  int64_t debt_ = 0;
};

}  // namespace wick::compiler
