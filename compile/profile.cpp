// Dividing a launch's time among ops. profile.hpp has the idea.
#include "profile.hpp"

#include <algorithm>
#include <numeric>

#include "tracer.hpp"

namespace wick::compiler {

namespace {

// As in the CPU's kernels, a matmul's multiply-add counts as a sixteenth of an elementwise op.
double estimated_work(const Task& task) {
  int64_t elements = 1;
  for (size_t i = 0; i < task.outputs.size() + task.inputs.size(); ++i) {
    if (task.operand(i).is_view()) elements = std::max(elements, task.operand(i).layout.numel());
  }
  if (task.head.opcode != Opcode::matmul) return static_cast<double>(elements);
  const auto results = static_cast<double>(task.outputs[0].layout.numel());
  return results * (1 + static_cast<double>(task.inputs[0].layout.shape.back()) / 16);
}

}  // namespace

PlanProfile::PlanProfile(const Graph& as_queued) : elapsed_us_(as_queued.tasks.size()) {
  for (const Task& task : as_queued.tasks) work_.push_back(estimated_work(task));
}

void PlanProfile::attach_to(Graph& fused) {
  for (Task& task : fused.tasks) task.head.elapsed_us = &elapsed_us_[task.number];
}

void PlanProfile::charge(const Graph& fused, std::span<const int64_t> ops, double launch_us) {
  const auto kernel_of = [&](size_t number) {
    while (fused.fused_into[number] >= 0) number = fused.fused_into[number];
    return number;
  };
  std::vector<double> work_of_kernel(work_.size());
  for (size_t i = 0; i < work_.size(); ++i) work_of_kernel[kernel_of(i)] += work_[i];

  // Time that no timer covered, such as waiting for other threads, is shared in proportion.
  const double timed_us = std::reduce(elapsed_us_.begin(), elapsed_us_.end());
  for (size_t i = 0; i < ops.size() && timed_us > 0; ++i) {
    const size_t kernel = kernel_of(i);
    const double share = elapsed_us_[kernel] / timed_us * work_[i] / work_of_kernel[kernel];
    Tracer::charge(ops[i], share * launch_us);
  }
  std::ranges::fill(elapsed_us_, 0);
}

}  // namespace wick::compiler
