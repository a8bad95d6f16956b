// Zero-copy conversions between Wick's CPU matrices and Eigen's matrices.
//
// wick.hpp does not include this header, so that only programs which want Eigen compile it.
// Whichever side owns the memory must outlive the other.
#pragma once

#include <Eigen/Core>
#include <wick/ranked.hpp>

namespace wick {

// An Eigen::Map over a CPU matrix. as_eigen<const float> is read-only. A writable map counts as a
// write when it is made; see Tensor::data_ptr.
template <class T = float>
auto as_eigen(const Tensor& x) {
  using Plain =
      Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Matrix = std::conditional_t<std::is_const_v<T>, const Plain, Plain>;
  using Stride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  const Tensor2DView matrix(x);
  return Eigen::Map<Matrix, Eigen::Unaligned, Stride>(x.data_ptr<T>(), matrix.rows(), matrix.cols(),
                                                      Stride(x.strides()[0], x.strides()[1]));
}

// A tensor over an Eigen matrix, array, map or block, in either storage order.
template <class Dense>
Tensor2DView from_eigen(Dense&& m) {
  static_assert(std::is_lvalue_reference_v<Dense> ||
                    !std::derived_from<Dense, Eigen::PlainObjectBase<std::decay_t<Dense>>>,
                "a temporary matrix would be gone before the tensor is used");
  return Tensor2DView(
      from_blob(m.data(), {m.rows(), m.cols()}, Dims{m.rowStride(), m.colStride()}));
}

}  // namespace wick
