// The objects by which a caller describes a matmul to cuBLASLt, and the rules that they must obey.
#pragma once

#include <cublasLt.h>

#include <array>

#include "api.hpp"
#include "matmul.hpp"

namespace wick::emulator {

// The defaults are the manual's.
struct MatmulDescription {
  cublasComputeType_t compute;
  cudaDataType_t scale_type;
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  Address bias = 0;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};  // promised for A, B, C and D
};

Handles<cublasLtMatmulPreference_t, Preference>& preferences();

// The matmul that these describe, with no addresses but the bias's. Faults if they do not fit.
Matmul describe(cublasLtMatmulDesc_t handle, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d);

}  // namespace wick::emulator
