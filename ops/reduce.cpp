// Reductions: many elements in, one out.
//
// Broadcasting and summing are each other's backward pass: the gradient of a sum is a broadcast,
// and the gradient of a broadcast is a sum.
//
// Read next: matmul.cpp, where every input element affects many elements of the result.
#include "reduce.hpp"

namespace wick {

namespace {

// For each element along the last dimension, the product of all the other elements. Dividing the
// whole product by the element would fail at 0, so this recurses on pairs instead:
//
//   x                    [a, b, c, d]
//   products of pairs    [a c, b d]
//   solve that row       [b d, a c]
//   times the partner    [(b d) c, (a c) d, (b d) a, (a c) b]
Tensor product_of_others(const Tensor& x) {
  const int64_t n = x.size(-1);
  if (n <= 1) return ones_like(x);
  const Tensor even = n % 2 == 0 ? x : cat({x, ones_like(x.narrow(-1, 0, 1))}, -1);
  const int64_t half = even.size(-1) / 2;
  const Tensor a = even.narrow(-1, 0, half);
  const Tensor b = even.narrow(-1, half, half);
  const Tensor rest = product_of_others(a * b);
  return cat({rest * b, rest * a}, -1).narrow(-1, 0, n);
}

// `amax` and `amin`. The gradient is split evenly among the elements that equal the result.
Tensor extremum(const char* name, Opcode opcode, const Tensor& x, const Dims& dims, bool keepdim) {
  const Op op(name, x);
  require_real(x.dtype());
  const ReducedShape reduction(x, dims, keepdim);
  if (reduction.count == 0) {
    fail<ShapeError>("dimensions {} of {} hold no elements.", dims, x.shape());
  }
  const auto backward = [reduction](const Tensor& dy, const Tensor& input, const Tensor& y) {
    const Tensor chosen = logical_or(input == reduction.unreduced(y), input.isnan());
    return where(chosen, reduction.unreduced(dy) / chosen.sum(reduction.dims, true), 0);
  };
  return op.record(reduce(opcode, x, reduction, x.dtype()), wrt(x, backward, x, saved_result));
}

// `any` and `all`. In bool arithmetic a sum is an OR and a product is an AND. That also gives the
// right answers for an empty input: `any` is false, and `all` is true.
Tensor any_all(const char* name, Opcode opcode, const Tensor& x, const Dims& dims, bool keepdim) {
  const Op op(name, x);
  const DType dtype = x.dtype() == DType::uint8 ? DType::uint8 : DType::bool_;  // as in PyTorch
  const ReducedShape reduction(x, dims, keepdim);
  return op.result(reduce(opcode, x.to(DType::bool_), reduction, DType::bool_).to(dtype));
}

}  // namespace

ReducedShape::ReducedShape(const Tensor& x, const Dims& chosen, bool keepdim)
    : dims(wrap_dims(chosen, x.dim())), kept(x.shape()) {
  for (int64_t d = 0; d < kept.size(); ++d) {
    const bool is_reduced = dims.contains(d);
    if (is_reduced) count *= std::exchange(kept[d], 1);
    if (!is_reduced || keepdim) result.push_back(kept[d]);
  }
}

Tensor reduce(Opcode opcode, const Tensor& x, const ReducedShape& reduction, DType dtype) {
  Tensor y = make_tensor(reduction.result, dtype, x.device());
  emit(opcode, view_of(y).with(Layout::contiguous(reduction.kept)), {view_of(x)});
  return y;
}

// y = x[0] + ... + x[n-1], so every dx[i] is dy. That gradient is a view of dy, not a copy:
// `unreduced` gives dy a size of 1 in each summed dimension, and `expand` broadcasts along those
// dimensions. With `keepdim`, the result and dy already have the sizes of 1.
Tensor Tensor::sum(const Dims& dims, bool keepdim) const {
  const Op op("sum", *this);
  const ReducedShape reduction(*this, dims, keepdim);
  return op.record(reduce(Opcode::sum, *this, reduction, reduction_type(*this)),
                   wrt(*this, [reduction, shape = shape()](const Tensor& dy) {
                     return reduction.unreduced(dy).expand(shape);
                   }));
}

// y = sum(x) / n, so every dx[i] is dy / n.
Tensor Tensor::mean(const Dims& dims, bool keepdim) const {
  const Op op("mean", *this);
  if (!is_complex(dtype())) require_floating(*this);
  const ReducedShape reduction(*this, dims, keepdim);
  return op.record(reduce(Opcode::mean, *this, reduction, reduction_type(*this)),
                   wrt(*this, [reduction, shape = shape()](const Tensor& dy) {
                     return reduction.unreduced(dy / reduction.count).expand(shape);
                   }));
}

// The derivative with respect to one factor is the product of the other factors.
Tensor Tensor::prod(const Dims& dims, bool keepdim) const {
  const Op op("prod", *this);
  const ReducedShape reduction(*this, dims, keepdim);
  const auto backward = [reduction](const Tensor& dy, const Tensor& x) {
    if (x.numel() <= 1) return dy.sum().expand(x.shape());
    Dims order;  // the reduced dimensions go last, to be flattened into one
    for (const int64_t d : x.all_dims()) {
      if (!reduction.dims.contains(d)) order.push_back(d);
    }
    for (const int64_t d : reduction.dims) order.push_back(d);
    Dims inverse = order;
    for (int64_t d = 0; d < order.size(); ++d) inverse[order[d]] = d;
    const Tensor moved = x.to(compute_type(x.dtype())).permute(order);
    const Tensor others = product_of_others(moved.reshape({-1, reduction.count}));
    return weigh(reduction.unreduced(dy), others.reshape(moved.shape()).permute(inverse));
  };
  return op.record(reduce(Opcode::prod, *this, reduction, reduction_type(*this)),
                   wrt(*this, backward, *this));
}

Tensor Tensor::amax(const Dims& dims, bool keepdim) const {
  return extremum("amax", Opcode::max, *this, dims, keepdim);
}

Tensor Tensor::amin(const Dims& dims, bool keepdim) const {
  return extremum("amin", Opcode::min, *this, dims, keepdim);
}

Tensor Tensor::any(const Dims& dims, bool keepdim) const {
  return any_all("any", Opcode::sum, *this, dims, keepdim);
}

Tensor Tensor::all(const Dims& dims, bool keepdim) const {
  return any_all("all", Opcode::prod, *this, dims, keepdim);
}

// A sum over the dimensions that broadcasting from `shape` would have added or stretched.
Tensor Tensor::sum_to_size(const Dims& shape) const {
  if (shape == this->shape()) return *this;
  const Op op("sum_to_size", *this);
  if (!broadcasts_to(shape, this->shape())) {
    fail<ShapeError>("{} is not a broadcast of {}.", this->shape(), shape);
  }
  const int64_t added = dim() - shape.size();
  Dims stretched;
  for (int64_t d = 0; d < dim(); ++d) {
    if (d < added || shape[d - added] == 1) stretched.push_back(d);
  }
  ReducedShape reduction(*this, stretched, true);
  reduction.result = shape;
  return op.record(
      reduce(Opcode::sum, *this, reduction, reduction_type(*this)),
      wrt(*this, [full = this->shape()](const Tensor& dy) { return dy.expand(full); }));
}

}  // namespace wick
