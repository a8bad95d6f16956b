// Gemm: a matmul in the terms that cuBLAS takes. GEMM is BLAS's name: general matrix multiply.
//
// cuBLAS is column-major, so the bytes that we read as a row-major X, it reads as X^T. For y = a b
// we therefore ask for  y^T = b^T a^T:  the operands swap places, and no data has to move. An
// operand that is itself a transposed view needs only a flag. An operand must be copied if neither
// of its last two strides is 1, or if it has a negative stride.
#pragma once

#include <compare>
#include <cstddef>
#include <optional>
#include <wick/dtype.hpp>

#include "layout.hpp"

namespace wick::cuda {

struct BlasMatrix {
  bool transposed = false;  // whether our view of it is column-major
  int64_t leading = 0;      // the stride that is not 1
  int64_t batch_stride = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the 0 that <=> is compared with
  friend auto operator<=>(const BlasMatrix&, const BlasMatrix&) = default;
};

// `layout` is [..., rows, columns], already broadcast to the batch shape of the matmul.
std::optional<BlasMatrix> as_blas_matrix(const Layout& layout, DType dtype);

// y[batches, m, n] = a[batches, m, k] b[batches, k, n] + c, with y contiguous. Every address is
// a multiple of kGemmAlignment, so these fields are all that the choice of algorithm depends on.
struct Gemm {
  enum class Addend : std::uint8_t { none, bias, matrix };  // c is nothing, [n], or like y

  DType dtype = DType::float32;
  bool tf32 = false;
  int64_t batches = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  BlasMatrix a{};
  BlasMatrix b{};
  Addend addend = Addend::none;
  BlasMatrix c{};

  // NOLINTNEXTLINE(modernize-use-nullptr): as above
  friend auto operator<=>(const Gemm&, const Gemm&) = default;
};

inline constexpr int64_t kGemmAlignment = 16;

// Two of a grid's three dimensions end at 65,535, and cuBLAS may put the batch in one of them.
inline constexpr int64_t kMaxGemmBatches = 32768;

struct GemmCall {
  Gemm gemm;
  std::byte* y = nullptr;
  std::byte* a = nullptr;
  std::byte* b = nullptr;
  std::byte* c = nullptr;

  friend bool operator==(const GemmCall&, const GemmCall&) = default;
};

// On compute capability 12, cuBLAS may read out of bounds if a batch shares one matrix.
bool may_read_out_of_bounds(const Gemm& gemm, int architecture);

// Our own kernel gives each output to a single block, so a longer sum than this goes to cuBLAS.
inline constexpr int64_t kLongestOwnSum = 4096;

// Whether a matmul goes to cuBLAS, rather than to our own kernel (kernels/matmul.cuh).
bool suits_blas(const Gemm& gemm);

}  // namespace wick::cuda
