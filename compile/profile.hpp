// PlanProfile: charges the time of a plan's kernels to the ops that they came from, for a Trace.
//
// Under `compile`, an op takes a microsecond to queue its work, and the kernels run later. So the
// queue records which op sent each instruction, and a launch times each kernel. A fused kernel came
// from several instructions, whose times cannot be measured separately. The kernel's time is
// divided among them by an estimate of each instruction's arithmetic:
//
//   relu(x w' + b), for x [128, 784]      linear 98%, relu 2%
//
// A GPU's kernels run after the launch has returned, so their time is not seen here.
#pragma once

#include "graph.hpp"

namespace wick::compiler {

class PlanProfile {
 public:
  explicit PlanProfile(const Graph& as_queued);
  void attach_to(Graph& fused);  // points each task at its timer

  // Call after a launch that took `launch_us`. `ops` has each queued instruction's trace event.
  void charge(const Graph& fused, std::span<const int64_t> ops, double launch_us);

 private:
  std::vector<double> work_;        // by queued instruction
  std::vector<double> elapsed_us_;  // by the number of a task
};

}  // namespace wick::compiler
