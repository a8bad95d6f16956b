// Layout: the arithmetic that gives a flat buffer dimensions.
//
// The element at (i, j) is number  offset + i * strides[0] + j * strides[1]  of the buffer.
// Most ways of rearranging a tensor only change those numbers. With 0 1 2 3 4 5 in the buffer:
//
//                         shape    strides    offset   reads as
//   x                     [2, 3]   [ 3, 1]    0        [[0 1 2] [3 4 5]]
//   x.transpose()         [3, 2]   [ 1, 3]    0        [[0 3] [1 4] [2 5]]
//   x.flip(0)             [2, 3]   [-3, 1]    3        [[3 4 5] [0 1 2]]
//   x[0].expand({2, 3})   [2, 3]   [ 0, 1]    0        [[0 1 2] [0 1 2]]
//
// The last row is broadcasting: a stride of 0 repeats without copying. Such a layout can be
// read but not written, because several of its elements have the same address.
//
// Read next: layout.cpp, for the arithmetic of each view. strided_loop.hpp has the loops that walk
// several layouts at once.
#pragma once

#include <optional>
#include <wick/dims.hpp>

namespace wick {

struct Layout {
  Dims shape;
  Dims strides;  // in elements; may be zero or negative
  int64_t offset = 0;

  static Layout contiguous(const Dims& shape);  // row-major, with no gaps

  int64_t rank() const { return shape.size(); }
  int64_t numel() const { return shape.product(); }
  bool is_contiguous() const {
    int64_t expected = 1;
    for (int64_t d = rank() - 1; d >= 0; --d) {
      if (shape[d] != 1 && strides[d] != expected) return numel() == 0;
      expected *= shape[d];
    }
    return true;
  }

  // The range [begin, end) of buffer positions, from the lowest element to just past the highest.
  struct Extent {
    int64_t begin = 0;
    int64_t end = 0;
  };
  Extent extent() const;
  bool fits_within(int64_t count) const;  // safe for any strides and offset, however large

  // Whether two elements might have the same address. It is exact for layouts made by view ops.
  bool overlaps_itself() const;

  // These trust their arguments; the ops in ops/views.cpp check them first.
  Layout selected(int64_t dim, int64_t index) const;
  Layout sliced(int64_t dim, int64_t start, int64_t count, int64_t step = 1) const;
  Layout permuted(const Dims& order) const;
  Layout transposed(int64_t a, int64_t b) const;
  Layout unsqueezed(int64_t dim) const;
  Layout broadcast_to(const Dims& target) const;
  std::optional<Layout> reshaped(const Dims& target) const;  // nullopt if that needs a copy

  // A view of a view. `inner` selects elements from a contiguous tensor of this shape. The result
  // selects the same elements from this layout's buffer, or is nullopt if no strides can do that.
  std::optional<Layout> composed(const Layout& inner) const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

// Broadcasting aligns shapes at their last dimension, and stretches sizes of 1 to fit.
bool broadcasts_to(const Dims& shape, const Dims& target);
Dims broadcast_shapes(const Dims& a, const Dims& b);  // throws ShapeError

// `shape` with another size along `dim`, which counts from the end if it is negative. A 0-dim shape
// stays as it is.
inline Dims with_length(Dims shape, int64_t dim, int64_t length) {
  if (!shape.empty()) shape[dim < 0 ? shape.size() + dim : dim] = length;
  return shape;
}

// [2, 3] and [4] give [2, 3, 4].
inline Dims concatenated(Dims front, const Dims& back) {
  for (const int64_t size : back) front.push_back(size);
  return front;
}

// No tensor has more elements than this, so index arithmetic cannot overflow 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;
void check_shape(const Dims& shape);  // throws ShapeError for a negative size or too many elements

// `shape` with its -1, if it has one, replaced by the size that gives `numel` elements.
Dims infer_shape(const Dims& shape, int64_t numel);

}  // namespace wick
