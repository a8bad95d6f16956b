// Lowering a TiledRun (core/tiled_run.hpp) to the one kernel of kernels/bands.cuh.
#pragma once

#include "launch.hpp"
#include "tiled_run.hpp"

namespace wick::cuda {

// Takes what that kernel has stages for, for as long as a block has room for it.
RunFilter filter_for_bands(int64_t rows);

// Writing the kernel's source takes far longer than a launch, so that is done once, here. After
// that, `lower` only fills in the addresses and scalars.
class BandsKernel {
 public:
  BandsKernel(std::span<const Instruction> instructions, const TiledRun& run);  // both outlive it
  void lower(Target& target) const;

 private:
  class Writer;

  struct Slot {
    Argument operand;
    int64_t first_sum = -1;  // if it is a sum: where it starts, among those of a block
  };

  int64_t rows_;
  DType dtype_;
  int64_t height_ = 0;  // of a band
  int64_t sums_ = 0;    // elements, in all
  std::vector<Slot> slots_;
  const Instruction* loss_ = nullptr;   // a cross_entropy
  const Instruction* check_ = nullptr;  // a check_value
  KernelCall start_{"bands.cuh", "Bands"};
};

}  // namespace wick::cuda
