// An instruction that works along a dimension always uses the last one, so kernels need no `dim`.
// An op moves its dimension to the end with a view.
#pragma once

#include "pointwise.hpp"

namespace wick {

// A view of x with dimension `dim` swapped to the end. A 0-dim tensor becomes a row of length 1.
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
