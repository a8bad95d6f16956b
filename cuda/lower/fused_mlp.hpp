// Lowering a TiledRun (core/tiled_run.hpp) to a fully fused MLP (kernels/fused_mlp.cuh).
#pragma once

#include "launch.hpp"
#include "tiled_run.hpp"

namespace wick::cuda {

// Accepts the instructions that the kernel has stages for, as long as they fit in a block's shared
// memory and registers.
RunFilter fused_mlp_filter(int64_t rows);

// Writing the kernel's source takes far longer than a launch, so that is done once, here. After
// that, `lower` only fills in the addresses and scalars.
class FusedMlpKernel {
 public:
  FusedMlpKernel(std::span<const Instruction> instructions, const TiledRun& run);  // borrows both
  void lower(Target& target) const;

 private:
  class Writer;

  struct Slot {
    Argument operand;
    int64_t first_sum = -1;  // for a sum over the batch: its offset in a block's partial sums
  };

  int64_t rows_;
  DType dtype_;
  int64_t height_ = 0;  // rows in a batch tile
  int64_t sums_ = 0;    // elements in all the sums over the batch
  std::vector<Slot> slots_;
  const Instruction* loss_ = nullptr;   // a cross_entropy
  const Instruction* check_ = nullptr;  // a check_value
  KernelCall start_{"fused_mlp.cuh", "FusedMlp"};
};

}  // namespace wick::cuda
