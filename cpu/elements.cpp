// The conversion loops behind `load` and `store`. elements.hpp has the idea.
#include "elements.hpp"

#include <utility>

#include "packets.hpp"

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
      return function(Eigen::bfloat16{});
    default:
      return with_compute_type(dtype, function);
  }
}

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Eigen::half> || std::is_same_v<T, Eigen::bfloat16>;

template <class To, class From>
To cast(const From& x) {
  if constexpr (kIsHalf<From>) {
    return scalar::convert<To>(static_cast<float>(x));
  } else if constexpr (kIsHalf<To>) {
    return To(scalar::convert<float>(x));
  } else if constexpr (std::is_same_v<From, bool>) {
    // Read as a byte: memory from a file or a user may hold other values than 0 and 1.
    return scalar::convert<To>(reinterpret_cast<const std::uint8_t&>(x) != 0 ? 1 : 0);
  } else {
    return scalar::convert<To>(x);
  }
}

// The compiler can vectorise a loop only if it knows the strides, so the usual ones get their own.
template <class To, class From>
void convert_row(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    if constexpr (std::is_same_v<To, From> && scalar::kIsFloat<To>) {
      return copy_row(to, from, count);
    }
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) to[i] = cast<To>(from[i]);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, cast<To>(*from));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = cast<To>(from[i * from_stride]);
  }
}

}  // namespace

template <class T>
void load(T* buffer, const Block& from, int64_t columns, int64_t rows) {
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
  if (to.row_stride == columns * to.stride) columns *= std::exchange(rows, 1);
  with_stored_type(to.dtype, [&]<class Stored>(Stored) {
    auto* data = reinterpret_cast<Stored*>(to.data);
    for (int64_t row = 0; row < rows; ++row) {
      convert_row(data + row * to.row_stride, to.stride, buffer + row * columns, 1, columns);
    }
  });
}

template void load(int64_t*, const Block&, int64_t, int64_t);
template void load(float*, const Block&, int64_t, int64_t);
template void load(double*, const Block&, int64_t, int64_t);
template void load(Complex<float>*, const Block&, int64_t, int64_t);
template void load(Complex<double>*, const Block&, int64_t, int64_t);
template void store(const Block&, const int64_t*, int64_t, int64_t);
template void store(const Block&, const float*, int64_t, int64_t);
template void store(const Block&, const double*, int64_t, int64_t);
template void store(const Block&, const Complex<float>*, int64_t, int64_t);
template void store(const Block&, const Complex<double>*, int64_t, int64_t);

}  // namespace wick::cpu
