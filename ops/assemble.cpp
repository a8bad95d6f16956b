// Joining tensors, taking them apart, and repeating them.
//
// None of these ops has a dedicated kernel. `cat` copies into views of its result, `split` and
// `unbind` only make views, and the rest are composed of other ops, whose derivatives they inherit.
#include <algorithm>

#include "in_place.hpp"
#include "pointwise.hpp"

namespace wick {

namespace {

// Element (i, j) of a matrix lies on diagonal j - i, so row i crosses `diagonal` at column
// i + diagonal. Returns the column numbers [columns] and each row's crossing [rows, 1]. Comparing
// the two gives the mask for `tril` or `triu`. They are int32 if they fit, since a SIMD instruction
// then compares twice as many.
std::pair<Tensor, Tensor> columns_and_crossings(const Tensor& x, int64_t diagonal) {
  if (x.dim() < 2) fail<ShapeError>("it needs a matrix or a batch of them, not {}.", x.shape());
  const int64_t rows = x.size(-2);
  const int64_t columns = x.size(-1);
  const int64_t first = std::clamp(diagonal, -rows, columns);
  const TensorOptions options{rows + columns <= INT32_MAX ? DType::int32 : DType::int64,
                              x.device()};
  return {arange(columns, options), arange(first, first + rows, 1, options).unsqueeze(1)};
}

// Copies pieces[i] into targets[i]. If there are few pieces, each copy is a separate instruction,
// which `compile` can fuse with the op that made the piece. Many pieces, such as the steps of a
// recurrent layer, would cost a GPU one launch each, so they share one `foreach` instruction.
void copy_pieces(std::span<const View> targets, std::span<const Tensor> pieces) {
  constexpr size_t kMany = 8;
  constexpr size_t kMostInOne = 1024;
  detail::PooledVector<Argument> outputs;
  detail::PooledVector<Argument> inputs;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const View& x = view_of(pieces[i]);
    if (pieces.size() >= kMany && x.dtype == targets[i].dtype && x.dtype == compute_type(x.dtype) &&
        x.layout.numel() > 0 && x.layout.is_contiguous() && targets[i].layout.is_contiguous()) {
      outputs.emplace_back(targets[i]);
      inputs.emplace_back(x);
    } else {
      map_into(Program::identity(), x.dtype, std::array{Argument(targets[i])},
               std::array{Argument(x)});
    }
  }
  for (size_t first = 0; first < outputs.size(); first += kMostInOne) {
    const size_t count = std::min(kMostInOne, outputs.size() - first);
    dispatch({Opcode::foreach, std::span(outputs).subspan(first, count),
              std::span(inputs).subspan(first, count), &Program::identity(), targets[0].dtype});
  }
}

}  // namespace

// Each input is copied to a slice of the result, and its gradient is the same slice of dy.
Tensor cat(const std::vector<Tensor>& tensors, int64_t dim) {
  const Op op("cat", tensors);
  if (tensors.empty()) fail<ShapeError>("there are no tensors to join.");

  // As in PyTorch, an empty list of shape [0] joins anything.
  const auto is_empty_list = [](const Tensor& x) { return x.shape() == Dims{0}; };
  const auto first = std::find_if_not(tensors.begin(), tensors.end(), is_empty_list);
  Dims shape = (first == tensors.end() ? tensors[0] : *first).shape();
  if (shape.empty()) fail<ShapeError>("0-dim tensors have no dimension to join along; use stack.");
  dim = first == tensors.end() ? 0 : wrap_dim(dim, shape.size());

  DType dtype = tensors[0].dtype();
  int64_t joined_size = 0;
  for (const Tensor& x : tensors) {
    require_one_device(tensors[0], x);
    dtype = promote_types(dtype, x.dtype());
    if (is_empty_list(x)) continue;
    if (x.dim() == shape.size()) shape[dim] = x.size(dim);
    if (x.shape() != shape) {
      fail<ShapeError>("cannot join {} and {} along dimension {}: the other sizes must match.",
                       first->shape(), x.shape(), dim);
    }
    joined_size += x.size(dim);
  }
  shape[dim] = joined_size;

  const Tensor y = make_tensor(shape, dtype, tensors[0].device());
  detail::PooledVector<View> targets;
  detail::Edges edges;
  int64_t start = 0;
  for (const Tensor& x : tensors) {
    const int64_t length = is_empty_list(x) ? 0 : x.size(dim);
    targets.push_back(view_of(y).with(layout_of(y).sliced(dim, start, length)));
    wrt(x, [dim, start, length, x_shape = x.shape()](const Tensor& dy) {
      return dy.narrow(dim, start, length).view(x_shape);
    }).add_to(edges, y);
    start += length;
  }
  copy_pieces(targets, tensors);
  if (!edges.empty()) detail::attach(y, "cat", std::move(edges));
  return op.result(y);
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t dim) {
  const Op op("stack", tensors);
  std::vector<Tensor> slices;
  slices.reserve(tensors.size());
  for (const Tensor& x : tensors) {
    if (x.shape() != tensors[0].shape()) {
      fail<ShapeError>("cannot stack {} and {}: the shapes must match.", tensors[0].shape(),
                       x.shape());
    }
    slices.push_back(x.unsqueeze(dim));
  }
  return op.result(cat(slices, dim));
}

// The pieces are views that together cover x exactly once. So the gradient of x is the
// concatenation of the pieces' gradients.
std::vector<Tensor> Tensor::split_with_sizes(const std::vector<int64_t>& sizes, int64_t dim) const {
  const Op op("split", *this);
  const int64_t n = size(dim);
  dim = wrap_dim(dim, this->dim());
  std::vector<Tensor> pieces;
  pieces.reserve(sizes.size());
  int64_t start = 0;
  for (const int64_t length : sizes) {
    if (length < 0 || length > n - start) {
      fail<IndexError>("{} elements from {} do not fit in dimension {} of {}.", length, start, dim,
                       shape());
    }
    pieces.push_back(make_view(*this, layout_of(*this).sliced(dim, start, length)));
    start += length;
  }
  if (start != n) {
    fail<ShapeError>("the sizes add up to {}, but dimension {} of {} has {}.", start, dim, shape(),
                     n);
  }
  const auto backward = [dim](const BackwardContext& context) {
    return std::vector{cat(context.grad_outputs(), dim)};
  };
  return op.record(std::move(pieces), wrt_all({*this}, backward));
}

std::vector<Tensor> Tensor::split(int64_t size, int64_t dim) const {
  const int64_t n = this->size(dim);
  if (size < 0 || (size == 0 && n > 0)) {
    fail<ValueError>("split: a piece cannot have size {}.", size);
  }
  std::vector<int64_t> sizes{std::min(size, n)};
  for (int64_t left = n - sizes[0]; left > 0; left -= size) sizes.push_back(std::min(size, left));
  return split_with_sizes(sizes, dim);
}

std::vector<Tensor> Tensor::chunk(int64_t chunks, int64_t dim) const {
  if (chunks <= 0) fail<ValueError>("chunk: there cannot be {} chunks.", chunks);
  if (size(dim) == 0) return split_with_sizes(std::vector<int64_t>(chunks, 0), dim);
  return split((size(dim) - 1) / chunks + 1, dim);
}

std::vector<Tensor> Tensor::unbind(int64_t dim) const {
  const Op op("unbind", *this);
  std::vector<Tensor> pieces(size(dim));
  dim = wrap_dim(dim, this->dim());
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    pieces[i] = make_view(*this, layout_of(*this).selected(dim, i));
  }
  const auto backward = [dim](const BackwardContext& context) {
    return std::vector{stack(context.grad_outputs(), dim)};
  };
  return op.record(std::move(pieces), wrt_all({*this}, backward));
}

// To repeat a dimension, broadcast a new one in front of it and merge the two: [a b] becomes
// [[a b] [a b]], and then [a b a b]. Meanwhile the other dimensions are merged into `outer` and
// `inner`, so that there is room for the new dimension even if x already has the maximum rank.
Tensor Tensor::repeat(const Dims& repeats) const {
  const Op op("repeat", *this);
  if (repeats.size() < dim()) fail<ShapeError>("{} has too few counts for {}.", repeats, shape());
  check_shape(repeats);
  Dims result = shape();
  while (result.size() < repeats.size()) result.insert(0, 1);
  Tensor y = *this;
  for (int64_t d = result.size() - 1; d >= 0; --d) {
    const int64_t outer = result.first(d).product();
    const int64_t inner = result.last(result.size() - d).product();
    y = y.reshape({outer, 1, inner}).expand({outer, repeats[d], inner});
    result[d] *= repeats[d];
  }
  return op.result(y.clone().view(result));
}

// Like `repeat`, but the new dimension goes after the repeated one: [a b] becomes [[a a] [b b]].
Tensor Tensor::repeat_interleave(int64_t repeats, Dim dim) const {
  const Op op("repeat_interleave", *this);
  if (shape().empty()) fail<IndexError>("a 0-dim tensor has no dimension {}.", dim.value);
  Dims result = shape();
  const int64_t d = wrap_dim(dim.value, result.size());
  const int64_t outer = result.first(d + 1).product();
  const int64_t inner = result.last(result.size() - d - 1).product();
  check_shape({outer, repeats, inner});
  result[d] *= repeats;
  return op.result(reshape({outer, 1, inner}).expand({outer, repeats, inner}).clone().view(result));
}

// Rolling [a b c d e] by 2 joins [d e] and [a b c]. The gradient is dy, rolled the opposite way.
Tensor Tensor::roll(const Dims& shifts, const Dims& dims) const {
  const Op op("roll", *this);
  if (shifts.size() != std::max<int64_t>(dims.size(), 1)) {
    fail<ShapeError>("the shifts {} do not match the dimensions {}.", shifts, dims);
  }
  if (dims.empty()) return op.result(flatten().roll(shifts, 0).view(shape()));
  Tensor y = detach();
  Dims back = shifts;
  for (int64_t i = 0; i < dims.size(); ++i) {
    const int64_t n = size(dims[i]);
    const int64_t tail = n == 0 ? 0 : (shifts[i] % n + n) % n;
    y = cat({y.narrow(dims[i], n - tail, tail), y.narrow(dims[i], 0, n - tail)}, dims[i]);
    back[i] = -tail;
  }
  return op.record(y, wrt(*this, [back, dims](const Tensor& dy) { return dy.roll(back, dims); }));
}

Tensor Tensor::diag(int64_t diagonal) const {
  const Op op("diag", *this);
  if (dim() == 2) return op.result(this->diagonal(diagonal).clone());
  if (dim() != 1) fail<ShapeError>("it needs a vector or a matrix, not {}.", shape());
  const int64_t side = numel() + std::abs(std::clamp(diagonal, -kMaxElements, kMaxElements));
  const Tensor y = zeros({side, side}, options_of(*this));
  y.diagonal(diagonal).copy_(detach());
  return op.record(y, wrt(*this, [diagonal](const Tensor& dy) { return dy.diagonal(diagonal); }));
}

Tensor Tensor::tril(int64_t diagonal) const {
  const Op op("tril", *this);
  const auto [columns, crossings] = columns_and_crossings(*this, diagonal);
  return op.result(where(columns <= crossings, *this, false));
}

Tensor Tensor::triu(int64_t diagonal) const {
  const Op op("triu", *this);
  const auto [columns, crossings] = columns_and_crossings(*this, diagonal);
  return op.result(where(columns >= crossings, *this, false));
}

}  // namespace wick
