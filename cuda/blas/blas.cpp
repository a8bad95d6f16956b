// The descriptors that cuBLASLt wants. Its A is our b and its B is our a: see gemm.hpp.
#include "blas.hpp"

#include <numeric>

#include "program.hpp"

namespace wick::cuda {
namespace {

constexpr size_t kMaxPlans = 4096;

cudaDataType_t data_type(DType dtype) {
  constexpr std::array kTypes = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F,
                                 CUDA_R_64F, CUDA_C_32F,  CUDA_C_64F};
  return kTypes[static_cast<size_t>(dtype) - static_cast<size_t>(DType::float16)];
}

bool is_double(DType dtype) { return dtype == DType::float64 || dtype == DType::complex128; }

BlasMatrix matrix_of_y(const Gemm& gemm) { return {false, gemm.n, gemm.m * gemm.n}; }

BlasMatrix matrix_of_c(const Gemm& gemm) {
  return gemm.addend == Gemm::Addend::matrix ? gemm.c : matrix_of_y(gemm);
}

// What every line of every matrix in the batch is aligned to.
uint32_t alignment_of(const BlasMatrix& matrix, DType dtype) {
  return std::gcd(kGemmAlignment, std::gcd(matrix.leading, matrix.batch_stride) * size_of(dtype));
}

template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key, T value) {
  check(cublas().cublasLtMatmulDescSetAttribute(operation, key, &value, sizeof value),
        "describe a matmul");
}

template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key, T value) {
  check(cublas().cublasLtMatrixLayoutSetAttribute(layout, key, &value, sizeof value),
        "describe a matrix");
}

template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t key, T value) {
  check(cublas().cublasLtMatmulPreferenceSetAttribute(preference, key, &value, sizeof value),
        "take a preference");
}

// From CUDA 12.6 Update 2 until 13.4 Update 1, algorithm 66 may give wrong results on Hopper and
// Blackwell if it splits k into parts of unequal length.
bool splits_k_wrongly(const cublasLtMatmulAlgo_t& algorithm, int64_t k) {
  if (cublas().read_algorithm == nullptr) return false;
  const auto read = [&](cublasLtMatmulAlgoConfigAttributes_t key) {
    int32_t value = 0;
    check(cublas().read_algorithm(&algorithm, key, &value, sizeof value, nullptr),
          "describe an algorithm");
    return value;
  };
  const int32_t parts = read(CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  return read(CUBLASLT_ALGO_CONFIG_ID) == 66 && parts > 1 && k % parts != 0;
}

}  // namespace

Blas::Blas(int architecture, void* workspace) : architecture_(architecture), workspace_(workspace) {
  check(cublas().cublasLtCreate(&handle_), "start");
}

// 16-bit matmuls accumulate in float32. Nothing here lowers precision unless `tf32` asks.
Blas::Owner<cublasLtMatmulDesc_t> Blas::describe_operation(const Gemm& gemm) {
  const auto single = gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublas().cublasLtMatmulDescCreate(&operation,
                                          is_double(gemm.dtype) ? CUBLAS_COMPUTE_64F : single,
                                          data_type(compute_type(gemm.dtype))),
        "describe a matmul");
  Owner<cublasLtMatmulDesc_t> owner(operation, cublas().cublasLtMatmulDescDestroy);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA,
               gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB,
               gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (gemm.addend == Gemm::Addend::bias) {
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The search reads only the alignment of this address. `run` puts in the real one.
    set<uintptr_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, kGemmAlignment);
  }
  return owner;
}

// A layout describes the matrix as it is stored: its "rows" are the dimension with stride 1.
Blas::Owner<cublasLtMatrixLayout_t> Blas::describe(const Gemm& gemm, const BlasMatrix& matrix,
                                                   int64_t rows, int64_t columns) {
  if (!matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublas().cublasLtMatrixLayoutCreate(&layout, data_type(gemm.dtype), rows, columns,
                                            matrix.leading),
        "describe a matrix");
  Owner<cublasLtMatrixLayout_t> owner(layout, cublas().cublasLtMatrixLayoutDestroy);
  if (gemm.batches > 1) {
    set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, gemm.batches);
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return owner;
}

void Blas::rank_algorithms(const Gemm& gemm, Plan& plan) const {
  if (may_read_out_of_bounds(gemm, architecture_)) return;
  cublasLtMatmulPreference_t prefs = nullptr;
  check(cublas().cublasLtMatmulPreferenceCreate(&prefs), "take a preference");
  const Owner<cublasLtMatmulPreference_t> owner(prefs, cublas().cublasLtMatmulPreferenceDestroy);
  set<uint64_t>(prefs, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes(architecture_));
  // If k is split among blocks, their partial sums must be kept in the workspace at full precision.
  set<uint32_t>(prefs, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set(prefs, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm.b, gemm.dtype));
  set(prefs, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm.a, gemm.dtype));
  set(prefs, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
      alignment_of(matrix_of_c(gemm), gemm.dtype));
  set(prefs, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
      alignment_of(matrix_of_y(gemm), gemm.dtype));

  std::array<cublasLtMatmulHeuristicResult_t, 8> ranked{};
  int found = 0;
  const cublasStatus_t status = cublas().cublasLtMatmulAlgoGetHeuristic(
      handle_, plan.operation.get(), plan.b.get(), plan.a.get(), plan.c.get(), plan.y.get(), prefs,
      ranked.size(), ranked.data(), &found);
  // Either status means only that cuBLAS has no kernel for this combination.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return;
  check(status, "choose an algorithm");
  for (const auto& candidate : std::span(ranked).first(found)) {
    if (candidate.state == CUBLAS_STATUS_SUCCESS && !splits_k_wrongly(candidate.algo, gemm.k)) {
      plan.algorithms.push_back(candidate);
    }
  }
}

Blas::Plan& Blas::plan_for(const Gemm& gemm) {
  if (const auto known = plans_.find(gemm); known != plans_.end()) return known->second;
  if (plans_.size() == kMaxPlans) plans_.clear();
  Plan plan{.operation = describe_operation(gemm),
            .y = describe(gemm, matrix_of_y(gemm), gemm.m, gemm.n),
            .a = describe(gemm, gemm.a, gemm.m, gemm.k),
            .b = describe(gemm, gemm.b, gemm.k, gemm.n),
            .c = describe(gemm, matrix_of_c(gemm), gemm.m, gemm.n)};
  rank_algorithms(gemm, plan);
  return plans_.emplace(gemm, std::move(plan)).first->second;
}

// cuBLAS computes alpha a b + beta c, and with a beta of 0 does not read c.
bool Blas::run(const GemmCall& call, CUstream stream) {
  const Gemm& gemm = call.gemm;
  Plan& plan = plan_for(gemm);
  if (plan.algorithms.empty()) return false;
  if (gemm.addend == Gemm::Addend::bias) {
    set(plan.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        reinterpret_cast<uintptr_t>(call.c));
  }

  // alpha and beta. Each array can be read as a real or as a complex number, and all-zero bits are
  // 0 in every one of those types.
  alignas(16) static constexpr std::array<float, 2> kSingleOne = {1, 0};
  alignas(16) static constexpr std::array<double, 2> kDoubleOne = {1, 0};
  alignas(16) static constexpr std::array<double, 2> kZero = {0, 0};
  const void* one = is_double(gemm.dtype) ? static_cast<const void*>(&kDoubleOne) : &kSingleOne;
  // With no matrix to add, y is passed as c too. cuBLAS then wants the same layout for both.
  const bool reads_c = gemm.addend == Gemm::Addend::matrix;
  const auto& c_layout = reads_c ? plan.c : plan.y;
  const cublasStatus_t status = cublas().cublasLtMatmul(
      handle_, plan.operation.get(), one, call.b, plan.b.get(), call.a, plan.a.get(),
      reads_c ? one : &kZero, reads_c ? call.c : call.y, c_layout.get(), call.y, plan.y.get(),
      &plan.algorithms.front().algo, workspace_, plan.algorithms.front().workspaceSize, stream);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) {
    plan.algorithms.erase(plan.algorithms.begin());
    return false;
  }
  check(status, "multiply matrices");
  return true;
}

}  // namespace wick::cuda
