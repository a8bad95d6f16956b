// The emulated cuBLASLt: one matmul by hand, the promises that it holds a caller to, and each of
// the ways in which it can be told to misbehave.
#include "bare_gpu.hpp"
#include "outcome.hpp"

namespace {

using Floats = std::vector<float>;

// D = A A + D, for 2 x 2 matrices that are stored by columns. Their alignment is promised to be 8.
//
//   [1 3] [1 3]   [100 100]   [107 115]
//   [2 4] [2 4] + [100 100] = [110 122]
struct SmallMatmul {
  SmallMatmul() {
    must(blas.cublasLtCreate(&handle));
    must(blas.cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    must(blas.cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 2, 2, 2));
    must(blas.cublasLtMatmulPreferenceCreate(&wish));
    const uint32_t alignment = 8;
    for (const auto key :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      must(blas.cublasLtMatmulPreferenceSetAttribute(wish, key, &alignment, sizeof alignment));
    }
    must(blas.cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                   &kWorkspaceBytes, sizeof kWorkspaceBytes));
  }

  CUdeviceptr upload(const Floats& values) const {
    std::vector<int> bits(values.size());
    std::ranges::transform(values, bits.begin(), std::bit_cast<int, float>);
    return gpu.upload(bits);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> search() const {
    std::vector<cublasLtMatmulHeuristicResult_t> found(8);
    int count = 0;
    blas.cublasLtMatmulAlgoGetHeuristic(handle, operation, layout, layout, layout, layout, wish,
                                        found.size(), found.data(), &count);
    found.resize(count);
    return found;
  }

  // Gives D, or nothing if cuBLAS refuses. A is read from `shift` bytes past its start.
  Floats run(size_t choice, int shift = 0) const {
    const float one = 1;
    auto* a = std::bit_cast<void*>(upload({1, 2, 3, 4}) + shift);
    const CUdeviceptr d = upload(Floats(4, 100));
    auto* workspace = std::bit_cast<void*>(gpu.allocate(kWorkspaceBytes / sizeof(int)));
    const cublasStatus_t status =
        blas.cublasLtMatmul(handle, operation, &one, a, layout, a, layout, &one,
                            std::bit_cast<void*>(d), layout, std::bit_cast<void*>(d), layout,
                            &search().at(choice).algo, workspace, kWorkspaceBytes, gpu.stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    Floats values(4);
    std::ranges::transform(gpu.download(d, 4), values.begin(), std::bit_cast<float, int>);
    return values;
  }

  static constexpr uint64_t kWorkspaceBytes = 1 << 20;
  const Floats right = {107, 110, 115, 122};
  const BareGpu gpu;
  const cuda::CublasLt& blas = cuda::cublas();
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t layout = nullptr;
  cublasLtMatmulPreference_t wish = nullptr;
};

}  // namespace

TEST_CASE_METHOD(SmallMatmul, "a matmul is checked as a kernel is") {
  CHECK(run(0) == right);
  CHECK_THAT(outcome_of([&] { run(0, 4); }), Mentions("A is not aligned to the 8 bytes"));
  CHECK_THAT(outcome_of([&] { run(0, 8); }), Mentions("out of bounds"));
}

TEST_CASE_METHOD(SmallMatmul, "cuBLAS can be made to misbehave") {
  SECTION("by finding no algorithm") {
    const Switch misbehaviour("WICK_EMULATOR_BLAS", "no_algorithm");
    CHECK(search().empty());
  }
  SECTION("by refusing its first choice") {
    const Switch misbehaviour("WICK_EMULATOR_BLAS", "refuse_first");
    CHECK(run(0).empty());
    CHECK(run(1) == right);
  }
  SECTION("by refusing every choice") {
    const Switch misbehaviour("WICK_EMULATOR_BLAS", "refuse_all");
    CHECK(run(0).empty());
    CHECK(run(1).empty());
  }
  SECTION("by offering first an algorithm that splits k wrongly") {
    const Switch misbehaviour("WICK_EMULATOR_BLAS", "bad_split");
    CHECK(run(0).size() == right.size());
    CHECK(run(0) != right);
    CHECK(run(1) == right);
  }
}
