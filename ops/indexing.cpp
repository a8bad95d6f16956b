// Indexing by tensors. It all comes down to two instructions, each the other's derivative:
//
//   gather:       y[i] = x[index[i]]
//   scatter_add:  y[index[i]] += source[i]
//
// Picking whole rows is the same with the index broadcast across the other dimensions.
#include "fused.hpp"
#include "in_place.hpp"
#include "rows.hpp"
#include "write.hpp"

namespace wick {

namespace {

// The index as int64. A bad one is reported here, before anything has been written.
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
  Tensor places =
      may_wrap ? evaluate(wrapped, DType::int64, index, Scalar(n)) : index.to(DType::int64);
  if (places.is_same(index)) places = copy_if_check_is_late(index);
  check_range(Opcode::check_index, index, may_wrap ? -n : 0, n - 1, places);
  return places;
}

// A list of indices as a tensor of x's rank, lying along `dim`.
Tensor lying_along(const Tensor& x, int64_t dim, const Tensor& index) {
  if (index.dim() > 1) fail<ShapeError>("the index must be a list, not {}.", index.shape());
  Dims shape = Dims::filled(x.dim(), 1);
  if (x.dim() > 0) shape[dim] = index.numel();
  return index.reshape(shape);
}

Dims with_length(Dims shape, int64_t dim, int64_t length) {
  if (!shape.empty()) shape[dim] = length;
  return shape;
}

// In the rest of this file, x and the index agree in every dimension but `dim`, or the index
// has a size of 1 there.

// x[index[i]] = or += source[i], in place and off the tape. opcodes.inc says why it sorts.
//
// A backend may be able to do without. The sort is still the better way where one index moves a
// whole row, since it then costs next to nothing. So it is for a few sums into a long x, all of
// which the other kernel would copy to a wider type.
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

Tensor spread(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);

// y[i] = x[index[i]]. An element may be read many times or never, so dx[index[i]] += dy[i].
Tensor pick(const Tensor& x, int64_t dim, const Tensor& index) {
  const Op op("gather", x, index);
  const Dims shape = with_length(x.shape(), dim, row_length(index, dim));
  const Tensor y = make_tensor(shape, x.dtype(), x.device());
  emit(Opcode::gather, rows_of(y, dim), {rows_of(x, dim), rows_of(index.expand(shape), dim)});
  const auto rule = [dim, whole = x.shape()](const Tensor& dy, const Tensor& places) {
    return spread(zeros({}, options_of(dy)).expand(whole), dim, places, dy);
  };
  return op.record(y, wrt(x, rule, index));
}

// y = x, then y[index[i]] += source[i]. So dx = dy, and dsource[i] = dy[index[i]].
Tensor spread(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const Op op("scatter_add", x, index, source);
  const Tensor y = x.detach().clone();
  scatter_into(/*adds=*/true, y, dim, index, source);
  const auto by_source = [dim](const Tensor& dy, const Tensor& places) {
    return pick(dy, dim, places);
  };
  return op.record(y, wrt(x, kUnchanged), wrt(source, by_source, index));
}

// y = x, then y[index[i]] = source[i]. Where an index repeats the last one wins, so the earlier
// ones have no effect and get no gradient:
//
//   dx = dy with the written places zeroed        dsource[i] = dy[index[i]] if i won, else 0
//
// To find the winners, the rule makes the same write with the numbers 0, 1, 2, ... as its source.
Tensor overwritten(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const Op op("scatter", x, index, source);
  const Tensor y = x.detach().clone();
  scatter_into(/*adds=*/false, y, dim, index, source);
  const auto by_x = [dim, shape = source.shape()](const Tensor& dy, const Tensor& places) {
    return overwritten(dy, dim, places, zeros({}, options_of(dy)).expand(shape));
  };
  const auto by_source = [dim](const Tensor& dy, const Tensor& places) {
    const int64_t count = places.size(dim);
    const TensorOptions narrowest{count <= INT32_MAX ? DType::int32 : DType::int64, dy.device()};
    const Tensor turns = lying_along(places, dim, arange(count, narrowest));
    const Tensor last_turn = zeros(with_length(places.shape(), dim, dy.size(dim)), narrowest);
    scatter_into(/*adds=*/false, last_turn, dim, places, turns.expand(places.shape()));
    return where(pick(last_turn, dim, places) == turns, pick(dy, dim, places), 0);
  };
  return op.record(y, wrt(x, by_x, index), wrt(source, by_source, index));
}

// The corner of x that an index of this shape reaches, in the dimensions other than `dim`.
Tensor reached(Tensor x, int64_t dim, const Dims& index_shape) {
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

// `spread` or `overwritten`, for an index and a source of any shapes that fit.
Tensor scattered(decltype(spread) write, const Tensor& x, int64_t dim, const Tensor& index,
                 const Tensor& source) {
  dim = wrap_dim(dim, x.dim());
  require_matching(x, source);
  if (index.numel() == 0) {  // nothing is written, whatever the shapes; the source's gradient is 0
    const Tensor nothing = source.flatten().narrow(0, 0, 0);
    return cat({x.flatten(), nothing}).view(x.shape());
  }
  const Tensor places = at_least_1d(index);
  const Tensor values = reached(at_least_1d(source), -1, places.shape());
  const Tensor corner = reached(at_least_1d(x), dim, places.shape());
  Tensor updated = write(corner, dim, checked_index(corner, dim, places), values);
  if (updated.shape() == x.shape()) return updated;
  // An index that is smaller than x has updated only a corner of it.
  Tensor y = x.clone();
  reached(at_least_1d(y), dim, places.shape()).copy_(updated);
  return y;
}

// The indices of each place where a mask is true, as [count, rank]. How many there are decides a
// shape, so this waits for the device.
//
// The definition is a scan and a scatter. Each place sends its own number to the row given by the
// count of true places before it. Of the places that share a row, the last is the true one, and the
// last write wins. Those after the final true place are out of range, and are skipped.
//
//   mask     0 0 1 0 1 0
//   before   0 0 0 1 1 2        so the rows get 2 and 4
//
// The digits of such a number are the place's indices, with the mask's sizes for bases.
Tensor true_indices(const Tensor& mask) {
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
  Tensor places = make_tensor({count}, DType::int64, mask.device());
  // `before` is sorted already, as the instruction needs.
  emit(Opcode::scatter, view_of(places),
       {view_of(numbers), view_of(before), view_of(numbers), Scalar(false)});
  std::vector<Tensor> digits(mask.dim());
  for (int64_t d = mask.dim() - 1; d > 0; --d) {
    digits[d] = places % mask.size(d);
    places = floor_divide(places, mask.size(d));
  }
  digits[0] = places;
  return stack(digits, 1);
}

Tensor flat_nonzero(const Tensor& mask) { return true_indices(mask.flatten()).squeeze(1); }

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
  Dims shape = index.shape();
  for (const int64_t size : x.shape().last(x.dim() - 1)) shape.push_back(size);
  return shape;
}

}  // namespace

Tensor Tensor::gather(int64_t dim, const Tensor& index) const {
  const Op op("gather", *this, index);
  dim = wrap_dim(dim, this->dim());
  if (index.numel() == 0) {
    return op.result(flatten().narrow(0, 0, 0).reshape(index.shape()).clone());
  }
  const Tensor x = reached(at_least_1d(*this), dim, at_least_1d(index).shape());
  const Tensor y = pick(x, dim, checked_index(x, dim, at_least_1d(index)));
  return op.result(index.dim() == 0 ? y.squeeze() : y);
}

Tensor Tensor::scatter(int64_t dim, const Tensor& index, const Operand& source) const {
  const Op op("scatter", *this, index, source);
  const Tensor values = source.is_tensor()
                            ? source.tensor()
                            : full({}, source.scalar(), options_of(*this)).expand(index.shape());
  return op.result(scattered(overwritten, *this, dim, index, values));
}

Tensor Tensor::scatter_add(int64_t dim, const Tensor& index, const Tensor& source) const {
  const Op op("scatter_add", *this, index, source);
  return op.result(scattered(spread, *this, dim, index, source));
}

Tensor Tensor::nonzero() const {
  const Op op("nonzero", *this);
  return op.result(true_indices(to(DType::bool_)));
}

Tensor Tensor::index_select(int64_t dim, const Tensor& index) const {
  const Op op("index_select", *this, index);
  dim = wrap_dim(dim, this->dim());
  return op.result(pick(*this, dim, lying_along(*this, dim, checked_index(*this, dim, index))));
}

Tensor take_rows(const Tensor& x, const Tensor& index) {
  return pick(x, 0, lying_along(x, 0, index));
}

Tensor Tensor::index_add(int64_t dim, const Tensor& index, const Tensor& source) const {
  const Op op("index_add", *this, index, source);
  dim = wrap_dim(dim, this->dim());
  require_matching(*this, source);
  const Tensor places = lying_along(*this, dim, checked_index(*this, dim, index));
  const Dims expected = with_length(shape(), dim, index.numel());
  if (source.shape() != expected) {
    fail<ShapeError>("the source is {}, but {} indices into {} need {}.", source.shape(),
                     index.numel(), shape(), expected);
  }
  return op.result(spread(*this, dim, places, source));
}

// NOLINTNEXTLINE(readability-const-return-type)
const Tensor Tensor::operator[](const Tensor& index) const {
  const Op op("index", *this, index);
  if (index.dtype() == DType::bool_) {
    const Tensor rows = rows_under(*this, index);
    return op.result(pick(rows, 0, lying_along(rows, 0, flat_nonzero(index))));
  }
  const Dims result = picked_shape(*this, index);
  const Tensor places = checked_index(*this, 0, index, /*may_wrap=*/true).flatten();
  return op.result(pick(*this, 0, lying_along(*this, 0, places)).view(result));
}

Tensor Tensor::index_put_(const Tensor& index, const Operand& values, bool accumulate) const {
  const Op op("index_put_", *this, index, values);
  if (index.dtype() == DType::bool_) {
    // One number for all needs no count of the places, and so no read of the mask.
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
  const Tensor places = lying_along(*this, 0, checked_index(*this, 0, index, true).flatten());

  // As in write.cpp, a write that is recorded is its out-of-place twin and a copy_.
  if (write_is_tracked(*this, source)) {
    return op.result(copy_(accumulate ? spread(*this, 0, places, source)
                                      : overwritten(*this, 0, places, source)));
  }
  const Operand safe = apart_from(*this, source, /*elementwise=*/false);
  begin_write(*this);
  scatter_into(accumulate, *this, 0, places, safe.tensor());
  return op.result(*this);
}

}  // namespace wick
