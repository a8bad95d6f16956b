// From strided views to cuBLAS's arguments. gemm.hpp has the idea.
#include "gemm.hpp"

#include <algorithm>
#include <limits>

#include "program.hpp"
#include "strided_loop.hpp"

namespace wick::cuda {
namespace {

// Before CUDA 13.2, cuBLAS may go wrong if lines are 2^31 bytes apart or more.
int64_t longest_line(DType dtype) { return std::numeric_limits<int>::max() / size_of(dtype); }

// The *leading dimension*: the distance between `lines` contiguous lines of `length` elements, if
// cuBLAS can take it. The stride of a dimension of size 1 is never used, so a view may have any
// value there. But cuBLAS checks it all the same, so it is replaced.
std::optional<int64_t> leading_stride(int64_t lines, int64_t stride, int64_t length, int64_t step) {
  if (length > 1 && step != 1) return std::nullopt;
  if (lines == 1) return length;
  if (stride < length) return std::nullopt;
  return stride;
}

}  // namespace

std::optional<BlasMatrix> as_blas_matrix(const Layout& layout, DType dtype) {
  const int64_t r = layout.rank() - 2;
  const Layout starts{layout.shape.first(r), layout.strides.first(r)};
  const StridedLoop batches(starts.shape, {&starts}, StridedLoop::Order::logical);
  const int64_t batch_stride = batches.numel > 1 ? batches.step(0) : 0;
  if (batches.rank > 1 || batch_stride < 0) return std::nullopt;

  for (const bool transposed : {false, true}) {
    const int64_t outer = transposed ? r + 1 : r;
    const int64_t inner = transposed ? r : r + 1;
    const auto leading = leading_stride(layout.shape[outer], layout.strides[outer],
                                        layout.shape[inner], layout.strides[inner]);
    if (leading && *leading <= longest_line(dtype)) {
      return BlasMatrix{transposed, *leading, batch_stride};
    }
  }
  return std::nullopt;
}

bool may_read_out_of_bounds(const Gemm& gemm, int architecture) {
  const bool shares_c = gemm.addend == Gemm::Addend::matrix && gemm.c.batch_stride == 0;
  const bool shares = gemm.a.batch_stride == 0 || gemm.b.batch_stride == 0 || shares_c;
  return architecture / 10 == 12 && gemm.batches > 1 && shares;
}

bool suits_blas(const Gemm& gemm) {
  if (kind_of(gemm.dtype) < Kind::floating || gemm.k == 0) return false;
  if (std::max({gemm.m, gemm.n, gemm.k}) > longest_line(compute_type(gemm.dtype))) return false;
  // Our kernel saves a launch, but loads more than a byte from the cache for each multiply-add.
  // Past a million multiply-adds, that is more traffic than the rest of the layer's training step.
  constexpr int64_t kMostMultiplications = 1 << 20;
  return gemm.k > kLongestOwnSum || gemm.batches * gemm.m * gemm.n > kMostMultiplications / gemm.k;
}

}  // namespace wick::cuda
