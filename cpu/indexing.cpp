// Gather, scatter, and the check that reports a bad index.
//
// The first two walk the index as an elementwise op would, with one twist: the indexed tensor
// stands still along the last dimension, and the index says how far to jump from there. The
// obvious loop looks up an index for every element. But when whole rows are picked, as by an
// embedding, it is the same all along the innermost loop, which becomes a plain copy or sum.
#include <cstring>

#include "kernels.hpp"
#include "rectangles.hpp"

namespace wick::cpu {

namespace {

Layout standing_still(Layout layout) {
  layout.shape[layout.rank() - 1] = 1;
  return layout;
}

int64_t index_at(const Block& block, int64_t column) {
  return reinterpret_cast<const int64_t*>(block.data)[column * block.stride];
}

template <class T>
void gather_row(const Block& to, const Block& from, const Block& index, int64_t columns,
                int64_t length, int64_t jump) {
  T* y = reinterpret_cast<T*>(to.data);
  const T* x = reinterpret_cast<const T*>(from.data);
  const auto is_valid = [length](int64_t i) { return i >= 0 && i < length; };
  if (index.stride == 0 && to.stride == 1 && from.stride == 1 && is_valid(index_at(index, 0))) {
    std::memcpy(y, x + index_at(index, 0) * jump, columns * sizeof(T));
    return;
  }
  for (int64_t j = 0; j < columns; ++j) {
    const int64_t i = index_at(index, j);
    y[j * to.stride] = is_valid(i) ? x[j * from.stride + i * jump] : T{};
  }
}

// Settles the scatter for `width` neighbouring rows that share one index. In each block a
// "column" is one of those rows, and a "row" is a position along the indexed dimension.
template <class T>
void scatter_rows(bool adds, const Block& y, const Block& source, const Block& index,
                  const Block& order, int64_t width, int64_t count, int64_t length) {
  T totals[kStretch];
  T buffer[kStretch];
  for (int64_t i = 0; i < count;) {
    const int64_t target = index_at(index, i);
    const bool is_valid = target >= 0 && target < length;
    if (is_valid) load(totals, y.at(target, 0), width);
    for (; i < count && index_at(index, i) == target; ++i) {
      const int64_t from = index_at(order, i);
      if (!is_valid || from < 0 || from >= count) continue;
      const T* values = fetch(buffer, source.at(from, 0), width);
      for (int64_t j = 0; j < width; ++j) {
        totals[j] = adds ? scalar::add(totals[j], values[j]) : values[j];
      }
    }
    if (is_valid) store(y.at(target, 0), totals, width);
  }
}

}  // namespace

void run_gather(const Instruction& instruction) {
  const View& y = instruction.output();
  const View& x = instruction.input(0);
  const View& index = instruction.input(1);
  const Layout still = standing_still(x.layout);
  const StridedLoop loop(y.shape(), {&y.layout, &still, &index.layout}, StridedLoop::Order::memory);
  with_type_of_size(size_of(y.dtype), [&]<class T>(T) {
    for_each_rectangle(loop, 1, [&](const Rectangle& part) {
      const Block to = block_of(y, loop, 0, part);
      const Block from = block_of(x, loop, 1, part);
      const Block places = block_of(index, loop, 2, part);
      for (int64_t row = 0; row < part.rows; ++row) {
        gather_row<T>(to.at(row, 0), from.at(row, 0), places.at(row, 0), part.columns,
                      x.shape().back(), x.layout.strides.back());
      }
    });
  });
}

void run_scatter(const Instruction& instruction) {
  const View& y = instruction.output();
  const View& source = instruction.input(0);
  const View& index = instruction.input(1);
  const View& order = instruction.input(2);
  const Layout rows_of_y = standing_still(y.layout);
  const StridedLoop rows(rows_of_y.shape, {&y.layout, &source.layout, &index.layout, &order.layout},
                         StridedLoop::Order::memory);
  const int64_t count = source.shape().back();
  // A strip of rows is settled together if they share their index and order, or else row by row.
  const int64_t width = rows.step(2) == 0 && rows.step(3) == 0 ? kStretch : 1;
  const int64_t strips_per_row = ceil_div(rows.row_length(), width);
  const int64_t strips = rows.rows() * strips_per_row;

  with_compute_type(y.dtype, [&]<class T>(T) {
    parallel_for(strips, 4 * source.layout.numel() / strips, [&](int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip) {
        const int64_t column = strip % strips_per_row * width;
        const Rectangle part{strip / strips_per_row, column, 1,
                             std::min(width, rows.row_length() - column)};
        const auto across = [&](const View& view, int operand) {
          Block block = block_of(view, rows, operand, part);
          block.row_stride = view.layout.strides.back();
          return block;
        };
        const auto along = [&](const View& view, int operand) {
          return Block{block_of(view, rows, operand, part).data, view.dtype,
                       view.layout.strides.back()};
        };
        scatter_rows<Wide<T>>(instruction.opcode == Opcode::scatter_add, across(y, 0),
                              across(source, 1), along(index, 2), along(order, 3), part.columns,
                              count, y.shape().back());
      }
    });
  });
}

void run_check(const Instruction& instruction) {
  const View& x = instruction.input();
  const StridedLoop loop(x.shape(), {&x.layout}, StridedLoop::Order::logical);
  with_real_type(x.dtype, [&]<class T>(T) {
    const T low = scalar_as<T>(instruction.scalar(1));
    const T high = scalar_as<T>(instruction.scalar(2));
    for (int64_t row = 0; row < loop.rows(); ++row) {
      const Block values = block_of(x, loop, 0, {row, 0, 1, loop.row_length()});
      for_each_stretch<T>(values, loop.row_length(), [&](const T* stretch, int64_t count, int64_t) {
        for (const T value : std::span(stretch, count)) {
          if (value >= low && value <= high) continue;
          throw_fault({instruction.opcode, value, instruction.scalar(1), instruction.scalar(2)});
        }
      });
    }
  });
}

}  // namespace wick::cpu
