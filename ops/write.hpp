// The checks that every write to an existing tensor must pass, and the optimizers' in-place update.
#pragma once

#include "pointwise.hpp"

namespace wick {

void require_writable(const Tensor& target);  // throws if it is the user's const memory

// Call this before writing to `target`. It throws for const memory, and for a target whose elements
// share memory. It then bumps the storage's version, so that the tape can tell that a saved tensor
// has changed.
void begin_write(const Tensor& target);

// Returns `source`, or a copy if writing to `target` could change it before all of it is read.
// An elementwise write whose source is exactly its target needs no copy, since it reads each
// element just before replacing it.
Operand without_overlap(const Tensor& target, const Operand& source, bool elementwise = true);

// An optimizer's update. `tensors` is a list of equal-sized groups, such as a parameter, its state
// and its gradient. For each group,
//
//   the first few tensors <- program(all the tensors..., scalars...)
//
// Nothing is recorded on the tape. Groups of contiguous tensors that need no conversion share one
// instruction. A tensor that is only read may be 0-dim, if it is 0-dim in every group. Returns the
// number of instructions emitted.
int64_t update_each(const Program& program, std::span<const Tensor> tensors,
                    std::span<const Scalar> scalars);

}  // namespace wick
