// The products that are left to Eigen: integer and complex ones, a matrix times a vector (which
// is limited by memory, so that blocking buys nothing), and all of them if there is a BLAS.
#include <Eigen/Core>

#include "gemm.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

namespace {

// Eigen's name for a type. Integers are unsigned there, so that overflow wraps.
template <class T>
struct ForEigen : std::conditional<std::is_integral_v<T>, uint64_t, T> {};
template <class T>
struct ForEigen<Complex<T>> : std::type_identity<std::complex<T>> {};

template <class T, int kOrder>
using Dense = Eigen::Matrix<typename ForEigen<T>::type, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
template <class T>
using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;

template <class T>
auto* eigen_data(Matrix<const T> x) {
  return reinterpret_cast<const typename ForEigen<T>::type*>(x.data);
}

template <class T>
Dense<T, Eigen::RowMajor> copy_of(Matrix<const T> x, int64_t rows, int64_t columns) {
  return Dense<T, Eigen::RowMajor>::NullaryExpr(
      rows, columns, [&](int64_t i, int64_t j) { return *eigen_data(x.from(i, j)); });
}

// A transposed view is a column-major matrix. Only stranger strides need a copy.
template <class T, class Function>
void with_matrix(Matrix<const T> x, int64_t rows, int64_t columns, const Function& function) {
  using ByRows = Eigen::Map<const Dense<T, Eigen::RowMajor>, 0, Eigen::OuterStride<>>;
  using ByColumns = Eigen::Map<const Dense<T, Eigen::ColMajor>, 0, Eigen::OuterStride<>>;
  if (x.column_stride == 1 && x.row_stride >= columns) {
    function(ByRows(x.data, rows, columns, x.row_stride));
  } else if (x.row_stride == 1 && x.column_stride >= rows) {
    function(ByColumns(x.data, rows, columns, x.column_stride));
  } else {
    const auto copy = copy_of(x, rows, columns);
    function(ByRows(copy.data(), rows, columns, columns));
  }
}

template <class T>
void matrix_times_vector(Matrix<const T> a, Matrix<const T> x, Matrix<T> y, int64_t m, int64_t k) {
  const Vector<T> input = Vector<T>::NullaryExpr(k, [&](int64_t i) { return x(i, 0); });
  Vector<T> result(m);
  with_matrix(a, m, k, [&](const auto& matrix) { result.noalias() = matrix * input; });
  for (int64_t i = 0; i < m; ++i) y(i, 0) = result[i];
}

}  // namespace

template <class T>
void eigen_product(const Product<T>& p) {
  Eigen::Map<Dense<T, Eigen::RowMajor>, 0, Eigen::OuterStride<>> c(
      reinterpret_cast<typename ForEigen<T>::type*>(p.c.data), p.m, p.n, p.c.row_stride);
  if constexpr (!scalar::kIsFloat<T>) {
    c.noalias() = copy_of(p.a, p.m, p.k) * copy_of(p.b, p.k, p.n);
  } else if (p.n == 1) {
    matrix_times_vector(p.a, p.b, p.c, p.m, p.k);
  } else if (p.m == 1) {
    matrix_times_vector(p.b.transposed(), p.a.transposed(), p.c.transposed(), p.n, p.k);
  } else {
#ifdef EIGEN_USE_BLAS
    with_matrix(p.a, p.m, p.k, [&](const auto& a) {
      with_matrix(p.b, p.k, p.n, [&](const auto& b) { c.noalias() = a * b; });
    });
#else
    blocked_product(p, {});
#endif
  }
}

template void eigen_product(const Product<int64_t>&);
template void eigen_product(const Product<float>&);
template void eigen_product(const Product<double>&);
template void eigen_product(const Product<Complex<float>>&);
template void eigen_product(const Product<Complex<double>>&);

}  // namespace wick::cpu
