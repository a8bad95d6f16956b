// StridedLoop: the fewest nested loops that visit corresponding elements of several layouts.
//
// The obvious way to add two strided tensors is one loop for each dimension. But if stepping
// off the end of one dimension lands, in every operand, just where the next outer step would,
// the two loops are really one. Contiguous tensors of any rank collapse to a single loop, and
// adding a bias [c] to an image batch [n, h, w, c] leaves two:
//
//   shape [n, h, w, c]      x: [hwc, wc, c, 1]      bias: [0, 0, 0, 1]
//   shape [nhw, c]          x: [c, 1]               bias: [0, 1]
//
// Kernels on both devices start from this, so they only ever see the collapsed loops.
#pragma once

#include <span>

#include "layout.hpp"

namespace wick {

struct StridedLoop {
  static constexpr int kMaxOperands = 25;

  enum class Order : std::uint8_t {
    logical,  // visit elements in row-major order
    memory,   // reorder the loops so that the first operand's smallest stride is innermost
  };

  // Each layout must broadcast to `full_shape`. Their offsets play no part.
  StridedLoop(const Dims& full_shape, std::span<const Layout* const> layouts, Order order);
  StridedLoop(const Dims& full_shape, std::initializer_list<const Layout*> layouts, Order order)
      : StridedLoop(full_shape, std::span(layouts), order) {}

  // The offset from an operand's first element, at iteration `index` of the outer `loops` loops.
  int64_t offset(int operand, int64_t index, int loops) const {
    int64_t result = 0;
    for (int d = loops - 1; d > 0; --d) {
      result += index % shape[d] * strides[operand][d];
      index /= shape[d];
    }
    return loops > 0 ? result + index * strides[operand][0] : 0;
  }
  int64_t offset(int operand, int64_t index) const { return offset(operand, index, rank); }

  // Each row has a start-up cost, and a row of 2 or 3 elements cannot fill a SIMD vector. If the
  // innermost loop is that short, this makes a longer loop the innermost.
  void avoid_short_rows();

  // The innermost loop is a "row".
  int64_t row_length() const { return shape[rank - 1]; }
  int64_t rows() const { return numel == 0 ? 0 : numel / row_length(); }
  int64_t row_offset(int operand, int64_t row) const { return offset(operand, row, rank - 1); }
  int64_t step(int operand) const { return strides[operand][rank - 1]; }

  int rank = 0;  // at least 1; the outermost loop comes first
  int operands;
  int64_t numel = 1;
  int64_t shape[kMaxRank];
  int64_t strides[kMaxOperands][kMaxRank];
};

// A reduction as two loop nests. `kept` visits each output element (operand 0) and the first of its
// input elements (operand 1). From there, `reduced` visits all those input elements (operand 0).
struct ReductionLoops {
  StridedLoop kept;
  StridedLoop reduced;
};
ReductionLoops reduction_loops(const Layout& output, const Layout& input);

// For ops along the last dimension: a loop over all the others, which finds each row's start.
StridedLoop loop_over_rows(std::initializer_list<const Layout*> layouts);

}  // namespace wick
