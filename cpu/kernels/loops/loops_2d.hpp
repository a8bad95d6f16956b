// A StridedLoop as a series of 2-d loops, split among threads.
//
// The two innermost dimensions form a *2-d loop*, which a kernel can traverse in whatever order
// suits the cache. The outer dimensions only determine where each 2-d loop starts.
#pragma once

#include "elements.hpp"
#include "parallel.hpp"
#include "storage.hpp"
#include "strided_loop.hpp"

namespace wick::cpu {

// A range of rows and columns within a StridedLoop.
struct Loop2d {
  int64_t first_row;  // a flat index over all dimensions but the innermost
  int64_t first_column;
  int64_t rows;
  int64_t columns;
};

// The elements of operand number `operand` that `part` covers.
[[gnu::always_inline]] inline Block block_of(const View& view, const StridedLoop& loop, int operand,
                                             const Loop2d& part) {
  const int64_t offset =
      loop.row_offset(operand, part.first_row) + part.first_column * loop.step(operand);
  return {view.data() + offset * size_of(view.dtype), view.dtype, loop.step(operand),
          loop.rank > 1 ? loop.strides[operand][loop.rank - 2] : 0};
}

// One row of an op along the last dimension; `rows` comes from loop_over_rows.
inline Block row_of(const View& view, const StridedLoop& rows, int operand, int64_t row) {
  return {view.data() + rows.offset(operand, row) * size_of(view.dtype), view.dtype,
          view.layout.strides.back()};
}

// For x.cumsum(0) on a matrix, the "rows" of the op are the matrix's columns. Walking down one
// would use a single element of each cache line, and leave nothing to vectorise. So such an op
// takes a *strip* of neighbouring rows at once, and advances along all of them together:
//
//   for each position i along the rows:   for each row j of the strip:   sum[j] += x[i][j]
//
// This function returns a loop over the start of each row, as loop_over_rows does. Its innermost
// dimension is the one with the smallest stride in the first layout.
inline StridedLoop loop_over_strips(std::initializer_list<const Layout*> layouts) {
  Dims shape = (*layouts.begin())->shape;
  shape[shape.size() - 1] = 1;
  return {shape, layouts, StridedLoop::Order::memory};
}

// Whether that loop's first operand, x, is better walked in strips.
inline bool lies_in_strips(const View& x, const StridedLoop& rows) {
  return rows.row_length() >= 8 && std::abs(rows.step(0)) < std::abs(x.layout.strides.back());
}

// A strip as a block, in which at(i, j) is position i along the strip's row j.
inline Block strip_of(const View& view, const StridedLoop& rows, int operand, const Loop2d& strip) {
  Block block = block_of(view, rows, operand, strip);
  block.row_stride = view.layout.strides.back();
  return block;
}

// Calls body(context, strip) on strips of up to `width` rows. The threads' shares are multiples of
// up to 16 rows, so that they seldom write to the same cache line.
template <class Body>
void for_each_strip(Context& caller, const StridedLoop& rows, int64_t width, int64_t work_per_row,
                    const Body& body) {
  const int64_t unit = std::min<int64_t>({width, 16, rows.row_length()});
  const int64_t units = ceil_div(rows.row_length(), unit);
  parallel_for(caller, rows.rows() * units, unit * work_per_row,
               [&](Context& context, int64_t begin, int64_t end) {
                 while (begin < end) {
                   const int64_t column = begin % units * unit;
                   const int64_t taken =
                       std::min({end - begin, units - begin % units, width / unit});
                   body(context, Loop2d{begin / units, column, 1,
                                        std::min(taken * unit, rows.row_length() - column)});
                   begin += taken;
                 }
               });
}

// Calls body(context, part) on 2-d loops that together cover the whole loop.
template <class Body>
void for_each_loop_2d(Context& caller, const StridedLoop& loop, int64_t work_per_element,
                      const Body& body) {
  const int64_t columns = loop.row_length();
  const int64_t rows = loop.rank > 1 ? loop.rows() : 1;
  const int64_t height = loop.rank > 1 ? loop.shape[loop.rank - 2] : 1;
  const auto cover = [&](Context& context, int64_t row, int64_t end_row, int64_t column,
                         int64_t end_column) {
    while (row < end_row) {
      const int64_t count =
          loop.rank > 2 ? std::min(end_row - row, height - row % height) : end_row - row;
      body(context, Loop2d{row, column, count, end_column - column});
      row += count;
    }
  };

  // A few long rows are split among the threads by columns, in pieces of whole cache lines. So are
  // rows that interleave in memory, and then every row visits a piece while it is in the cache.
  constexpr int64_t kPiece = 128;
  const bool interleave = loop.rank > 2 && std::abs(loop.strides[0][0]) < std::abs(loop.step(0));
  if ((rows < 16 || interleave) && columns >= 8 * kPiece) {
    parallel_for(caller, ceil_div(columns, kPiece), rows * kPiece * work_per_element,
                 [&](Context& context, int64_t begin, int64_t end) {
                   for (const int64_t step = interleave ? 4 : end - begin; begin < end;
                        begin += step) {
                     cover(context, 0, rows, begin * kPiece,
                           std::min(std::min(begin + step, end) * kPiece, columns));
                   }
                 });
  } else {
    parallel_for(caller, rows, columns * work_per_element,
                 [&](Context& context, int64_t begin, int64_t end) {
                   cover(context, begin, end, 0, columns);
                 });
  }
}

}  // namespace wick::cpu
