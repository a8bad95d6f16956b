// The gate that every write to an existing tensor passes.
#pragma once

#include "pointwise.hpp"

namespace wick {

void require_writable(const Tensor& target);  // throws if it is the user's const memory

// Refuses that too, and a target whose elements share memory, and tells the tape that its values
// will change.
void begin_write(const Tensor& target);

// `source`, or a copy of it if the write could change it before it has all been read. The very
// same elements are safe for an elementwise write, which reads each just before replacing it.
Operand apart_from(const Tensor& target, const Operand& source, bool elementwise = true);

// An optimizer's update: for each group of tensors,
//   the first few tensors <- program(all the tensors..., scalars...)
// It is not recorded. Groups of plain contiguous tensors all go in one instruction. A tensor that
// is only read may be 0-dim, if it is in every group. Returns how many instructions it took.
int64_t update_each(const Program& program, std::span<const Tensor> tensors,
                    std::span<const Scalar> scalars);

}  // namespace wick
