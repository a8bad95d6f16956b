// From dtypes in memory to the five compute types, and back.
//
// Kernels do not handle each dtype themselves. They `load` a *stretch*, a few hundred consecutive
// elements of a row, into a buffer of the compute type, work on the buffer, and `store` it. The
// buffer stays in the L1 cache, so this costs little, and strides and all twelve dtypes are handled
// in one place. If memory already holds a contiguous array of that type, `fetch` skips the copy.
#pragma once

#include <cstddef>
#include <type_traits>
#include <wick/dims.hpp>
#include <wick/scalar.hpp>

#include "scalar_math.hpp"

namespace wick::cpu {

using scalar::Complex;

template <class T>
constexpr DType dtype_for() {
  if constexpr (scalar::kIsComplex<T>) {
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  } else {
    return dtype_of<T>();
  }
}

// The accumulator type for long sums of T.
template <class T>
using Wide = std::conditional_t<scalar::kIsComplex<T>, Complex<double>,
                                std::conditional_t<scalar::kIsFloat<T>, double, T>>;

// Each calls `function(T{})`, with T the compute type of `dtype`.
template <class Function>
void with_float_type(DType dtype, const Function& function) {
  dtype == DType::float64 ? function(double{}) : function(float{});
}

template <class Function>
void with_real_type(DType dtype, const Function& function) {
  is_floating(dtype) ? with_float_type(dtype, function) : function(int64_t{});
}

template <class Function>
void with_compute_type(DType dtype, const Function& function) {
  if (!is_complex(dtype)) return with_real_type(dtype, function);
  dtype == DType::complex64 ? function(Complex<float>{}) : function(Complex<double>{});
}

// For kernels that only move elements, and so need just some type of the right size.
template <class Function>
void with_type_of_size(int64_t bytes, const Function& function) {
  if (bytes == 1) return function(std::uint8_t{});
  if (bytes == 2) return function(std::uint16_t{});
  if (bytes == 4) return function(float{});
  bytes == 8 ? function(double{}) : function(Complex<double>{});
}

template <class T>
T scalar_as(const Scalar& value) {
  if (value.is_integral()) return scalar::convert<T>(value.integer());
  return scalar::convert<T>(Complex<double>{value.real(), value.imag()});
}

// A strided 2-d array of any dtype. Strides count elements.
struct Block {
  std::byte* data;
  DType dtype;
  int64_t stride;          // along a row
  int64_t row_stride = 0;  // from one row to the next

  Block at(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * stride) * size_of(dtype), dtype, stride,
            row_stride};
  }
  Block transposed() const { return {data, dtype, row_stride, stride}; }
};

// An element in the first row of a block of int64.
inline int64_t& index_at(const Block& block, int64_t column) {
  return reinterpret_cast<int64_t*>(block.data)[column * block.stride];
}

// 0 <= i < length in one comparison: as an unsigned number, a negative one is huge.
inline bool is_within(int64_t i, int64_t length) {
  return static_cast<uint64_t>(i) < static_cast<uint64_t>(length);
}

// `load` converts a block into a buffer, and `store` converts a buffer into a block. The buffer's
// rows are `pitch` elements apart, or adjacent by default. T is a compute type, uint8_t or int32_t.
template <class T>
void load(T* buffer, const Block& from, int64_t columns, int64_t rows = 1, int64_t pitch = 0);
template <class T>
void store(const Block& to, const T* buffer, int64_t columns, int64_t rows = 1, int64_t pitch = 0);

// Copies between blocks of one dtype. Only the size of an element matters, and every bit is kept.
void copy_block(const Block& to, const Block& from, int64_t columns, int64_t rows);

template <class T>
const T* fetch(T* buffer, const Block& from, int64_t count) {
  if (from.dtype == dtype_for<T>() && from.stride == 1) {
    return reinterpret_cast<const T*>(from.data);
  }
  load(buffer, from, count);
  return buffer;
}

// The length of a stretch: long enough to amortize `fetch`, and short enough for a stack buffer.
inline constexpr int64_t kStretch = 512;

// Calls visit(values, count, position) for each stretch of a row in turn.
template <class T, class Visit>
void for_each_stretch(const Block& row, int64_t length, const Visit& visit) {
  T buffer[kStretch];
  for (int64_t start = 0; start < length; start += kStretch) {
    const int64_t count = length - start < kStretch ? length - start : kStretch;
    visit(fetch(buffer, row.at(0, start), count), count, start);
  }
}

}  // namespace wick::cpu
