// From strided views to cuBLAS's arguments. gemm.hpp has the idea.
#include "gemm.hpp"

#include <algorithm>
#include <limits>

#include "strided_loop.hpp"

namespace wick::cuda {
namespace {

constexpr int64_t kMaxBlasSize = std::numeric_limits<int>::max();

// The distance between `lines` packed lines of `length` elements, if cuBLAS can take it. A stride
// along a size of 1 is never used, so it may be anything, but cuBLAS checks it all the same.
std::optional<int64_t> leading_stride(int64_t lines, int64_t stride, int64_t length, int64_t step) {
  if (length > 1 && step != 1) return std::nullopt;
  if (lines == 1) return length;
  if (stride < length || stride > kMaxBlasSize) return std::nullopt;
  return stride;
}

}  // namespace

std::optional<BlasMatrix> as_blas_matrix(const Layout& layout) {
  const int64_t r = layout.rank() - 2;
  const Layout starts{layout.shape.first(r), layout.strides.first(r)};
  const StridedLoop batches(starts.shape, {&starts}, StridedLoop::Order::logical);
  const int64_t batch_stride = batches.numel > 1 ? batches.step(0) : 0;
  if (batches.rank > 1 || batch_stride < 0) return std::nullopt;

  for (const bool transposed : {false, true}) {
    const int64_t outer = transposed ? r + 1 : r;
    const int64_t inner = transposed ? r : r + 1;
    if (const auto leading = leading_stride(layout.shape[outer], layout.strides[outer],
                                            layout.shape[inner], layout.strides[inner])) {
      return BlasMatrix{transposed, *leading, batch_stride};
    }
  }
  return std::nullopt;
}

bool suits_blas(DType dtype, int64_t batches, int64_t m, int64_t n, int64_t k) {
  if (kind_of(dtype) < Kind::floating || std::max({m, n, k}) > kMaxBlasSize) return false;
  // Ours does not split k and has no tiles in registers, so it gets only short, small products.
  const bool is_small = k <= 256 && batches * m * n * k <= int64_t{1} << 23;
  return !is_small;
}

}  // namespace wick::cuda
