// Helpers for the layers that are fused ops (ops/fused.hpp) and also have a backward kernel.
#pragma once

#include "fused.hpp"

namespace wick::nn {

// Emits an instruction whose last input is `optional`, unless that is undefined.
inline void emit_fused(Opcode opcode, std::initializer_list<Argument> outputs,
                       detail::PooledVector<Argument> inputs, const Tensor& optional = {}) {
  if (optional.defined()) inputs.push_back(argument(optional));
  dispatch({.opcode = opcode, .outputs = outputs, .inputs = inputs, .tf32 = detail::modes.tf32});
}

// `values` [channels], if defined, in a shape that broadcasts to x [batch, channels, ...].
inline Tensor per_channel(const Tensor& values, const Tensor& x) {
  const Dims column = concatenated(x.size(1), Dims::filled(x.dim() - 2, 1));
  return values.defined() ? values.reshape(column) : values;
}

inline void require_shape(const char* what, const Tensor& x, const Dims& shape) {
  if (x.defined() && x.shape() != shape)
    fail<ShapeError>("the {} is {} but should be {}.", what, x.shape(), shape);
}

// A backward kernel records nothing on the tape, so its gradients cannot be differentiated again.
// Under `create_graph`, a joint backward function returns this instead. Like `backward_of`, it
// differentiates the definition, but here the definition has several inputs.
template <class Definition>
std::vector<Tensor> recorded_gradients(const BackwardContext& context, std::vector<Tensor> inputs,
                                       const Definition& definition) {
  std::vector<Tensor> needed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!context.needs_input_grad(i)) continue;
    inputs[i] = inputs[i].view(inputs[i].shape());  // a separate node, even if an input repeats
    needed.push_back(inputs[i]);
  }
  const AutocastGuard as_the_kernel_ran(false);
  const std::vector<Tensor> found = grad(
      definition(inputs), needed, {.grad_outputs = {context.grad_output()}, .create_graph = true});

  std::vector<Tensor> gradients(inputs.size());
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (context.needs_input_grad(i)) gradients[i] = found[next++];
  }
  return gradients;
}

}  // namespace wick::nn
