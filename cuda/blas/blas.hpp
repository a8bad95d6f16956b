// Blas: runs a Gemm through cuBLASLt.
//
// cuBLASLt ranks its algorithms for a problem by a fixed heuristic. We take the first that has no
// known bug, and never time any, so a run repeats bit for bit. The choice is cached, so a matmul
// of a shape that has been seen before is a single call.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "gemm.hpp"
#include "runtime/libraries.hpp"

namespace wick::cuda {

// Its GPU's context must be current, and calls must not overlap. Nor may the matmuls themselves
// overlap on the GPU, since they share one workspace.
class Blas {
 public:
  // As much as NVIDIA recommends.
  static size_t workspace_bytes(int architecture) { return (architecture >= 90 ? 32 : 4) << 20; }

  Blas(int architecture, void* workspace);

  bool has_algorithm(const Gemm& gemm) { return !plan_for(gemm).algorithms.empty(); }
  // cuBLAS may still refuse an algorithm that it ranked. This then drops it, and returns false.
  [[nodiscard]] bool run(const GemmCall& call, CUstream stream);

 private:
  template <class Handle>
  using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

  struct Plan {
    Owner<cublasLtMatmulDesc_t> operation;
    Owner<cublasLtMatrixLayout_t> y, a, b, c;
    std::vector<cublasLtMatmulHeuristicResult_t> algorithms{};  // the best first
  };
  static Owner<cublasLtMatmulDesc_t> describe_operation(const Gemm& gemm);
  static Owner<cublasLtMatrixLayout_t> describe(const Gemm& gemm, const BlasMatrix& matrix,
                                                int64_t rows, int64_t columns);
  void rank_algorithms(const Gemm& gemm, Plan& plan) const;
  Plan& plan_for(const Gemm& gemm);

  cublasLtHandle_t handle_ = nullptr;
  int architecture_;
  void* workspace_;
  std::map<Gemm, Plan> plans_;
};

}  // namespace wick::cuda
