// Reductions: many elements in, one out.
//
// Broadcasting and summing undo each other, in derivatives too: the gradient of a sum is a
// broadcast, and that of a broadcast is a sum.
//
// Read next: matmul.cpp, where every input element reaches many elements of the result.
#include "reduce.hpp"

namespace wick {

namespace {

// For each element along the last dimension, the product of all the others. Dividing the whole
// product by it would fail at 0. For [a, b, c, d], the product of everything but a is b * (c d),
// and c d is everything but the first of [a b, c d]. So multiply in pairs, and solve that shorter
// row.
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

// The gradient goes to the elements that equal the extreme, in equal shares.
Tensor extreme(const char* name, Opcode opcode, const Tensor& x, const Dims& dims, bool keepdim) {
  const Op op(name, x);
  require_real(x.dtype());
  const ReducedShape reduction(x, dims, keepdim);
  if (reduction.count == 0) {
    fail<ShapeError>("dimensions {} of {} hold no elements.", dims, x.shape());
  }
  const auto rule = [reduction](const Tensor& dy, const Tensor& input, const Tensor& y) {
    const Tensor chosen = logical_or(input == reduction.unreduced(y), input.isnan());
    return where(chosen, reduction.unreduced(dy) / chosen.sum(reduction.dims, true), 0);
  };
  return op.record(reduce(opcode, x, reduction, x.dtype()), wrt(x, rule, x, saved_result));
}

// A sum of bools is an OR and a product an AND, and these are right for no elements too.
Tensor truth(const char* name, Opcode opcode, const Tensor& x, const Dims& dims, bool keepdim) {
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

// y = x[0] + ... + x[n-1], so every dx[i] is dy. Spreading dy over them is a view, not a copy:
// `unreduced` gives dy a size of 1 in each summed dimension, and `expand` broadcasts along those.
// With `keepdim`, the result has those sizes of 1 itself.
Tensor Tensor::sum(const Dims& dims, bool keepdim) const {
  const Op op("sum", *this);
  const ReducedShape reduction(*this, dims, keepdim);
  return op.record(reduce(Opcode::sum, *this, reduction, total_type(*this)),
                   wrt(*this, [reduction, shape = shape()](const Tensor& dy) {
                     return reduction.unreduced(dy).expand(shape);
                   }));
}

// y = sum(x) / n, so every dx[i] is dy / n.
Tensor Tensor::mean(const Dims& dims, bool keepdim) const {
  const Op op("mean", *this);
  if (!is_complex(dtype())) require_floating(*this);
  const ReducedShape reduction(*this, dims, keepdim);
  return op.record(reduce(Opcode::mean, *this, reduction, total_type(*this)),
                   wrt(*this, [reduction, shape = shape()](const Tensor& dy) {
                     return reduction.unreduced(dy / reduction.count).expand(shape);
                   }));
}

// The slope by one factor is the product of the others.
Tensor Tensor::prod(const Dims& dims, bool keepdim) const {
  const Op op("prod", *this);
  const ReducedShape reduction(*this, dims, keepdim);
  const auto rule = [reduction](const Tensor& dy, const Tensor& x) {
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
  return op.record(reduce(Opcode::prod, *this, reduction, total_type(*this)),
                   wrt(*this, rule, *this));
}

Tensor Tensor::amax(const Dims& dims, bool keepdim) const {
  return extreme("amax", Opcode::max, *this, dims, keepdim);
}

Tensor Tensor::amin(const Dims& dims, bool keepdim) const {
  return extreme("amin", Opcode::min, *this, dims, keepdim);
}

Tensor Tensor::any(const Dims& dims, bool keepdim) const {
  return truth("any", Opcode::sum, *this, dims, keepdim);
}

Tensor Tensor::all(const Dims& dims, bool keepdim) const {
  return truth("all", Opcode::prod, *this, dims, keepdim);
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
      reduce(Opcode::sum, *this, reduction, total_type(*this)),
      wrt(*this, [full = this->shape()](const Tensor& dy) { return dy.expand(full); }));
}

}  // namespace wick
