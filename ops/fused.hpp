// Fused ops: one instruction that does the work of many, on the backends that have a kernel for it.
//
// A fused op is first written in ordinary ops. That reference implementation, its *definition*,
// runs on any device and has derivatives of every order, and the tests compare each kernel with it.
// The kernel is only an optimization:
//
//   if (!has_kernel(Opcode::remove_mean, x)) return op.result(definition(x));
//   const Tensor y = make_tensor(x.shape(), x.dtype(), x.device());
//   emit(Opcode::remove_mean, view_of(y), {argument(x)});
//   return op.record(y, wrt(x, backward_of(definition), x));
//
// docs/architecture.md has that op in full.
#pragma once

#include <wick/autograd.hpp>

#include "pointwise.hpp"

namespace wick {

// What `freeze` or `export_c` records will run somewhere else, so while they record, this says
// which fused opcodes that place has.
using OpcodeFilter = bool (*)(Opcode);
inline constinit thread_local OpcodeFilter frozen_accepts = nullptr;

// Whether the backend that holds x accepts this fused opcode.
inline bool has_kernel(Opcode fused, const Tensor& x) {
  if (frozen_accepts != nullptr && !frozen_accepts(fused)) return false;
  return detail::modes.fused && view_of(x).storage->backend().accepts(fused);
}

// A backward function derived from the definition: it runs the definition on the saved input, and
// lets autograd differentiate that. So a fused op needs no hand-written backward pass.
template <class Definition>
auto backward_of(Definition definition) {
  return [definition](const Tensor& dy, const Tensor& x) {
    const bool is_recorded = is_grad_enabled();
    const GradModeGuard recording(true);
    // The inner backward pass stops at this new node. Stopping at x would run x's hooks twice.
    const Tensor input = is_recorded ? x.view(x.shape()) : x.detach().requires_grad_();
    return grad(definition(input), {input}, {.grad_outputs = {dy}, .create_graph = is_recorded})[0];
  };
}

}  // namespace wick
