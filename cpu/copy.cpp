// Copies between layouts of one dtype. Only the size of an element matters, and every bit is kept.
//
// The obvious loop, y[j * stride] = x[j * stride], is the last resort. Three common cases move
// whole vectors instead: rows that are contiguous, one value repeated, and a transpose.
#include "kernels.hpp"
#include "packets.hpp"
#include "rectangles.hpp"

namespace wick::cpu {

namespace {

template <class T>
void copy_rectangle(const Block& to, const Block& from, int64_t rows, int64_t columns) {
  T* y = reinterpret_cast<T*>(to.data);
  const T* x = reinterpret_cast<const T*>(from.data);
  if constexpr (std::is_floating_point_v<T>) {
    if (to.stride == 1 && from.row_stride == 1 && from.stride > 1) {
      // Filling only a band of rows at once keeps their half-written lines in the cache.
      constexpr int64_t kBand = 64;
      for (int64_t i = 0; i < rows; i += kBand) {
        copy_transposed(y + i * to.row_stride, to.row_stride, x + i, from.stride,
                        std::min(kBand, rows - i), columns);
      }
      return;
    }
  }
  for (int64_t i = 0; i < rows; ++i, y += to.row_stride, x += from.row_stride) {
    if (to.stride == 1 && from.stride == 1) {
      if (y != x) copy_row(y, x, columns);
    } else if (to.stride == 1 && from.stride == 0) {
      std::fill_n(y, columns, T{*x});
    } else {
      for (int64_t j = 0; j < columns; ++j) y[j * to.stride] = x[j * from.stride];
    }
  }
}

}  // namespace

void run_copy(const View& to, const View& from) {
  const StridedLoop loop(to.shape(), {&to.layout, &from.layout}, StridedLoop::Order::memory);
  with_type_of_size(size_of(to.dtype), [&]<class T>(T) {
    for_each_rectangle(loop, 1, [&](const Rectangle& part) {
      copy_rectangle<T>(block_of(to, loop, 0, part), block_of(from, loop, 1, part), part.rows,
                        part.columns);
    });
  });
}

void run_fill(const View& to, const Scalar& value, DType compute) {
  alignas(16) std::byte element[16];
  const Block repeated{element, to.dtype, 0, 0};
  with_compute_type(compute, [&]<class T>(T) {
    const T wide = scalar_as<T>(value);
    store(repeated, &wide, 1);
  });
  const StridedLoop loop(to.shape(), {&to.layout}, StridedLoop::Order::memory);
  with_type_of_size(size_of(to.dtype), [&]<class T>(T) {
    for_each_rectangle(loop, 1, [&](const Rectangle& part) {
      copy_rectangle<T>(block_of(to, loop, 0, part), repeated, part.rows, part.columns);
    });
  });
}

}  // namespace wick::cpu
