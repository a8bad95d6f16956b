// The reduction instruction and its helpers, for ops that record their own backward function.
#pragma once

#include "pointwise.hpp"

namespace wick {

// Which dimensions of a shape are being reduced, and the shapes that result.
struct ReducedShape {
  ReducedShape(const Tensor& x, const Dims& chosen, bool keepdim);

  // A result, or its gradient, with each reduced dimension restored at a size of 1.
  Tensor unreduced(const Tensor& y) const { return y.shape() == kept ? y : y.reshape(kept); }

  Dims dims;
  Dims kept;          // the input's shape, with a 1 for each reduced dimension
  Dims result;        // `kept` with keepdim, and otherwise the shape without those dimensions
  int64_t count = 1;  // input elements for each output element
};

// The dtype of a sum or a product of x's elements. Integers and bools accumulate in int64.
inline DType reduction_type(const Tensor& x) {
  return kind_of(x.dtype()) <= Kind::integer ? DType::int64 : accumulated_type(x.dtype());
}

Tensor reduce(Opcode opcode, const Tensor& x, const ReducedShape& reduction, DType dtype);

// x minus its mean over `dims`, in ordinary ops. A constant x gives exactly 0 (statistics.cpp).
Tensor centered(const Tensor& x, const Dims& dims);

// In float64. With `centers`, it is the sum for `centered(x, dims)`.
Tensor sum_of_squares(const Tensor& x, const Dims& dims, bool keepdim, bool centers = false);

// Composed ops work in at least float32 throughout, and round to `dtype` once, at the end.
inline Tensor widened(const Tensor& x) { return x.to(compute_type(at_least_float(x.dtype()))); }
inline Tensor narrowed(const Tensor& y, DType dtype) {
  return y.to(accumulated_type(at_least_float(dtype)));
}

}  // namespace wick
