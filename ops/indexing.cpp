// Indexing by tensors. It is built on two instructions, each of which is the other's backward pass:
//
//   gather:       y[i] = x[index[i]]
//   scatter_add:  y[index[i]] += source[i]
//
// Selecting whole rows is the same, with the index broadcast across the other dimensions.
#include "fused.hpp"
#include "in_place.hpp"
#include "rows.hpp"
#include "write.hpp"

namespace wick {

namespace {

// The index as int64. It is range-checked here, before anything has been written. With `may_wrap`,
// a negative index counts from the end.
Tensor checked_index(const Tensor& x, int64_t dim, const Tensor& index, bool may_wrap = false) {
  require_one_device(x, index);
  if (kind_of(index.dtype()) != Kind::integer) {
    fail<DTypeError>("indices must be integers, not {}.", index.dtype());
  }
  if (may_wrap && index.dtype() == DType::uint8) {
    fail<DTypeError>(
        "a uint8 index could be a mask or a list of rows. Convert it to bool or int64.");
  }
  const int64_t n = row_length(x, dim);
  const auto wrapped = [](auto i, auto size) { return where(i < 0, i + size, i); };
  Tensor indices =
      may_wrap ? evaluate(wrapped, DType::int64, index, Scalar(n)) : index.to(DType::int64);
  if (indices.is_same(index)) indices = copy_if_check_is_late(index);
  check_range(Opcode::check_index, index, may_wrap ? -n : 0, n - 1, indices);
  return indices;
}

// Reshapes a list of indices to x's rank, with a size of 1 in every dimension but `dim`.
Tensor along_dim(const Tensor& x, int64_t dim, const Tensor& index) {
  if (index.dim() > 1) fail<ShapeError>("the index must be a list, not {}.", index.shape());
  return index.reshape(with_length(Dims::filled(x.dim(), 1), dim, index.numel()));
}

// In the rest of this file, x and the index agree in every dimension but `dim`, or the index
// has a size of 1 there.

// x[index[i]] = source[i], or += if `adds`. It works in place, and is not recorded on the tape.
// The `scatter` instruction takes a sorted index, so that repeated indices need no atomics and give
// a deterministic result (opcodes.inc).
//
// A backend may also have a kernel for an unsorted index. Sorting is still faster in two cases:
//
//   - Each index moves a whole row, so the sort is cheap beside the copying.
//   - A few values are added into a long x. The other kernel would copy all of x to a wider type.
void scatter_into(bool adds, const Tensor& x, int64_t dim, const Tensor& index,
                  const Tensor& source) {
  if (source.numel() == 0) return;
  const auto width = [dim](const Tensor& t) {
    return t.dim() == 0 ? 1 : t.shape().last(t.dim() - 1 - dim).product();
  };
  const bool moves_rows = width(source) >= 16 * width(index);
  const bool is_sparse = adds && 16 * row_length(source, dim) < row_length(x, dim);
  if (!moves_rows && !is_sparse && has_kernel(Opcode::scatter_unsorted, x)) {
    return emit(Opcode::scatter_unsorted, rows_of(x, dim),
                {rows_of(source, dim), rows_of(index.expand(source.shape()), dim), Scalar(adds)});
  }
  const auto [sorted, order] = index.sort(dim);
  emit(Opcode::scatter, rows_of(x, dim),
       {rows_of(source, dim), rows_of(sorted.expand(source.shape()), dim),
        rows_of(order.expand(source.shape()), dim), Scalar(adds)});
}

Tensor scatter_add_op(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);

// y[i] = x[index[i]]. An element may be read many times or never, so dx[index[i]] += dy[i].
Tensor gather_op(const Tensor& x, int64_t dim, const Tensor& index) {
  const Op op("gather", x, index);
  const Dims shape = with_length(x.shape(), dim, row_length(index, dim));
  const Tensor y = make_tensor(shape, x.dtype(), x.device());
  emit(Opcode::gather, rows_of(y, dim), {rows_of(x, dim), rows_of(index.expand(shape), dim)});
  const auto backward = [dim, whole = x.shape()](const Tensor& dy, const Tensor& indices) {
    return scatter_add_op(zeros({}, options_of(dy)).expand(whole), dim, indices, dy);
  };
  return op.record(y, wrt(x, backward, index));
}

// y = x, then y[index[i]] += source[i]. So dx = dy, and dsource[i] = dy[index[i]].
Tensor scatter_add_op(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const Op op("scatter_add", x, index, source);
  const Tensor y = x.detach().clone();
  scatter_into(/*adds=*/true, y, dim, index, source);
  const auto grad_source = [dim](const Tensor& dy, const Tensor& indices) {
    return gather_op(dy, dim, indices);
  };
  return op.record(y, wrt(x, kUnchanged), wrt(source, grad_source, index));
}

// y = x, then y[index[i]] = source[i]. Where an index repeats, the last write wins, so the earlier
// writes have no effect and get no gradient:
//
//   dx = dy with the written elements zeroed      dsource[i] = dy[index[i]] if i won, else 0
//
// To find the winners, the backward function repeats the scatter with 0, 1, 2, ... as its source.
Tensor scatter_op(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const Op op("scatter", x, index, source);
  const Tensor y = x.detach().clone();
  scatter_into(/*adds=*/false, y, dim, index, source);
  const auto grad_x = [dim, shape = source.shape()](const Tensor& dy, const Tensor& indices) {
    return scatter_op(dy, dim, indices, zeros({}, options_of(dy)).expand(shape));
  };
  const auto grad_source = [dim](const Tensor& dy, const Tensor& indices) {
    const int64_t count = indices.size(dim);
    const TensorOptions narrowest{count <= INT32_MAX ? DType::int32 : DType::int64, dy.device()};
    const Tensor writers = along_dim(indices, dim, arange(count, narrowest));
    const Tensor last_writer = zeros(with_length(indices.shape(), dim, dy.size(dim)), narrowest);
    scatter_into(/*adds=*/false, last_writer, dim, indices, writers.expand(indices.shape()));
    return where(gather_op(last_writer, dim, indices) == writers, gather_op(dy, dim, indices), 0);
  };
  return op.record(y, wrt(x, grad_x, index), wrt(source, grad_source, index));
}

// The part of x that an index of this shape can address: x narrowed to the index's size in every
// dimension but `dim`.
Tensor indexed_part(Tensor x, int64_t dim, const Dims& index_shape) {
  const Dims whole = x.shape();
  bool fits = index_shape.size() == whole.size();
  for (int64_t d = 0; d < whole.size() && fits; ++d) {
    fits = d == dim || index_shape[d] <= whole[d];
    if (fits && d != dim && index_shape[d] < whole[d]) x = x.narrow(d, 0, index_shape[d]);
  }
  if (!fits) {
    fail<ShapeError>("an index of shape {} does not fit a tensor of {}.", index_shape, whole);
  }
  return x;
}

Tensor at_least_1d(const Tensor& x) { return x.dim() == 0 ? x.unsqueeze() : x; }

void require_matching(const Tensor& x, const Tensor& source) {
  require_one_device(x, source);
  if (source.dtype() != x.dtype()) {
    fail<DTypeError>("the tensor is {} but the source is {}.", x.dtype(), source.dtype());
  }
}

// Calls `write`, which is `scatter_add_op` or `scatter_op`, for an index and a source of any shapes
// that fit.
Tensor scattered(decltype(scatter_add_op) write, const Tensor& x, int64_t dim, const Tensor& index,
                 const Tensor& source) {
  dim = wrap_dim(dim, x.dim());
  require_matching(x, source);
  if (index.numel() == 0) {  // nothing is written, whatever the shapes; the source's gradient is 0
    const Tensor nothing = source.flatten().narrow(0, 0, 0);
    return cat({x.flatten(), nothing}).view(x.shape());
  }
  const Tensor indices = at_least_1d(index);
  const Tensor values = indexed_part(at_least_1d(source), -1, indices.shape());
  const Tensor corner = indexed_part(at_least_1d(x), dim, indices.shape());
  Tensor updated = write(corner, dim, checked_index(corner, dim, indices), values);
  if (updated.shape() == x.shape()) return updated;
  // An index that is smaller than x has updated only a corner of it.
  Tensor y = x.clone();
  indexed_part(at_least_1d(y), dim, indices.shape()).copy_(updated);
  return y;
}

// The indices of each true element of a mask, as [count, rank]. The result's shape depends on the
// count, so this waits for the device.
//
// The definition is a scan and a scatter. An exclusive prefix sum counts the true elements before
// each position, and each position writes its flat index to the row with that number. Of the
// positions that share a row, the last is the true one, and the last write wins. Positions after
// the final true element have a row that is out of range, and are skipped.
//
//   mask     0 0 1 0 1 0
//   before   0 0 0 1 1 2        so the rows get 2 and 4
//
// A flat index is then split into one index per dimension, by dividing by the mask's sizes.
Tensor nonzero_indices(const Tensor& mask) {
  const auto count = mask.sum().item<int64_t>();
  Tensor indices = make_tensor({count, mask.dim()}, DType::int64, mask.device());
  if (indices.numel() == 0) return indices;
  if (has_kernel(Opcode::nonzero, mask)) {
    emit(Opcode::nonzero, view_of(indices), {view_of(mask)});
    return indices;
  }
  const Tensor before =
      evaluate(std::minus(), DType::int64, DType::int64, mask.flatten().cumsum(0), mask.flatten());
  const Tensor numbers = arange(mask.numel(), {.device = mask.device()});
  Tensor flat = make_tensor({count}, DType::int64, mask.device());
  // `before` is sorted already, as the instruction needs.
  emit(Opcode::scatter, view_of(flat),
       {view_of(numbers), view_of(before), view_of(numbers), Scalar(false)});
  std::vector<Tensor> coordinates(mask.dim());
  for (int64_t d = mask.dim() - 1; d > 0; --d) {
    coordinates[d] = flat % mask.size(d);
    flat = floor_divide(flat, mask.size(d));
  }
  coordinates[0] = flat;
  return stack(coordinates, 1);
}

Tensor flat_nonzero(const Tensor& mask) { return nonzero_indices(mask.flatten()).squeeze(1); }

// x with the dimensions that `mask` covers merged into one.
Tensor rows_under(const Tensor& x, const Tensor& mask) {
  require_one_device(x, mask);
  if (mask.dim() > x.dim() || mask.shape() != x.shape().first(mask.dim())) {
    fail<ShapeError>("a mask of shape {} does not fit a tensor of {}.", mask.shape(), x.shape());
  }
  return mask.dim() == 0 ? x.unsqueeze() : x.flatten(0, mask.dim() - 1);
}

// The shape of x[index].
Dims picked_shape(const Tensor& x, const Tensor& index) {
  if (x.dim() == 0) fail<IndexError>("a 0-dim tensor has no dimension to index.");
  return concatenated(index.shape(), x.shape().last(x.dim() - 1));
}

}  // namespace

Tensor Tensor::gather(int64_t dim, const Tensor& index) const {
  const Op op("gather", *this, index);
  dim = wrap_dim(dim, this->dim());
  if (index.numel() == 0) {
    return op.result(flatten().narrow(0, 0, 0).reshape(index.shape()).clone());
  }
  const Tensor x = indexed_part(at_least_1d(*this), dim, at_least_1d(index).shape());
  const Tensor y = gather_op(x, dim, checked_index(x, dim, at_least_1d(index)));
  return op.result(index.dim() == 0 ? y.squeeze() : y);
}

Tensor Tensor::scatter(int64_t dim, const Tensor& index, const Operand& source) const {
  const Op op("scatter", *this, index, source);
  const Tensor values = source.is_tensor()
                            ? source.tensor()
                            : full({}, source.scalar(), options_of(*this)).expand(index.shape());
  return op.result(scattered(scatter_op, *this, dim, index, values));
}

Tensor Tensor::scatter_add(int64_t dim, const Tensor& index, const Tensor& source) const {
  const Op op("scatter_add", *this, index, source);
  return op.result(scattered(scatter_add_op, *this, dim, index, source));
}

Tensor Tensor::nonzero() const {
  const Op op("nonzero", *this);
  return op.result(nonzero_indices(to(DType::bool_)));
}

Tensor Tensor::index_select(int64_t dim, const Tensor& index) const {
  const Op op("index_select", *this, index);
  dim = wrap_dim(dim, this->dim());
  return op.result(gather_op(*this, dim, along_dim(*this, dim, checked_index(*this, dim, index))));
}

Tensor take_rows(const Tensor& x, const Tensor& index) {
  return gather_op(x, 0, along_dim(x, 0, index));
}

Tensor Tensor::index_add(int64_t dim, const Tensor& index, const Tensor& source) const {
  const Op op("index_add", *this, index, source);
  dim = wrap_dim(dim, this->dim());
  require_matching(*this, source);
  const Tensor indices = along_dim(*this, dim, checked_index(*this, dim, index));
  const Dims expected = with_length(shape(), dim, index.numel());
  if (source.shape() != expected) {
    fail<ShapeError>("the source is {}, but {} indices into {} need {}.", source.shape(),
                     index.numel(), shape(), expected);
  }
  return op.result(scatter_add_op(*this, dim, indices, source));
}

// NOLINTNEXTLINE(readability-const-return-type)
const Tensor Tensor::operator[](const Tensor& index) const {
  const Op op("index", *this, index);
  if (index.dtype() == DType::bool_) {
    const Tensor rows = rows_under(*this, index);
    return op.result(gather_op(rows, 0, along_dim(rows, 0, flat_nonzero(index))));
  }
  const Dims result = picked_shape(*this, index);
  const Tensor indices = checked_index(*this, 0, index, /*may_wrap=*/true).flatten();
  return op.result(gather_op(*this, 0, along_dim(*this, 0, indices)).view(result));
}

Tensor Tensor::index_put_(const Tensor& index, const Operand& values, bool accumulate) const {
  const Op op("index_put_", *this, index, values);
  if (index.dtype() == DType::bool_) {
    // Writing one scalar needs no count of the true elements, so the host need not read the mask.
    if (!values.is_tensor() && !accumulate) {
      rows_under(*this, index);  // throws if the mask does not fit
      Tensor mask = index;
      while (mask.dim() < dim()) mask = mask.unsqueeze(-1);
      return op.result(masked_fill_(mask, values.scalar()));
    }
    const Tensor rows = rows_under(clone(), index);
    return op.result(copy_(rows.index_put_(flat_nonzero(index), values, accumulate).view(shape())));
  }
  const Dims picked = picked_shape(*this, index);
  const Tensor given = values.is_tensor() ? values.tensor().to(dtype())
                                          : full({}, values.scalar(), options_of(*this));
  require_matching(*this, given);
  const Tensor source = given.expand(picked).reshape(with_length(shape(), 0, index.numel()));
  const Tensor indices = along_dim(*this, 0, checked_index(*this, 0, index, true).flatten());

  // As in write.cpp, a write that must be recorded is the out-of-place op followed by a copy_.
  if (write_is_tracked(*this, source)) {
    return op.result(copy_(accumulate ? scatter_add_op(*this, 0, indices, source)
                                      : scatter_op(*this, 0, indices, source)));
  }
  const Operand safe = without_overlap(*this, source, /*elementwise=*/false);
  begin_write(*this);
  scatter_into(accumulate, *this, 0, indices, safe.tensor());
  return op.result(*this);
}

}  // namespace wick
