// Normalisation. Layer, RMS, group and batch norm are one computation over different dimensions:
//
//   c = x - mean(x)            (RMS norm skips this: c = x)
//   r = 1 / sqrt(mean(c^2) + eps)
//   y = c r weight + bias
//
// Each is a fused op (ops/fused.hpp). The definition is `plain_norm`, in ordinary ops. The fast
// path is a formula with reductions (core/program.hpp), which every backend runs as one kernel.
//
// Read next: norms.cpp, and batch_norm.cpp for the norm that also keeps running moments.
#pragma once

#include "fused_layer.hpp"

namespace wick::nn {

// The weight and the bias broadcast to x, or are undefined. The result is at least float32.
Tensor plain_norm(const Tensor& x, const Dims& dims, const Tensor& weight, const Tensor& bias,
                  double eps, bool centers = true);

inline constexpr DimSet kAllButLast = 0xFE;

// Whether the fused formulas can take x and `others`: a weight and a bias, which may be undefined.
inline bool suits_formula(const Tensor& x, std::initializer_list<Tensor> others) {
  const auto suits = [&](const Tensor& other) {
    return !other.defined() || (is_floating(other.dtype()) && other.device() == x.device());
  };
  return x.numel() > 0 && std::ranges::all_of(others, suits) && has_kernel(Opcode::map_reduce, x);
}

// In float32, the mean of numbers near 10000 is only accurate to about 0.001, which may be more
// than their spread. So the formulas compute the mean as an offset from an *origin*, the first
// element of each row. A large mean then costs no precision, and a constant row gives exactly 0.
// Returns a view of those first elements.
inline View origins_of(View x, DimSet dims) {
  x.layout.shape = without_dims(x.shape(), dims);
  return x;
}

// y with leading sizes of 1 up to x's rank, which a formula's reduced outputs must have.
inline View with_rank_of(const Tensor& y, const Tensor& x) {
  View view = view_of(y);
  while (view.layout.rank() < x.dim()) view.layout = view.layout.unsqueezed(0);
  return view;
}

inline Tensor ones_unless_given(const Tensor& weight, const Dims& shape, const Tensor& x) {
  return weight.defined() ? weight : ones(shape, options_of(x));
}

// An uninitialised tensor of the weight's shape, in x's compute type.
inline Tensor new_wide(const Tensor& weight, const Tensor& x) {
  return make_tensor(weight.shape(), compute_type(x.dtype()), x.device());
}

// No gradient depends on the bias's value, so the bias is not saved. A second derivative takes
// these zeros in its place.
inline Tensor placeholder_bias(const Tensor& weight, const Tensor& x) {
  return zeros_like(weight, {.dtype = compute_type(x.dtype()), .requires_grad = true});
}

}  // namespace wick::nn
