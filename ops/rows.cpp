// Ops that work along one dimension: argmax and argmin, sorting, and cumulative sums.
//
// The ops that select elements (max, sort, topk) first find the indices, which have no derivative.
// The backward pass then scatters the gradient to the selected positions.
#include "rows.hpp"

#include "fused.hpp"
#include "reduce.hpp"

namespace wick {

namespace {

Tensor find_extreme(Opcode opcode, const Tensor& x, int64_t dim) {
  require_real(x.dtype());
  if (row_length(x, dim) == 0) {
    fail<ShapeError>("dimension {} of {} holds no elements.", dim, x.shape());
  }
  Tensor indices = make_tensor(with_length(x.shape(), dim, 1), DType::int64, x.device());
  emit(opcode, rows_of(indices, dim), {rows_of(x, dim)});
  return indices;
}

Tensor arg_extreme(const char* name, Opcode opcode, const Tensor& x, Dim axis, bool keepdim) {
  const Op op(name, x);
  const int64_t dim = wrap_dim(axis.value, x.dim());
  const Tensor indices = find_extreme(opcode, x, dim);
  return op.result(keepdim ? indices : indices.squeeze(dim));
}

ValuesAndIndices extreme_along(const char* name, Opcode opcode, const Tensor& x, Dim axis,
                               bool keepdim) {
  const Op op(name, x);
  const int64_t dim = wrap_dim(axis.value, x.dim());
  const Tensor indices = find_extreme(opcode, x, dim);
  const Tensor values = x.gather(dim, indices);
  return {op.result(keepdim ? values : values.squeeze(dim)),
          op.result(keepdim ? indices : indices.squeeze(dim))};
}

}  // namespace

Tensor Tensor::argmax() const { return flatten().argmax(0); }
Tensor Tensor::argmin() const { return flatten().argmin(0); }

Tensor Tensor::argmax(Dim dim, bool keepdim) const {
  return arg_extreme("argmax", Opcode::argmax, *this, dim, keepdim);
}

Tensor Tensor::argmin(Dim dim, bool keepdim) const {
  return arg_extreme("argmin", Opcode::argmin, *this, dim, keepdim);
}

ValuesAndIndices Tensor::max(Dim dim, bool keepdim) const {
  return extreme_along("max", Opcode::argmax, *this, dim, keepdim);
}

ValuesAndIndices Tensor::min(Dim dim, bool keepdim) const {
  return extreme_along("min", Opcode::argmin, *this, dim, keepdim);
}

// y[i] = x[order[i]], so dx[order[i]] = dy[i].
ValuesAndIndices Tensor::sort(Dim dim, bool descending) const {
  const Op op("sort", *this);
  require_real(dtype());
  const int64_t d = wrap_dim(dim.value, this->dim());
  const Tensor values = make_tensor(shape(), dtype(), device());
  const Tensor indices = make_tensor(shape(), DType::int64, device());
  dispatch({.opcode = descending ? Opcode::sort_descending : Opcode::sort_ascending,
            .outputs = std::array<Argument, 2>{rows_of(values, d), rows_of(indices, d)},
            .inputs = std::array<Argument, 1>{rows_of(*this, d)}});
  const auto unsort = [d](const Tensor& dy, const Tensor& order) {
    return zeros_like(dy).scatter_add(d, order, dy);
  };
  return {op.record(values, wrt(*this, unsort, indices)), op.result(indices)};
}

// The definition is the first k elements of a full sort, copied so that the rest can be freed. The
// fused kernel selects without a full sort, which is faster only if k is a small part of the row.
ValuesAndIndices Tensor::topk(int64_t k, Dim dim, bool largest) const {
  const Op op("topk", *this);
  const int64_t d = wrap_dim(dim.value, this->dim());
  if (k < 0 || k > row_length(*this, d)) {
    fail<IndexError>("cannot take {} elements from dimension {} of {}.", k, d, shape());
  }
  if (k > 0 && 16 * k <= row_length(*this, d) && has_kernel(Opcode::topk, *this)) {
    require_real(dtype());
    const Tensor indices = make_tensor(with_length(shape(), d, k), DType::int64, device());
    emit(Opcode::topk, rows_of(indices, d), {rows_of(*this, d), Scalar(largest)});
    return {op.result(gather(d, indices)), op.result(indices)};
  }
  const auto [values, indices] = sort(d, largest);
  const auto first_k = [&](const Tensor& x) {
    return x.dim() == 0 ? x : x.narrow(d, 0, k).clone();
  };
  return {op.result(first_k(values)), op.result(first_k(indices))};
}

// x[i] is a term of every y[j] with j >= i, so the gradient is a reversed cumulative sum of dy.
Tensor Tensor::cumsum(Dim dim) const {
  const Op op("cumsum", *this);
  const int64_t d = wrap_dim(dim.value, this->dim());
  const Tensor y = make_tensor(shape(), reduction_type(*this), device());
  emit(Opcode::cumsum, rows_of(y, d), {rows_of(*this, d)});
  return op.record(y, wrt(*this, [d](const Tensor& dy) { return dy.flip(d).cumsum(d).flip(d); }));
}

}  // namespace wick
