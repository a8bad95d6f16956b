// Instructions that work along a dimension always take the last, so kernels need no `dim`.
#pragma once

#include "pointwise.hpp"

namespace wick {

// x's elements with dimension `dim` swapped to the end. A 0-dim tensor is one row of one.
inline View rows_of(const Tensor& x, int64_t dim) {
  const Layout& layout = layout_of(x);
  return view_of(x).with(x.dim() == 0 ? layout.unsqueezed(0) : layout.transposed(dim, x.dim() - 1));
}

inline int64_t row_length(const Tensor& x, int64_t dim) {
  return x.dim() == 0 ? 1 : x.shape()[dim];
}

// x.index_select(0, index), for a list of int64 that is known to be in range. (indexing.cpp)
Tensor take_rows(const Tensor& x, const Tensor& index);

}  // namespace wick
