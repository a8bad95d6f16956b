// Copies between layouts of one dtype. Only the size of an element matters, and every bit is kept.
//
// The obvious loop, y[j * stride] = x[j * stride], is the last resort. The common cases move
// whole vectors instead: rows that are contiguous, one value repeated, a transpose, and the few
// channels of an image, between RGBRGB... and RR...GG...BB...
#include "kernels.hpp"
#include "loops/packets.hpp"
#include "loops/rectangles.hpp"

namespace wick::cpu {

namespace {

// A transpose with one side too short for a square of vectors. Told that side's length, the
// compiler shuffles vectors to suit it. Returns false if the copy is not of this kind.
template <int64_t kChannels, class T>
bool copy_channels(T* y, const T* x, Block to, Block from, int64_t rows, int64_t columns) {
  if (to.stride != 1) return false;
  if (from.stride == kChannels) {
    for (int64_t i = 0; i < rows; ++i, y += to.row_stride, x += from.row_stride) {
      for (int64_t j = 0; j < columns; ++j) y[j] = x[j * kChannels];
    }
    return true;
  }
  if (columns != kChannels || to.row_stride != kChannels || from.row_stride != 1) return false;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < kChannels; ++j) y[i * kChannels + j] = x[i + j * from.stride];
  }
  return true;
}

// The blocks are passed by value. A store of bytes might change any memory, as far as the compiler
// knows, and it would read their strides again for each element.
template <class T>
void copy_rectangle(Block to, Block from, int64_t rows, int64_t columns) {
  T* y = reinterpret_cast<T*>(to.data);
  const T* x = reinterpret_cast<const T*>(from.data);
  if constexpr (sizeof(T) <= 4) {
    if (copy_channels<2>(y, x, to, from, rows, columns)) return;
    if (copy_channels<3>(y, x, to, from, rows, columns)) return;
    if (copy_channels<4>(y, x, to, from, rows, columns)) return;
  }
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
