// RecordedUpdate: the optimizer's part of a training step that `fit` replays.
//
// From one step to the next, an optimizer's instructions stay the same and only their scalars
// change: the learning rate, and Adam's bias corrections. To get the next scalars without a second
// copy of each optimizer's maths, this class calls the optimizer's `update` with no tensors. That
// call emits no instruction, and only passes its scalars to `emit_update`.
#pragma once

#include <wick/optim.hpp>

#include "program.hpp"

namespace wick::detail {

// Each of Wick's optimizers ends its `update` with this call. The arguments are as for
// `update_each` (ops/write.hpp).
void emit_update(const Program& program, std::span<const Tensor> tensors,
                 std::span<const Scalar> scalars);

class RecordedUpdate {
 public:
  // Only for exactly Wick's own types, since a subclass's `update` might do anything.
  static bool supports(const optim::Optimizer& optimizer);

  explicit RecordedUpdate(optim::Optimizer& optimizer);  // takes one real step
  void repeat();  // counts one more such step, and computes its scalars

  std::span<const Scalar> scalars() const { return scalars_; }  // of all its instructions, in order

 private:
  friend void emit_update(const Program& program, std::span<const Tensor> tensors,
                          std::span<const Scalar> scalars);

  // The parameters of one instruction share a group and a step count, so only the first is stored.
  struct Source {
    const TensorImpl* parameter;
    size_t group = 0;
    const OptimizerEntry* entry = nullptr;
  };

  optim::Optimizer* optimizer_;
  std::vector<Source> sources_;           // by instruction
  std::vector<OptimizerEntry*> stepped_;  // the parameters that had a gradient
  std::vector<Scalar> scalars_;
};

}  // namespace wick::detail
