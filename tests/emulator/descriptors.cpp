// cuBLASLt's functions for making descriptors and setting their attributes.
#include "descriptors.hpp"

#include <cstring>

namespace wick::emulator {
namespace {

auto& operations = *new Handles<cublasLtMatmulDesc_t, MatmulDescription>("matmul descriptor");
auto& layouts = *new Handles<cublasLtMatrixLayout_t, MatrixLayout>("matrix layout");

// An attribute's value as the caller gives it, which must have the size of its field.
struct Value {
  const void* bytes;
  size_t size;

  template <class T>
  void copy_to(T& field) const {
    if (size != sizeof field) fault("the attribute has {} bytes, not {}", sizeof field, size);
    std::memcpy(&field, bytes, size);
  }
};

bool is_transposed(int32_t operation) {
  if (operation != CUBLAS_OP_N && operation != CUBLAS_OP_T) fault("unknown op {}", operation);
  return operation == CUBLAS_OP_T;
}

void check_types(const MatmulDescription& operation, const Matmul& matmul) {
  const cudaDataType_t type = matmul.a.layout.type;
  const cudaDataType_t result = matmul.d.layout.type;
  const bool is_half = size_of(type) == 2;
  const bool is_double = type == CUDA_R_64F || type == CUDA_C_64F;
  const bool compute_fits =
      is_double ? operation.compute == CUBLAS_COMPUTE_64F
                : operation.compute == CUBLAS_COMPUTE_32F || (matmul.is_tf32 && !is_half);
  if (matmul.b.layout.type != type || matmul.c.layout.type != result ||
      (result != type && !(is_half && result == CUDA_R_32F)) || !compute_fits ||
      operation.scale_type != (is_half ? CUDA_R_32F : type)) {
    fault("this combination of data, scale and compute types is not known");
  }
}

void check_shapes(const Matmul& matmul) {
  const auto shape = [](const Matrix& matrix) {
    const MatrixLayout& layout = matrix.layout;
    return matrix.is_transposed ? std::pair(layout.columns, layout.rows)
                                : std::pair(layout.rows, layout.columns);
  };
  const auto [m, k] = shape(matmul.a);
  const auto [b_rows, n] = shape(matmul.b);
  if (b_rows != k || shape(matmul.c) != std::pair(m, n) || shape(matmul.d) != std::pair(m, n)) {
    fault("the shapes of A, B, C and D do not fit");
  }
  const MatrixLayout& d = matmul.d.layout;
  for (const Matrix* matrix : {&matmul.a, &matmul.b, &matmul.c}) {
    if (matrix->layout.batches != d.batches) fault("the batch counts differ");
  }
  if (d.batches < 1 || (d.batches > 1 && d.batch_stride == 0)) fault("D's batch is not valid");
}

}  // namespace

Handles<cublasLtMatmulPreference_t, Preference>& preferences() {
  static auto* all = new Handles<cublasLtMatmulPreference_t, Preference>("preference");
  return *all;
}

Matmul describe(cublasLtMatmulDesc_t handle, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  const MatmulDescription& operation = operations.at(handle);
  Matmul matmul{};
  matmul.a = {layouts.at(a), 0, is_transposed(operation.transpose_a)};
  matmul.b = {layouts.at(b), 0, is_transposed(operation.transpose_b)};
  matmul.c = {layouts.at(c)};
  matmul.d = {layouts.at(d)};
  matmul.compute_type = operation.scale_type;
  matmul.is_tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
    if (operation.bias == 0) fault("the epilogue has no bias");
    const MatrixLayout& result = matmul.d.layout;
    matmul.bias = {{result.type, result.rows, 1, result.rows}, operation.bias};
  } else if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    fault("unknown epilogue {}", operation.epilogue);
  }
  check_types(operation, matmul);
  check_shapes(matmul);
  return matmul;
}

}  // namespace wick::emulator

using namespace wick::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in another style

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale_type) {
  return api_call<cublasStatus_t>(__func__,
                                  [&] { *operation = operations.add({compute, scale_type}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return api_call<cublasStatus_t>(__func__, [&] { operations.destroy(operation); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t key, const void* bytes,
                                              size_t size) {
  return api_call<cublasStatus_t>(__func__, [&] {
    MatmulDescription& operation = operations.at(handle);
    const Value value{bytes, size};
    if (key == CUBLASLT_MATMUL_DESC_TRANSA) return value.copy_to(operation.transpose_a);
    if (key == CUBLASLT_MATMUL_DESC_TRANSB) return value.copy_to(operation.transpose_b);
    if (key == CUBLASLT_MATMUL_DESC_EPILOGUE) return value.copy_to(operation.epilogue);
    if (key == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return value.copy_to(operation.bias);
    fault("unknown attribute {}", static_cast<int>(key));
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return api_call<cublasStatus_t>(__func__, [&] {
    const MatrixLayout layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns),
                              leading};
    if (layout.rows < 1 || layout.columns < 1 || leading < layout.rows) {
      fault("{} rows and {} columns cannot have a leading dimension of {}", rows, columns, leading);
    }
    *handle = layouts.add(layout);
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return api_call<cublasStatus_t>(__func__, [&] { layouts.destroy(layout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t key,
                                                const void* bytes, size_t size) {
  return api_call<cublasStatus_t>(__func__, [&] {
    MatrixLayout& layout = layouts.at(handle);
    const Value value{bytes, size};
    if (key == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return value.copy_to(layout.batches);
    if (key == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) {
      return value.copy_to(layout.batch_stride);
    }
    fault("unknown attribute {}", static_cast<int>(key));
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return api_call<cublasStatus_t>(__func__, [&] { *preference = preferences().add({}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return api_call<cublasStatus_t>(__func__, [&] { preferences().destroy(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t key,
                                                    const void* bytes, size_t size) {
  return api_call<cublasStatus_t>(__func__, [&] {
    auto& [workspace_bytes, reduction_schemes, alignments] = preferences().at(handle);
    const Value value{bytes, size};
    if (key == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return value.copy_to(workspace_bytes);
    if (key == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return value.copy_to(reduction_schemes);
    if (key == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES) return value.copy_to(alignments[0]);
    if (key == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES) return value.copy_to(alignments[1]);
    if (key == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES) return value.copy_to(alignments[2]);
    if (key == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) return value.copy_to(alignments[3]);
    fault("unknown attribute {}", static_cast<int>(key));
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
