// Drops, sorts and merges loops. strided_loop.hpp has the idea.
#include "strided_loop.hpp"

#include <algorithm>
#include <cstdlib>

namespace wick {

namespace {

// The stride of `layout` along dimension d, after it is broadcast to `rank` dimensions.
int64_t broadcast_stride(const Layout& layout, int64_t d, int64_t rank) {
  const int64_t own = d - (rank - layout.rank());
  return own < 0 || layout.shape[own] == 1 ? 0 : layout.strides[own];
}

}  // namespace

StridedLoop::StridedLoop(const Dims& full_shape, std::span<const Layout* const> layouts,
                         Order order)
    : operands(static_cast<int>(layouts.size())) {
  const int64_t full_rank = full_shape.size();
  const auto spacing = [&](int64_t d) {
    return std::abs(broadcast_stride(*layouts[0], d, full_rank));
  };

  // A dimension of size 1 needs no loop. For Order::memory, an insertion sort orders the other
  // dimensions by the first operand's stride, largest first.
  int64_t dims[kMaxRank];
  int count = 0;
  for (int64_t d = 0; d < full_rank; ++d) {
    if (full_shape[d] == 1) continue;
    int place = count++;
    for (; order == Order::memory && place > 0 && spacing(dims[place - 1]) < spacing(d); --place) {
      dims[place] = dims[place - 1];
    }
    dims[place] = d;
  }

  // A loop merges with the loop outside it if, for every operand, the outer stride is `size` times
  // the inner stride.
  for (int i = 0; i < count; ++i) {
    const int64_t size = full_shape[dims[i]];
    numel *= size;
    bool merges = rank > 0;
    for (size_t k = 0; k < layouts.size(); ++k) {
      strides[k][rank] = broadcast_stride(*layouts[k], dims[i], full_rank);
      merges = merges && strides[k][rank - 1] == strides[k][rank] * size;
    }
    if (merges) {
      shape[rank - 1] *= size;
      for (size_t k = 0; k < layouts.size(); ++k) strides[k][rank - 1] = strides[k][rank];
    } else {
      shape[rank++] = size;
    }
  }

  if (rank == 0) {  // a single element still gets a loop, so that no kernel has a special case
    shape[rank++] = 1;
    for (size_t k = 0; k < layouts.size(); ++k) strides[k][0] = 1;
  }
}

// Among the long loops this picks the innermost, whose elements are closest together.
void StridedLoop::avoid_short_rows() {
  if (row_length() >= 8) return;
  int chosen = rank - 1;
  for (int d = rank - 2; d >= 0 && shape[chosen] < 32; --d) {
    if (shape[d] > shape[chosen]) chosen = d;
  }
  const auto move_inward = [&](int64_t* x) { std::rotate(x + chosen, x + chosen + 1, x + rank); };
  move_inward(shape);
  std::for_each_n(strides, operands, move_inward);
}

ReductionLoops reduction_loops(const Layout& output, const Layout& input) {
  Layout kept = input;
  Layout reduced = input;
  for (int64_t d = 0; d < input.rank(); ++d) (output.shape[d] == 1 ? kept : reduced).shape[d] = 1;
  return {StridedLoop(output.shape, {&output, &kept}, StridedLoop::Order::memory),
          StridedLoop(reduced.shape, {&reduced}, StridedLoop::Order::memory)};
}

StridedLoop loop_over_rows(std::initializer_list<const Layout*> layouts) {
  // With a size of 1 in the last dimension, the loop never looks at that dimension's strides.
  Dims shape = (*layouts.begin())->shape;
  shape[shape.size() - 1] = 1;
  return {shape, layouts, StridedLoop::Order::logical};
}

}  // namespace wick
