// `load` and `store`, for every pair of a dtype and a compute type. elements.hpp has the idea.
#include "elements.hpp"

#include <utility>

#include "conversions.hpp"

namespace wick::cpu {

namespace {

template <class Function>
void with_stored_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::bool_:
      return function(bool{});
    case DType::uint8:
      return function(std::uint8_t{});
    case DType::int8:
      return function(std::int8_t{});
    case DType::int16:
      return function(std::int16_t{});
    case DType::int32:
      return function(std::int32_t{});
    case DType::float16:
      return function(Eigen::half{});
    case DType::bfloat16:
      return function(BFloat16{});
    case DType::int64:
      return function(int64_t{});
    case DType::float32:
      return function(float{});
    case DType::float64:
      return function(double{});
    default:
      return dtype == DType::complex64 ? function(Complex<float>{}) : function(Complex<double>{});
  }
}

struct Strides {
  int64_t stride;
  int64_t row_stride;
};

// A transpose in which one side is shorter than a vector, as between an image's interleaved layout
// (RGBRGB...) and its planar one (RR...GG...BB...). With that side's length as a constant, the
// compiler can use vector shuffles. Returns false if the copy is not of this kind.
template <int64_t kChannels, class T>
bool copy_channels(T* y, const T* x, Strides to, Strides from, int64_t rows, int64_t columns) {
  if (from.stride == kChannels && columns >= 8) {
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

// Copies and converts a 2-d block. It tries several fast paths before the obvious strided loop. The
// strides are copied to locals because a store of bytes may alias any memory, which would make the
// compiler reload them for each element.
template <class To, class From>
[[gnu::noinline]] void convert_block(const Block& target, const Block& source, int64_t rows,
                                     int64_t columns) {
  Strides to{target.stride, target.row_stride};
  Strides from{source.stride, source.row_stride};
  const auto transpose = [&] {
    std::swap(to.stride, to.row_stride);
    std::swap(from.stride, from.row_stride);
    std::swap(rows, columns);
  };
  if (to.row_stride == 1 && to.stride != 1 && rows > 1) transpose();
  // Rows that are adjacent on both sides are merged into one long row.
  if (to.row_stride == columns * to.stride && from.row_stride == columns * from.stride) {
    columns *= std::exchange(rows, 1);
  }
  auto* y = reinterpret_cast<To*>(target.data);
  const auto* x = reinterpret_cast<const From*>(source.data);
  if constexpr (std::is_same_v<To, From>) {
    if constexpr (sizeof(To) <= 4) {
      if (to.stride == 1 && from.stride != 1 &&
          (copy_channels<2>(y, x, to, from, rows, columns) ||
           copy_channels<3>(y, x, to, from, rows, columns) ||
           copy_channels<4>(y, x, to, from, rows, columns))) {
        return;
      }
    }
    if constexpr (scalar::kIsFloat<To>) {
      if (to.stride == 1 && from.row_stride == 1 && from.stride > 1) {
        return copy_transposed(y, to.row_stride, x, from.stride, rows, columns);
      }
    }
  }
  // A transposed 16-bit matrix, such as a layer's weight: convert a few contiguous lines into a
  // buffer, and then transpose the buffer.
  if constexpr (kIsHalf<From> && std::is_same_v<To, float>) {
    constexpr int64_t kLines = 16;
    if (to.stride == 1 && from.row_stride == 1 && from.stride > 1 && rows <= kStretch) {
      float lines[kLines * kStretch];
      for (int64_t j = 0; j < columns; j += kLines) {
        const int64_t count = std::min(kLines, columns - j);
        for (int64_t i = 0; i < count; ++i) {
          convert_row(lines + i * rows, 1, x + (j + i) * from.stride, 1, rows);
        }
        copy_transposed(y + j, to.row_stride, lines, rows, rows, count);
      }
      return;
    }
  }
  // A loop over 2 or 3 elements would be all overhead, so short rows are taken column by column.
  if (columns < 8 && rows > columns && rows <= kStretch) transpose();
  for (int64_t row = 0; row < rows; ++row) {
    convert_row(y + row * to.row_stride, to.stride, x + row * from.row_stride, from.stride,
                columns);
  }
}

}  // namespace

template <class T>
void load(T* buffer, const Block& from, int64_t columns, int64_t rows, int64_t pitch) {
  const Block to{reinterpret_cast<std::byte*>(buffer), dtype_for<T>(), 1, std::max(pitch, columns)};
  with_stored_type(
      from.dtype, [&]<class Stored>(Stored) { convert_block<T, Stored>(to, from, rows, columns); });
}

template <class T>
void store(const Block& to, const T* buffer, int64_t columns, int64_t rows, int64_t pitch) {
  const Block from{reinterpret_cast<std::byte*>(const_cast<T*>(buffer)), dtype_for<T>(), 1,
                   std::max(pitch, columns)};
  with_stored_type(
      to.dtype, [&]<class Stored>(Stored) { convert_block<Stored, T>(to, from, rows, columns); });
}

void copy_block(const Block& to, const Block& from, int64_t columns, int64_t rows) {
  with_type_of_size(size_of(to.dtype),
                    [&]<class T>(T) { convert_block<T, T>(to, from, rows, columns); });
}

template void load(std::uint8_t*, const Block&, int64_t, int64_t, int64_t);
template void load(std::int32_t*, const Block&, int64_t, int64_t, int64_t);
template void load(int64_t*, const Block&, int64_t, int64_t, int64_t);
template void load(float*, const Block&, int64_t, int64_t, int64_t);
template void load(double*, const Block&, int64_t, int64_t, int64_t);
template void load(Complex<float>*, const Block&, int64_t, int64_t, int64_t);
template void load(Complex<double>*, const Block&, int64_t, int64_t, int64_t);
template void store(const Block&, const std::uint8_t*, int64_t, int64_t, int64_t);
template void store(const Block&, const std::int32_t*, int64_t, int64_t, int64_t);
template void store(const Block&, const int64_t*, int64_t, int64_t, int64_t);
template void store(const Block&, const float*, int64_t, int64_t, int64_t);
template void store(const Block&, const double*, int64_t, int64_t, int64_t);
template void store(const Block&, const Complex<float>*, int64_t, int64_t, int64_t);
template void store(const Block&, const Complex<double>*, int64_t, int64_t, int64_t);

}  // namespace wick::cpu
