// Blas: runs a Gemm through cuBLASLt.
//
// cuBLASLt ranks its algorithms for a problem by a fixed rule. We take its first, never timing
// any, so a run repeats bit for bit; and we remember it, so a warm product is a single call.
#pragma once

#include <map>
#include <memory>

#include "gemm.hpp"
#include "libraries.hpp"

namespace wick::cuda {

// Its GPU's context must be current, and calls must not overlap.
class Blas {
 public:
  explicit Blas(int architecture);

  std::optional<int64_t> workspace_for(const Gemm& gemm);  // nothing, if there is no algorithm
  void run(const GemmCall& call, CUstream stream);

 private:
  template <class Handle>
  using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

  struct Plan {
    Owner<cublasLtMatmulDesc_t> operation;
    Owner<cublasLtMatrixLayout_t> y, a, b, c;
    std::optional<cublasLtMatmulHeuristicResult_t> choice{};
  };
  static Owner<cublasLtMatmulDesc_t> describe_operation(const Gemm& gemm);
  static Owner<cublasLtMatrixLayout_t> describe(const Gemm& gemm, const BlasMatrix& matrix,
                                                int64_t rows, int64_t columns);
  void choose_algorithm(const Gemm& gemm, Plan& plan) const;
  const Plan& plan_for(const Gemm& gemm);

  cublasLtHandle_t handle_ = nullptr;
  uint64_t workspace_limit_;
  std::map<Gemm, Plan> plans_;
};

}  // namespace wick::cuda
