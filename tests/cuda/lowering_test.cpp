// The parts of the CUDA backend that are plain functions, and so need no GPU to test.
#include <random>

#include "cuda_targets.hpp"
#include "graph/dependencies.hpp"
#include "testing.hpp"

using namespace wick::cuda;

namespace {

// The calls that `work`, run on the CPU, would make on a GPU.
template <class Work>
std::vector<std::string> calls_of(CallList& list, Work work) {
  list.names.clear();
  list.gemms.clear();
  Lowering lowering(list);
  work();
  return list.names;
}

using Names = std::vector<std::string>;

}  // namespace

TEST_CASE("a grid is never empty and never past CUDA's limit", "[cuda]") {
  CHECK(blocks_for(1) == 1);
  CHECK(blocks_for(kThreads) == 1);
  CHECK(blocks_for(kThreads + 1) == 2);
  CHECK(blocks_for((int64_t{1} << 32) + 8) == kMaxBlocks);
  CHECK(blocks_for(kMaxElements) == kMaxBlocks);
}

TEST_CASE("a multiplication and a shift divide exactly, up to 2^31", "[cuda]") {
  std::mt19937_64 random(0);
  const auto draw = [&] { return 1 + (random() % kMostInSmallLoop >> random() % 31); };
  int wrong = 0;
  for (uint64_t i = 0; i < 20000; ++i) {
    const uint64_t size = i < 100 ? i + 1 : draw();
    const Divisor by = divisor_for(static_cast<int64_t>(size));
    const uint64_t last_multiple = kMostInSmallLoop / size * size;
    for (const uint64_t n : {size - 1, size, draw(), last_multiple - 1, last_multiple}) {
      wrong += ((n * by.fraction >> 32) + n) >> by.shift != n / size ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("offsets are 64 bits wide only where a loop needs it", "[cuda]") {
  const auto is_huge = [](const Dims& shape, const Dims& strides) {
    KernelCall call("", "");
    call.add_loop(shape, {strides});
    return call.name().has_huge_loop;
  };
  CHECK_FALSE(is_huge({kMostInSmallLoop}, {1}));
  CHECK(is_huge({1 << 16, 1 << 15}, {0, 0}));      // by its positions
  CHECK(is_huge({2, 2}, {-kMostInSmallLoop, 1}));  // by its offsets
}

TEST_CASE("a block tile's register tiles and thread groups make up one block", "[cuda]") {
  const auto sizes = {1, 5, 64, 1000, 1 << 20};
  for (const int64_t m : sizes) {
    for (const int64_t n : sizes) {
      for (const int64_t k : {0, 3, 32, 5000}) {
        CAPTURE(m, n, k);
        const BlockTile tile = tile_for({.m = m, .n = n, .k = k}, 4, k % 2 == 0);
        CHECK(tile.height / 4 * (tile.width / 4) * tile.groups.size == kThreads);
      }
    }
  }
}

TEST_CASE("a thread takes 16 bytes only where they are neighbours in one row", "[cuda]") {
  const auto width = [](const Dims& shape, const Layout& x, int64_t bytes) {
    const Layout y = Layout::contiguous(shape);
    return width_for(StridedLoop(shape, {&y, &x}, StridedLoop::Order::memory), 2, bytes);
  };
  CHECK(width({7, 9}, Layout::contiguous({7, 9}), 4) == 4);  // one row of 63, with a tail
  CHECK(width({7, 9}, Layout::contiguous({7, 9}), 2) == 8);
  CHECK(width({7, 9}, Layout::contiguous({7, 9}), 16) == 1);
  CHECK(width({7, 8}, Layout::contiguous({8}), 4) == 4);
  CHECK(width({7, 8}, Layout::contiguous({7, 1}), 4) == 4);
  CHECK(width({7, 9}, Layout::contiguous({9}), 4) == 1);
  CHECK(width({8, 8}, Layout::contiguous({8, 8}).transposed(0, 1), 4) == 1);
}

TEST_CASE("thread groups keep adjacent threads on adjacent elements", "[cuda]") {
  CHECK(groups_for(128, 3, 1, 10) == ThreadGroups{4, 1});            // short rows
  CHECK(groups_for(8192, 250, 1, 1000) == ThreadGroups{kWarp, 1});   // many rows: a warp each
  CHECK(groups_for(1, 1 << 20, 1, 1) == ThreadGroups{kThreads, 1});  // one long row
  CHECK(groups_for(256, 32, 256, 1) == ThreadGroups{8, kWarp});      // columns
  CHECK(groups_for(2, 1 << 23, 2, 1) == ThreadGroups{128, 2});       // two long columns
}

TEST_CASE("thread groups always divide a block, and no part is left without work", "[cuda]") {
  const int64_t rows = GENERATE(as<int64_t>(), 1, 3, 33, 5000, int64_t{1} << 33);
  const int64_t iterations = GENERATE(as<int64_t>(), 0, 1, 17, 100000, int64_t{1} << 33);
  const bool columns = GENERATE(false, true);
  CAPTURE(rows, iterations, columns);

  const ThreadGroups groups =
      columns ? groups_for(rows, iterations, rows, 1) : groups_for(rows, iterations, 1, iterations);
  CHECK(kThreads % (groups.size * groups.spacing) == 0);
  const int64_t parts = parts_for(rows, iterations, groups);
  CHECK((parts == 1 || (parts > 1 && parts * groups.size <= iterations)));
}

TEST_CASE("cuBLAS takes any view with a stride of 1 and evenly spaced batches", "[cuda]") {
  const auto as_blas_matrix = [](const Layout& layout) {
    return cuda::as_blas_matrix(layout, DType::float32);
  };
  const Layout x = Layout::contiguous({4, 6});
  CHECK(as_blas_matrix(x) == BlasMatrix{false, 6, 0});
  CHECK(as_blas_matrix(x.transposed(0, 1)) == BlasMatrix{true, 6, 0});
  CHECK(as_blas_matrix(x.sliced(1, 1, 3)) == BlasMatrix{false, 6, 0});
  CHECK(as_blas_matrix(x.sliced(0, 0, 2, 2)) == BlasMatrix{false, 12, 0});
  CHECK(as_blas_matrix(x.broadcast_to({5, 4, 6})) == BlasMatrix{false, 6, 0});
  CHECK(as_blas_matrix(Layout::contiguous({2, 3, 4, 6})) == BlasMatrix{false, 6, 24});

  // A stride along a size of 1 is arbitrary, and must not reach cuBLAS.
  CHECK(as_blas_matrix({{1, 6}, {0, 1}}) == BlasMatrix{false, 6, 0});
  CHECK(as_blas_matrix({{1, 3}, {-7, 2}}) == BlasMatrix{true, 2, 0});
  CHECK(as_blas_matrix({{4, 1}, {6, 0}}) == BlasMatrix{false, 6, 0});

  CHECK_FALSE(as_blas_matrix(x.sliced(1, 0, 3, 2)));
  CHECK_FALSE(as_blas_matrix(x.sliced(0, 3, 4, -1)));
  CHECK_FALSE(as_blas_matrix(Layout::contiguous({6}).broadcast_to({4, 6})));
  CHECK_FALSE(as_blas_matrix(Layout::contiguous({2, 3, 4, 6}).transposed(0, 1)));
  CHECK_FALSE(as_blas_matrix(Layout::contiguous({3, 4, 6}).sliced(0, 2, 3, -1)));
  CHECK(as_blas_matrix({{2, 6}, {(1 << 29) - 1, 1}}));
  CHECK_FALSE(as_blas_matrix({{2, 6}, {1 << 29, 1}}));  // 2^31 bytes from row to row
}

TEST_CASE("a matmul takes as few launches as its operands allow", "[cuda]") {
  const DeviceGuard on_cpu(Device::cpu());
  CallList list;
  const Tensor a = ones({2, 8, kLongSum});
  const Tensor b = ones({2, 12, kLongSum}).transpose(1, 2);

  SECTION("transposed views and addends go to cuBLAS as they are") {
    CHECK(calls_of(list, [&] { bmm(a, b); }) == Names{"cuBLAS"});
    CHECK(list.gemms[0].gemm.b == BlasMatrix{true, kLongSum, 12 * kLongSum});
    CHECK(list.gemms[0].b == view_of(b).data());

    const Tensor bias = ones({12});
    CHECK(calls_of(list, [&] { bmm_add(a, b, bias); }) == Names{"cuBLAS"});
    CHECK(list.gemms[0].gemm.addend == Gemm::Addend::bias);
    const Tensor matrix = ones({8, 12});
    CHECK(calls_of(list, [&] { bmm_add(a, b, matrix); }) == Names{"cuBLAS"});
    CHECK(list.gemms[0].gemm.addend == Gemm::Addend::matrix);
  }
  SECTION("what cuBLAS cannot describe costs one kernel more") {
    const Tensor column = ones({8, 1});
    CHECK(calls_of(list, [&] { bmm_add(a, b, column); }) == Names{"cuBLAS", "Elementwise"});
    CHECK(calls_of(list, [&] { bmm(a.flip(2), b); }) == Names{"Elementwise", "cuBLAS"});
  }
  SECTION("a moving operand is copied, and the matmul is described as before") {
    calls_of(list, [&] { bmm(a, b); });
    const Gemm before = list.gemms[0].gemm;
    list.moving = view_of(b).storage.get();
    CHECK(calls_of(list, [&] { bmm(a, b); }) == Names{"Elementwise", "cuBLAS"});
    CHECK(list.gemms[0].gemm == before);
    CHECK(list.gemms[0].b != view_of(b).data());
  }
  SECTION("TF32 is used only when asked for") {
    calls_of(list, [&] { bmm(a, b); });
    CHECK_FALSE(list.gemms[0].gemm.tf32);
    const Tf32Guard tf32;
    calls_of(list, [&] { bmm(a, b); });
    CHECK(list.gemms[0].gemm.tf32);
  }
  SECTION("a batch too long for a grid is cut up") {
    const Tensor many = ones({1, 1, kLongSum}).expand({65537, 1, kLongSum});
    CHECK(calls_of(list, [&] { bmm(many, many.transpose(1, 2)); }).size() == 3);
    CHECK(list.gemms[2].gemm.batches == 1);
    CHECK(list.gemms[2].y == list.gemms[0].y + 65536 * sizeof(float));
  }
  SECTION("a single row or column is not given to the bias epilogue") {
    const Tensor bias = ones({12});
    CHECK(calls_of(list, [&] { bmm_add(a.narrow(1, 0, 1), b, bias); }) == Names{"cuBLAS"});
    CHECK(list.gemms[0].gemm.addend == Gemm::Addend::matrix);
    calls_of(list, [&] { bmm_add(a, b.narrow(2, 0, 1), bias.narrow(0, 0, 1)); });
    CHECK(list.gemms[0].gemm.addend == Gemm::Addend::none);
  }
  SECTION("a matrix that a batch shares is copied only if cuBLAS cannot share it") {
    const Tensor shared = b[0].expand(b.shape());
    CHECK(calls_of(list, [&] { bmm(a, shared); }) == Names{"cuBLAS"});
    CHECK_FALSE(may_read_out_of_bounds(list.gemms[0].gemm, 90));
    list.supports = [](const Gemm& gemm) { return !may_read_out_of_bounds(gemm, 120); };
    CHECK(calls_of(list, [&] { bmm(a, shared); }) == Names{"Elementwise", "cuBLAS"});
  }
  SECTION("a 16-bit matmul stays with cuBLAS, whatever is added to it") {
    const Tensor bias = ones({12});
    const Tensor x = a.to(DType::bfloat16);
    const Tensor w = b.to(DType::bfloat16);
    calls_of(list, [&] { bmm_add(x, w, bias); });
    CHECK((list.gemms.at(0).gemm.dtype == DType::float32 && list.gemms[0].gemm.tf32));
    const AutocastGuard autocast;
    CHECK(calls_of(list, [&] { bmm_add(x, w, bias); }) == Names{"Elementwise", "cuBLAS"});
    CHECK(list.gemms[0].gemm.addend == Gemm::Addend::bias);
  }
  SECTION("a refused algorithm gives way to the next, and the last to our kernel") {
    list.refusals = 2;
    CHECK(calls_of(list, [&] { bmm(a, b); }) == Names{"cuBLAS"});
    list.refusals = 2;
    list.supports = [&](const Gemm&) { return list.refusals > 0; };
    CHECK(calls_of(list, [&] { bmm(a, b); }) == Names{"Matmul"});
  }
  SECTION("integers, small matmuls and those cuBLAS turns down get our kernel") {
    const Tensor whole = ones({8, kLongSum}, {.dtype = DType::int32});
    const Tensor small = ones({2, 8, 8});
    CHECK(calls_of(list, [&] { mm(whole, whole.transpose()); }) == Names{"Matmul"});
    CHECK(calls_of(list, [&] { bmm_add(small, small, small); }) == Names{"Matmul"});
    list.supports = [](const Gemm&) { return false; };
    CHECK(calls_of(list, [&] { bmm(a, b); }) == Names{"Matmul"});
  }
}

TEST_CASE("an empty tensor launches nothing", "[cuda]") {
  const DeviceGuard on_cpu(Device::cpu());
  CallList list;
  const Tensor x = ones({0, 3});
  CHECK(calls_of(list, [&] { (x + 1).softmax(1).sum(1); }).empty());
}

TEST_CASE("instructions wait for one another only where their bytes meet", "[cuda]") {
  using Lists = std::vector<std::vector<size_t>>;
  const auto reads = [](uintptr_t begin, uintptr_t end) { return Access{begin, end, false}; };
  const auto writes = [](uintptr_t begin, uintptr_t end) { return Access{begin, end, true}; };

  // 1 and 2 both read what 0 wrote, and can run side by side. 3 needs all three, but naming
  // 1 and 2 is enough. 4 reuses part of the memory that 1 read, and 5 touches nobody's.
  const std::vector<std::vector<Access>> plan = {
      {writes(0, 16)},
      {writes(16, 32), reads(0, 8)},
      {writes(32, 48), reads(8, 16)},
      {writes(48, 64), reads(8, 48)},
      {writes(4, 8)},
      {writes(64, 80)},
  };
  CHECK(dependencies(plan) == Lists{{}, {0}, {0}, {2, 1}, {1}, {}});

  const std::vector<std::vector<Access>> overwrites = {{writes(0, 8)}, {writes(7, 9)}};
  CHECK(dependencies(overwrites) == Lists{{}, {0}});
}

TEST_CASE("a view's access covers its bytes, whichever way it runs", "[cuda]") {
  const Tensor x = ones({10});
  const Tensor y = x.slice(0, {0, 2});
  const Tensor backwards = x.slice(0, {8, 4, -3});  // elements 8 and 5
  const std::array<Argument, 1> outputs = {view_of(y)};
  const std::array<Argument, 1> inputs = {view_of(backwards)};
  const auto accesses = accesses_of({Opcode::elementwise, outputs, inputs, &Program::identity()});

  const auto base = reinterpret_cast<uintptr_t>(view_of(x).data());
  REQUIRE(accesses.size() == 2);
  CHECK((accesses[0].writes && accesses[0].begin == base && accesses[0].end == base + 8));
  CHECK((!accesses[1].writes && accesses[1].begin == base + 20 && accesses[1].end == base + 36));
}
