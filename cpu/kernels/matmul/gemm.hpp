// One matrix product on one thread: c = a b.
#pragma once

#include <functional>
#include <wick/dims.hpp>

namespace wick::cpu {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  T& operator()(int64_t i, int64_t j) const { return data[i * row_stride + j * column_stride]; }
  Matrix from(int64_t i, int64_t j) const { return {&(*this)(i, j), row_stride, column_stride}; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// [m, k] by [k, n], with none of them 0. a and b have any strides; the rows of c are contiguous.
template <class T>
struct Product {
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  int64_t m;
  int64_t k;
  int64_t n;
};

// Told of each part of c as soon as it is complete, while it is still in the cache.
using Finished = std::function<void(int64_t row, int64_t column, int64_t rows, int64_t columns)>;

// For float and double (gemm.cpp). With `accumulate` it is c += a b.
template <class T>
void blocked_product(const Product<T>& product, const Finished& finished, bool accumulate = false);

// For every compute type (eigen_product.cpp).
template <class T>
void eigen_product(const Product<T>& product);

}  // namespace wick::cpu
