// Views: new layouts over the same memory. They emit no instruction.
//
// A view only rearranges elements, so its backward function rearranges the gradient back, by the
// inverse permutation or the old shape. The gradient of a slice is added to the matching part of
// the whole tensor's gradient (autograd/gradient_sum.hpp).
#include <algorithm>

#include "check.hpp"
#include "in_place.hpp"
#include "tape.hpp"

namespace wick {

namespace {

// For views that keep only some elements. `pick` maps any layout of x's shape to the slice's
// layout. So the same function locates the slice in x, and in x's gradient, which is contiguous.
template <class Pick>
Tensor slice_view(const char* name, const Tensor& x, Pick pick) {
  Tensor y = make_view(x, pick(layout_of(x)));
  if (detail::is_tracked(x)) attach_slice(y, name, x, pick(Layout::contiguous(x.shape())));
  return y;
}

// For views that keep every element. The backward function, `undo`, reverses the view without a
// copy. As for a slice, the node also stores the view's layout within a contiguous x, so that the
// engine can add the gradient of x.t()[i] straight into the gradient of x.
template <class Pick, class Backward>
Tensor whole_view(const Op& op, const Tensor& x, const Layout& layout, Pick pick, Backward undo) {
  Tensor y = op.record(make_view(x, layout), wrt(x, undo));
  if (detail::is_tracked(x)) {
    y.impl().node->view = detail::make_pooled<Layout>(pick(Layout::contiguous(x.shape())));
  }
  return y;
}

template <class Pick, class Backward>
Tensor rearranged_view(const Op& op, const Tensor& x, Pick pick, Backward undo) {
  return whole_view(op, x, pick(layout_of(x)), pick, undo);
}

// For views that keep every element, and also keep them in row-major order.
Tensor reshaped_view(const Op& op, const Tensor& x, const Layout& layout) {
  return whole_view(
      op, x, layout, [&](const Layout&) { return Layout::contiguous(layout.shape); },
      [shape = x.shape()](const Tensor& dy) { return dy.reshape(shape); });
}

int64_t existing_dim(const Tensor& x, int64_t dim) {
  if (x.dim() == 0) fail<IndexError>("a 0-dim tensor has no dimension to index.");
  return wrap_dim(dim, x.dim());
}

// A complex buffer is also a real one of twice the length: re, im, re, im. `which` is 0 or 1.
Tensor complex_part(const Tensor& z, int64_t which) {
  Layout layout = layout_of(z);
  for (int64_t& stride : layout.strides) stride *= 2;
  layout.offset = 2 * layout.offset + which;
  Tensor part = make_view(z, layout);
  part.impl().view.dtype = z.dtype() == DType::complex64 ? DType::float32 : DType::float64;
  return part;
}

}  // namespace

Tensor Tensor::select(int64_t dim, int64_t index) const {
  const Op op("select", *this);
  dim = existing_dim(*this, dim);
  const int64_t n = shape()[dim];
  if (index < -n || index >= n) {
    fail<IndexError>("index {} is out of range for dimension {} of {}.", index, dim, shape());
  }
  if (index < 0) index += n;
  const auto pick = [=](const Layout& layout) { return layout.selected(dim, index); };
  return op.result(slice_view("select", *this, pick));
}

Tensor Tensor::slice(int64_t dim, const Slice& slice) const {
  const Op op("slice", *this);
  dim = existing_dim(*this, dim);
  if (slice.step == 0) fail<ValueError>("the step cannot be 0.");
  const int64_t n = shape()[dim];

  // An index far past an end means the same as one just past it. Clamping it prevents overflow.
  const auto position = [n](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + n : index, -1, n);
  };
  int64_t step = std::clamp(slice.step, -n - 1, n + 1);
  if (slice.follows_ends && slice.start && slice.stop) {
    step = position(*slice.stop) < position(*slice.start) ? -std::abs(step) : std::abs(step);
  }
  const int64_t direction = step > 0 ? 1 : -1;
  const int64_t first = step > 0 ? 0 : n - 1;  // the default start
  const int64_t past = step > 0 ? n : -1;      // the default stop
  const auto within = [&](int64_t p) {
    return std::clamp(p, std::min(first, past), std::max(first, past));
  };

  const int64_t start = slice.start ? within(position(*slice.start)) : first;
  const int64_t stop =
      slice.stop ? within(position(*slice.stop) + (slice.includes_stop ? direction : 0)) : past;
  // (stop - start) / step, rounded up.
  const int64_t count = std::max<int64_t>((stop - start + step - direction) / step, 0);
  const auto pick = [=](const Layout& layout) { return layout.sliced(dim, start, count, step); };
  return op.result(slice_view("slice", *this, pick));
}

Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  const Op op("narrow", *this);
  dim = existing_dim(*this, dim);
  const int64_t n = shape()[dim];
  const int64_t first = start < 0 ? start + n : start;
  if (first < 0 || length < 0 || length > n - first) {
    fail<IndexError>("{} elements from {} do not fit in dimension {} of {}.", length, start, dim,
                     shape());
  }
  const auto pick = [=](const Layout& layout) { return layout.sliced(dim, first, length); };
  return op.result(slice_view("narrow", *this, pick));
}

// Start from the last element and step by -1. A flip is its own inverse.
Tensor Tensor::flip(const Dims& dims) const {
  const Op op("flip", *this);
  const auto pick = [&](Layout layout) {
    for (const int64_t d : wrap_dims(dims, dim())) {
      if (dim() > 0) layout = layout.sliced(d, shape()[d] - 1, shape()[d], -1);
    }
    return layout;
  };
  return rearranged_view(op, *this, pick, [dims](const Tensor& dy) { return dy.flip(dims); });
}

Tensor Tensor::permute(const Dims& dims) const {
  const Op op("permute", *this);
  if (dims.size() != dim()) {
    fail<ShapeError>("{} is no order for the dimensions of {}.", dims, shape());
  }
  const Dims order = wrap_dims(dims, dim());
  Dims inverse = order;
  for (int64_t d = 0; d < dim(); ++d) inverse[order[d]] = d;
  const auto pick = [&](const Layout& layout) { return layout.permuted(order); };
  return rearranged_view(op, *this, pick,
                         [inverse](const Tensor& dy) { return dy.permute(inverse); });
}

Tensor Tensor::transpose(int64_t a, int64_t b) const {
  const Op op("transpose", *this);
  const auto pick = [&](const Layout& layout) {
    return layout.transposed(wrap_dim(a, dim()), wrap_dim(b, dim()));
  };
  return rearranged_view(op, *this, pick, [a, b](const Tensor& dy) { return dy.transpose(a, b); });
}

Tensor Tensor::transpose() const {
  const Op op("transpose", *this);
  Dims order = all_dims();
  std::reverse(order.begin(), order.end());
  return op.result(permute(order));
}

Tensor Tensor::t() const {
  if (dim() > 2) fail<ShapeError>("t: {} is no matrix. Use transpose(a, b) or permute.", shape());
  return transpose();
}

Tensor Tensor::squeeze() const { return squeeze(all_dims()); }

Tensor Tensor::squeeze(const Dims& dims) const {
  const Op op("squeeze", *this);
  const Dims chosen = wrap_dims(dims, dim());
  Layout layout = layout_of(*this);
  for (int64_t d = dim() - 1; d >= 0; --d) {
    if (shape()[d] == 1 && chosen.contains(d)) layout = layout.selected(d, 0);
  }
  return reshaped_view(op, *this, layout);
}

Tensor Tensor::unsqueeze(int64_t dim) const {
  const Op op("unsqueeze", *this);
  return reshaped_view(op, *this, layout_of(*this).unsqueezed(wrap_dim(dim, this->dim() + 1)));
}

// Each element is used many times, so its gradient is a sum. The engine computes that sum, as it
// does for any broadcast.
Tensor Tensor::expand(const Dims& shape) const {
  const Op op("expand", *this);
  Dims target = shape;
  const int64_t added = target.size() - dim();
  for (int64_t d = 0; d < dim() && added >= 0; ++d) {
    if (target[added + d] == -1) target[added + d] = this->shape()[d];
  }
  check_shape(target);
  if (!broadcasts_to(this->shape(), target)) {
    fail<ShapeError>("cannot expand {} to {}: only sizes of 1 can grow.", this->shape(), shape);
  }
  const auto pick = [&](const Layout& layout) { return layout.broadcast_to(target); };
  return rearranged_view(op, *this, pick, [](const Tensor& dy) { return dy; });
}

Tensor Tensor::view(const Dims& shape) const {
  const Op op("view", *this);
  const auto layout = layout_of(*this).reshaped(infer_shape(shape, numel()));
  if (!layout) {
    fail<ShapeError>("{} with strides {} cannot be seen as {}. reshape() would copy it.",
                     this->shape(), strides(), shape);
  }
  return reshaped_view(op, *this, *layout);
}

Tensor Tensor::reshape(const Dims& shape) const {
  const Op op("reshape", *this);
  const auto layout = layout_of(*this).reshaped(infer_shape(shape, numel()));
  return layout ? reshaped_view(op, *this, *layout) : op.result(clone().view(shape));
}

Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  const Op op("flatten", *this);
  const int64_t first = wrap_dim(start_dim, dim());
  const int64_t last = wrap_dim(end_dim, dim());
  if (first > last) fail<IndexError>("dimension {} comes after {}.", start_dim, end_dim);
  if (dim() == 0) return op.result(reshape({1}));
  Dims merged = shape();
  for (int64_t d = last; d > first; --d) {
    merged[first] *= merged[d];
    merged.erase(d);
  }
  return op.result(reshape(merged));
}

Tensor Tensor::as_strided(const Dims& shape, const Dims& strides, int64_t offset) const {
  const Op op("as_strided", *this);
  check_shape(shape);
  if (!is_contiguous() || shape.size() != strides.size()) {
    fail<ShapeError>("it needs a contiguous tensor, and a stride for each size in {}.", shape);
  }
  Layout layout{shape, strides, offset};
  if (!layout.fits_within(numel())) {
    fail<IndexError>("{} with strides {} from {} reaches outside {} elements.", shape, strides,
                     offset, numel());
  }
  layout.offset += layout_of(*this).offset;
  return op.result(wick::as_strided(*this, layout));
}

// One step along a diagonal is a step down and a step across, so the two strides are added.
Tensor Tensor::diagonal(int64_t offset, int64_t dim1, int64_t dim2) const {
  const Op op("diagonal", *this);
  const int64_t down = existing_dim(*this, dim1);
  const int64_t across = existing_dim(*this, dim2);
  if (down == across) fail<IndexError>("{} and {} are the same dimension.", dim1, dim2);
  offset = std::clamp(offset, -size(down), size(across));
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const int64_t length = std::min(size(down) - row, size(across) - column);
  const auto pick = [=](Layout layout) {
    if (length > 0) layout.offset += row * layout.strides[down] + column * layout.strides[across];
    const int64_t stride = layout.strides[down] + layout.strides[across];
    layout = layout.selected(std::max(down, across), 0).selected(std::min(down, across), 0);
    layout.shape.push_back(length);
    layout.strides.push_back(stride);
    return layout;
  };
  return op.result(slice_view("diagonal", *this, pick));
}

Tensor Tensor::real() const {
  const Op op("real", *this);
  return op.result(is_complex(dtype()) ? complex_part(*this, 0) : *this);
}

Tensor Tensor::imag() const {
  const Op op("imag", *this);
  if (!is_complex(dtype())) fail<DTypeError>("{} has no imaginary part.", dtype());
  return op.result(complex_part(*this, 1));
}

}  // namespace wick
