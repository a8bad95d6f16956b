// cuBLASLt's search for an algorithm, and the call that runs one.
//
// All our algorithms compute the same result (matmul.hpp). But like real ones, each may rely on
// what the caller promised during the search, and a matmul that breaks such a promise is a fault.
//
// The real library can also let a caller down, and WICK_EMULATOR_BLAS makes the emulator do so:
//
//   no_algorithm   the search finds nothing
//   refuse_first   cublasLtMatmul refuses the search's first choice
//   refuse_all     it refuses every choice
//   bad_split      the first choice is algorithm 66 with k split unevenly, and computes garbage
#include <algorithm>
#include <cstring>

#include "counts.hpp"
#include "descriptors.hpp"
#include "stream.hpp"
#include "switches.hpp"

using namespace wick::emulator;

namespace {

constexpr int32_t kFaultyId = 66;
constexpr uint64_t kWorkspaceBytes = 4096;
constexpr uint64_t kWorkspaceAlignment = 256;

// What we keep in the opaque bytes of a cublasLtMatmulAlgo_t.
struct Algorithm {
  int32_t id;
  int32_t splits;  // of k
  uint64_t workspace_bytes;
  std::array<uint32_t, 4> alignments{};
  int32_t rank = 0;  // 1 for the search's first choice
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

auto& library_handles = *new Handles<cublasLtHandle_t, bool>("cuBLASLt handle");

std::string_view misbehaviour() {
  const std::string_view name = setting("WICK_EMULATOR_BLAS");
  constexpr std::array kKnown = {"", "no_algorithm", "refuse_first", "refuse_all", "bad_split"};
  if (std::ranges::count(kKnown, name) == 0) fault("unknown WICK_EMULATOR_BLAS: {}", name);
  return name;
}

int64_t depth_of(const Matmul& matmul) {
  return matmul.a.is_transposed ? matmul.a.layout.rows : matmul.a.layout.columns;
}

// Best first. One needs a workspace, so that the caller's handling of workspaces is tested.
std::vector<Algorithm> search(const Matmul& matmul, const Preference& preference) {
  std::vector<Algorithm> found;
  if (misbehaviour() == "no_algorithm") return found;
  if (misbehaviour() == "bad_split") {
    int32_t splits = 2;
    while (depth_of(matmul) % splits == 0) ++splits;
    found.push_back({.id = kFaultyId, .splits = splits, .workspace_bytes = 0});
  }
  if (preference.workspace_bytes >= kWorkspaceBytes) {
    found.push_back({.id = 1, .splits = 1, .workspace_bytes = kWorkspaceBytes});
  }
  found.push_back({.id = 2, .splits = 1, .workspace_bytes = 0});
  for (size_t i = 0; i < found.size(); ++i) {
    found[i].alignments = preference.alignments;
    found[i].rank = i + 1;
  }
  return found;
}

Algorithm algorithm_in(const cublasLtMatmulAlgo_t* opaque) {
  if (opaque == nullptr) fault("a product without an algorithm is not emulated");
  Algorithm algorithm{};
  std::memcpy(static_cast<void*>(&algorithm), opaque, sizeof algorithm);
  if (algorithm.rank == 0) fault("the algorithm did not come from the search");
  return algorithm;
}

// The promise covers the start of every column, of every matrix in the batch.
void check_alignment(char name, const Matrix& matrix, uint64_t alignment) {
  const MatrixLayout& layout = matrix.layout;
  const int64_t size = size_of(layout.type);
  if ((matrix.data | layout.leading * size | layout.batch_stride * size) % alignment != 0 ||
      matrix.data % size != 0) {
    fault("{} is not aligned to the {} bytes that the search was promised", name, alignment);
  }
}

void check_operands(const Matmul& matmul, const Algorithm& algorithm) {
  const std::array matrices = {&matmul.a, &matmul.b, &matmul.c, &matmul.d};
  for (size_t i = 0; i < matrices.size(); ++i) {
    check_alignment("ABCD"[i], *matrices[i], algorithm.alignments[i]);
  }
  const Matrix& d = matmul.d;
  if (matmul.a.data == d.data || matmul.b.data == d.data) fault("D is also A or B");
  if (matmul.c.data == d.data && matmul.c.layout != d.layout) {
    fault("C and D are one matrix, but have two layouts");
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in another style

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return context_call<cublasStatus_t>(__func__, [&] { *handle = library_handles.add(true); });
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return "success";
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "the requested functionality is not supported"
                                               : "unknown status";
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  return context_call<cublasStatus_t>(__func__, [&] {
    library_handles.at(handle);
    if (wanted < 1) fault("at least one algorithm must be asked for");
    const auto found = search(describe(operation, a, b, c, d), preferences().at(preference));
    *count = std::min<int>(wanted, found.size());
    for (int i = 0; i < *count; ++i) {
      results[i] = {};
      std::memcpy(&results[i].algo, &found[i], sizeof(Algorithm));
      results[i].workspaceSize = found[i].workspace_bytes;
    }
    return found.empty() ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* opaque,
                                                    cublasLtMatmulAlgoConfigAttributes_t key,
                                                    void* value, size_t size, size_t* written) {
  return api_call<cublasStatus_t>(__func__, [&] {
    const Algorithm algorithm = algorithm_in(opaque);
    if (key != CUBLASLT_ALGO_CONFIG_ID && key != CUBLASLT_ALGO_CONFIG_SPLITK_NUM) {
      fault("unknown attribute {}", static_cast<int>(key));
    }
    if (size != sizeof(int32_t)) fault("the attribute has 4 bytes, not {}", size);
    std::memcpy(value, key == CUBLASLT_ALGO_CONFIG_ID ? &algorithm.id : &algorithm.splits, size);
    if (written != nullptr) *written = size;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* opaque,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return context_call<cublasStatus_t>(__func__, [&] {
    library_handles.at(handle);
    const Algorithm algorithm = algorithm_in(opaque);
    Matmul matmul = describe(operation, a_layout, b_layout, c_layout, d_layout);
    matmul.a.data = std::bit_cast<Address>(a);
    matmul.b.data = std::bit_cast<Address>(b);
    matmul.c.data = std::bit_cast<Address>(c);
    matmul.d.data = std::bit_cast<Address>(d);
    matmul.alpha = read_number(alpha, matmul.compute_type);
    matmul.beta = read_number(beta, matmul.compute_type);
    check_operands(matmul, algorithm);
    if (matmul.beta != 0.0 && c == nullptr) fault("beta is not 0, but there is no C");
    if (matmul.beta == 0.0) matmul.c.data = 0;

    const auto scratch = std::bit_cast<Address>(workspace);
    if (scratch % kWorkspaceAlignment != 0) fault("the workspace is misaligned");
    // The manual lists too small a workspace among the reasons for a refusal.
    if (workspace_bytes < algorithm.workspace_bytes || misbehaviour() == "refuse_all" ||
        (misbehaviour() == "refuse_first" && algorithm.rank == 1)) {
      return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    // The garbage is finite, so that only a comparison of values can find it.
    if (algorithm.id == kFaultyId) matmul.alpha /= algorithm.splits;

    // The workspace is written, so that two matmuls that share one are seen to race.
    const auto run = [=] {
      if (workspace_bytes > 0) {
        std::fill_n(reach(scratch, workspace_bytes, Access::write), algorithm.workspace_bytes,
                    kPoison);
      }
      matmul.run();
    };
    if (!streams().at(stream).capture) ++counts.matmuls;
    streams().at(stream).push({"cublasLtMatmul", run});
    return CUBLAS_STATUS_SUCCESS;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
