// The stride arithmetic behind every view. layout.hpp has the idea.
//
// Read next: storage.hpp, for the memory that a layout describes.
#include "layout.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "check.hpp"

namespace wick {

Layout Layout::contiguous(const Dims& shape) {
  Layout layout{shape, shape};
  int64_t stride = 1;
  for (int64_t d = shape.size() - 1; d >= 0; --d) {
    layout.strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return layout;
}

// From the first element, a positive stride extends the range up, and a negative one down.
Layout::Extent Layout::extent() const {
  if (numel() == 0) return {};
  Extent range{offset, offset + 1};
  for (int64_t d = 0; d < rank(); ++d) {
    const int64_t reach = (shape[d] - 1) * strides[d];
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

bool Layout::fits_within(int64_t count) const {
  // Each term is bounded first, so that adding them up cannot overflow.
  const auto is_small = [](int64_t step, int64_t times) {
    return std::fabs(static_cast<double>(step) * static_cast<double>(times)) <= 16.0 * kMaxElements;
  };
  for (int64_t d = 0; d < rank(); ++d) {
    if (!is_small(strides[d], std::max<int64_t>(shape[d] - 1, 1))) return false;
  }
  return is_small(offset, 1) && extent().begin >= 0 && extent().end <= count;
}

// All addresses are distinct if each stride is longer than the distance that the smaller strides
// can span together, just as each digit of a number outweighs all the digits to its right.
bool Layout::overlaps_itself() const {
  if (is_contiguous()) return false;
  for (int64_t d = 0; d < rank(); ++d) {
    if (shape[d] == 1) continue;
    int64_t reach = 0;
    for (int64_t other = 0; other < rank(); ++other) {
      const int64_t stride = std::abs(strides[other]);
      if (other != d && stride <= std::abs(strides[d])) reach += (shape[other] - 1) * stride;
    }
    if (std::abs(strides[d]) <= reach) return true;
  }
  return false;
}

// x[index] along `dim`: start `index` strides further on, and drop that dimension.
Layout Layout::selected(int64_t dim, int64_t index) const {
  Layout result = *this;
  result.offset += index * strides[dim];
  result.shape.erase(dim);
  result.strides.erase(dim);
  return result;
}

// Every `step`-th element along `dim`. A negative step makes the stride negative, as `flip` does.
Layout Layout::sliced(int64_t dim, int64_t start, int64_t count, int64_t step) const {
  Layout result = *this;
  result.shape[dim] = count;
  if (count > 0) result.offset += start * strides[dim];
  if (count > 1) result.strides[dim] *= step;
  return result;
}

// Dimension d of the result is dimension order[d] of this layout.
Layout Layout::permuted(const Dims& order) const {
  Layout result = *this;
  for (int64_t d = 0; d < rank(); ++d) {
    result.shape[d] = shape[order[d]];
    result.strides[d] = strides[order[d]];
  }
  return result;
}

Layout Layout::transposed(int64_t a, int64_t b) const {
  Layout result = *this;
  std::swap(result.shape[a], result.shape[b]);
  std::swap(result.strides[a], result.strides[b]);
  return result;
}

// A new dimension of size 1. Its only index is 0, so its stride never affects an address.
Layout Layout::unsqueezed(int64_t dim) const {
  Layout result = *this;
  result.shape.insert(dim, 1);
  result.strides.insert(dim, dim < rank() ? shape[dim] * strides[dim] : 1);
  return result;
}

// Dimensions that are new, or stretched from a size of 1, get a stride of 0. So [3] with strides
// [1] becomes [5, 3] with strides [0, 1].
Layout Layout::broadcast_to(const Dims& target) const {
  Layout result{target, Dims::filled(target.size(), 0), offset};
  const int64_t added = target.size() - rank();
  for (int64_t d = 0; d < rank(); ++d) {
    if (shape[d] == target[added + d]) result.strides[added + d] = strides[d];
  }
  return result;
}

// From the innermost dimension outwards, the old dimensions merge into *runs*, within which the
// elements are evenly spaced in memory. The new sizes may divide a run in any way. But no new
// dimension can span two runs, since it has only one stride.
//
// The left half of a [2, 8] matrix has shape [2, 4] and strides [8, 1]: two runs, of 4 and of 2.
// It can be viewed as [2, 2, 2] with strides [8, 2, 1], but not as [8], which would span the gap.
std::optional<Layout> Layout::reshaped(const Dims& target) const {
  Layout result = contiguous(target);
  result.offset = offset;
  if (is_contiguous()) return result;

  int64_t next = rank() - 1;  // the innermost old dimension that is in no run yet
  int64_t left = 1;           // the factor of the current run's length that is still unused
  int64_t stride = 1;
  for (int64_t d = target.size() - 1; d >= 0; --d) {
    while (left % target[d] != 0) {
      while (shape[next] == 1) --next;
      if (left == 1) {
        stride = strides[next];
      } else if (strides[next] != stride * left) {
        return std::nullopt;
      }
      left *= shape[next--];
    }
    result.strides[d] = stride;
    stride *= target[d];
    left /= target[d];
  }
  return result;
}

// One step along a dimension of `inner` changes each index into this shape by a fixed amount. As
// long as no index carries into the next dimension, the step also moves a fixed distance in the
// buffer, and that distance is the result's stride.
std::optional<Layout> Layout::composed(const Layout& inner) const {
  if (is_contiguous()) return Layout{inner.shape, inner.strides, offset + inner.offset};
  if (inner.numel() == 0) return std::nullopt;
  Layout result{inner.shape, Dims::filled(inner.rank(), 0), offset};
  int64_t block = 1;  // elements in the dimensions after d
  for (int64_t d = rank() - 1; d >= 0; block *= shape[d--]) {
    const int64_t first = inner.offset / block % shape[d];
    int64_t lowest = first;
    int64_t highest = first;
    for (int64_t i = 0; i < inner.rank(); ++i) {
      if (inner.shape[i] == 1) continue;
      const int64_t step = (inner.offset + inner.strides[i]) / block % shape[d] - first;
      (step < 0 ? lowest : highest) += step * (inner.shape[i] - 1);
      result.strides[i] += step * strides[d];
    }
    if (lowest < 0 || highest >= shape[d]) return std::nullopt;
    result.offset += first * strides[d];
  }
  return result;
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  const int64_t added = target.size() - shape.size();
  if (added < 0) return false;
  for (int64_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1 && shape[d] != target[added + d]) return false;
  }
  return true;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (int64_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t left = a[a.size() - back];
    const int64_t right = b[b.size() - back];
    if (left != right && left != 1 && right != 1) {
      fail<ShapeError>(
          "cannot broadcast {} with {}: dimension {} is {} in one and {} in the other.", a, b,
          -back, left, right);
    }
    result[result.size() - back] = left == 1 ? right : left;
  }
  return result;
}

void check_shape(const Dims& shape) {
  double count = 1;  // a double cannot wrap around, and is exact up to the limit
  for (const int64_t size : shape) {
    if (size < 0) fail<ShapeError>("the shape {} has a negative size.", shape);
    count *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (count > static_cast<double>(kMaxElements)) {
    fail<ShapeError>("the shape {} is past the limit of 2^48 elements.", shape);
  }
}

Dims infer_shape(const Dims& shape, int64_t numel) {
  Dims result = shape;
  auto* unknown = std::find(result.begin(), result.end(), -1);
  if (std::count(result.begin(), result.end(), -1) > 1) {
    fail<ShapeError>("only one size in {} may be -1.", shape);
  }
  if (unknown != result.end()) *unknown = 1;
  check_shape(result);
  if (unknown != result.end()) {
    if (result.product() == 0) fail<ShapeError>("the -1 in {} could be any size.", shape);
    *unknown = numel / result.product();
  }
  if (result.product() != numel) {
    fail<ShapeError>("the shape {} cannot hold exactly {} elements.", shape, numel);
  }
  return result;
}

}  // namespace wick
