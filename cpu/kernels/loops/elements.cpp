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
    default:
      return with_compute_type(dtype, function);
  }
}

template <class T>
bool is_transposed(const Block& block, int64_t rows) {
  return block.row_stride == 1 && block.stride > 1 && rows >= kPacketSize<T> &&
         block.dtype == dtype_for<T>();
}

}  // namespace

template <class T>
void load(T* buffer, const Block& from, int64_t columns, int64_t rows) {
  if constexpr (scalar::kIsFloat<T>) {
    if (is_transposed<T>(from, rows)) {
      const T* data = reinterpret_cast<const T*>(from.data);
      return copy_transposed(buffer, columns, data, from.stride, rows, columns);
    }
  }
  if (from.row_stride == columns * from.stride) columns *= std::exchange(rows, 1);  // one long row
  with_stored_type(from.dtype, [&]<class Stored>(Stored) {
    const auto* data = reinterpret_cast<const Stored*>(from.data);
    for (int64_t row = 0; row < rows; ++row) {
      convert_row(buffer + row * columns, 1, data + row * from.row_stride, from.stride, columns);
    }
  });
}

template <class T>
void store(const Block& to, const T* buffer, int64_t columns, int64_t rows) {
  if constexpr (scalar::kIsFloat<T>) {
    if (is_transposed<T>(to, rows)) {
      T* data = reinterpret_cast<T*>(to.data);
      return copy_transposed(data, to.stride, buffer, columns, columns, rows);
    }
  }
  if (to.row_stride == columns * to.stride) columns *= std::exchange(rows, 1);
  with_stored_type(to.dtype, [&]<class Stored>(Stored) {
    auto* data = reinterpret_cast<Stored*>(to.data);
    for (int64_t row = 0; row < rows; ++row) {
      convert_row(data + row * to.row_stride, to.stride, buffer + row * columns, 1, columns);
    }
  });
}

template void load(std::uint8_t*, const Block&, int64_t, int64_t);
template void load(std::int32_t*, const Block&, int64_t, int64_t);
template void load(int64_t*, const Block&, int64_t, int64_t);
template void load(float*, const Block&, int64_t, int64_t);
template void load(double*, const Block&, int64_t, int64_t);
template void load(Complex<float>*, const Block&, int64_t, int64_t);
template void load(Complex<double>*, const Block&, int64_t, int64_t);
template void store(const Block&, const std::uint8_t*, int64_t, int64_t);
template void store(const Block&, const std::int32_t*, int64_t, int64_t);
template void store(const Block&, const int64_t*, int64_t, int64_t);
template void store(const Block&, const float*, int64_t, int64_t);
template void store(const Block&, const double*, int64_t, int64_t);
template void store(const Block&, const Complex<float>*, int64_t, int64_t);
template void store(const Block&, const Complex<double>*, int64_t, int64_t);

}  // namespace wick::cpu
