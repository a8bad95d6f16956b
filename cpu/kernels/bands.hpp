// Bands: a RowRun on the CPU (core/row_run.hpp).
//
// One instruction at a time, each layer of a batch of thousands streams its activations through
// memory, and the threads meet again after every one. Here each thread has a share of the rows, and
// takes a band of them at a time through the whole run. A band's activations stay in that core's
// L2 cache, and the threads meet once, to add up their sums.
//
// There are no kernels here. A band is the run's own instructions, with fewer rows in their views.
#pragma once

#include <memory>

#include "instruction.hpp"
#include "row_run.hpp"

namespace wick::cpu {

class Bands {
 public:
  static RunFilter filter(int64_t rows);

  Bands(std::span<const Instruction> instructions, const RowRun& run);  // both outlive it
  ~Bands();

  void run();

 private:
  class Share;

  std::span<const Instruction> instructions_;
  const RowRun& run_;
  int64_t height_;  // the most rows in a band
  int64_t work_ = 0;
  std::vector<std::unique_ptr<Share>> shares_;
};

}  // namespace wick::cpu
