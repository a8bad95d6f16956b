// The reduction instruction, for ops that record a derivative of their own.
#pragma once

#include "pointwise.hpp"

namespace wick {

// Which dimensions of a shape are being reduced, and the shapes that result.
struct ReducedShape {
  ReducedShape(const Tensor& x, const Dims& chosen, bool keepdim);

  // A result, or its gradient, with the reduced dimensions back in place as ones.
  Tensor unreduced(const Tensor& y) const { return y.shape() == kept ? y : y.reshape(kept); }

  Dims dims;
  Dims kept;          // the shape with a 1 for each of them
  Dims result;        // that, or the shape without them
  int64_t count = 1;  // inputs for each output
};

// The dtype of a sum or a product of x's elements. Integers and bools are counted in int64.
inline DType total_type(const Tensor& x) {
  return kind_of(x.dtype()) <= Kind::integer ? DType::int64 : accumulated_type(x.dtype());
}

Tensor reduce(Opcode opcode, const Tensor& x, const ReducedShape& reduction, DType dtype);

// x less its mean over `dims`, in ordinary ops. A constant gives exactly 0 (statistics.cpp).
Tensor centered(const Tensor& x, const Dims& dims);

Tensor sum_of_squares(const Tensor& x, const Dims& dims, bool keepdim);  // in float64

// Composed ops work in at least float32 throughout, and round to `dtype` once, at the end.
inline Tensor widened(const Tensor& x) { return x.to(compute_type(at_least_float(x.dtype()))); }
inline Tensor narrowed(const Tensor& y, DType dtype) {
  return y.to(accumulated_type(at_least_float(dtype)));
}

}  // namespace wick
