// Fused ops: one instruction that does the work of many, on the backends that have a kernel for it.
//
// Such an op is first written in ordinary ops. That *definition* runs on any device, is what the
// tests hold each kernel to, and has derivatives of every order. The kernel is only a short cut:
//
//   if (!has_kernel(Opcode::remove_mean, x)) return op.result(definition(x));
//   const Tensor y = make_tensor(x.shape(), x.dtype(), x.device());
//   emit(Opcode::remove_mean, view_of(y), {argument(x)});
//   return op.record(y, wrt(x, rule_of(definition), x));
//
// docs/architecture.md has that op in full.
#pragma once

#include <wick/autograd.hpp>

#include "pointwise.hpp"

namespace wick {

// Whether the backend that holds x accepts this fused opcode.
inline bool has_kernel(Opcode fused, const Tensor& x) {
  // What `freeze` records will run on the CPU, wherever x is.
  if (storages_made != nullptr && !cpu_backend().accepts(fused)) return false;
  return detail::modes.fused && view_of(x).storage->backend().accepts(fused);
}

// The derivative rule that comes for free: run the definition after all, and differentiate that.
template <class Definition>
auto rule_of(Definition definition) {
  return [definition](const Tensor& dy, const Tensor& x) {
    const bool is_recorded = is_grad_enabled();
    const GradModeGuard recording(true);
    // A new node, at which the inner pass stops. Were it to stop at x, x's hooks would run twice.
    const Tensor input = is_recorded ? x.view(x.shape()) : x.detach().requires_grad_();
    return grad(definition(input), {input}, {.grad_outputs = {dy}, .create_graph = is_recorded})[0];
  };
}

}  // namespace wick
