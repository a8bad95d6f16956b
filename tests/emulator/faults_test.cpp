// The emulator can fail. Each case plants a bug that a GPU might let pass, and sees it caught.
#include <numeric>

#include "bare_gpu.hpp"
#include "outcome.hpp"

namespace {

using Ints = std::vector<int>;

// One block of threads, with an int each.
std::string outcome_of_kernel(const std::string& body, int threads = 64) {
  const BareGpu gpu;
  return outcome_of([&] {
    gpu.launch(body, 1, threads, gpu.allocate(threads), threads);
    gpu.wait();
  });
}

// A graph of kernels that each have one thread.
class BareGraph {
 public:
  explicit BareGraph(const BareGpu& gpu) : gpu_(gpu) { must(gpu.api.cuGraphCreate(&graph_, 0)); }

  CUgraphNode add(CUfunction kernel, CUdeviceptr x, int n,
                  const std::vector<CUgraphNode>& after = {}) {
    CUgraphNode node = nullptr;
    const auto parameters = describe(kernel, x, n);
    must(gpu_.api.cuGraphAddKernelNode(&node, graph_, after.data(), after.size(), &parameters));
    return node;
  }

  void update(CUgraphNode node, CUfunction kernel, CUdeviceptr x, int n) {
    const auto parameters = describe(kernel, x, n);
    must(gpu_.api.cuGraphExecKernelNodeSetParams(executable_, node, &parameters));
  }

  void launch() {
    if (executable_ == nullptr) must(gpu_.api.cuGraphInstantiateWithFlags(&executable_, graph_, 0));
    must(gpu_.api.cuGraphLaunch(executable_, gpu_.stream));
  }

 private:
  CUDA_KERNEL_NODE_PARAMS describe(CUfunction kernel, CUdeviceptr& x, int& n) {
    arguments_ = {&x, &n};
    CUDA_KERNEL_NODE_PARAMS node{};
    node.func = kernel;
    node.gridDimX = node.gridDimY = node.gridDimZ = 1;
    node.blockDimX = node.blockDimY = node.blockDimZ = 1;
    node.kernelParams = arguments_.data();
    return node;
  }

  const BareGpu& gpu_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  std::array<void*, 2> arguments_{};
};

// Each caller appends n to the list that starts at x[1], whose length is x[0].
constexpr const char* kAppend = "x[1 + atomicAdd(x, 1)] = n;";

}  // namespace

TEST_CASE("a missing barrier is caught, even within a warp") {
  const int threads = GENERATE(32, 64);
  const std::string barrier = "__syncthreads();";
  const std::string write = "__shared__ int board[64]; board[i] = i;";
  const std::string read = "x[i] = board[n - 1 - i];";
  const std::string rewrite = "board[i] = n;" + barrier + "x[i] += board[0];";

  CHECK(outcome_of_kernel(write + barrier + read + barrier + rewrite, threads).empty());
  CHECK_THAT(outcome_of_kernel(write + read + barrier + rewrite, threads),
             Mentions("race in shared memory", "planted", "Abort"));
  CHECK_THAT(outcome_of_kernel(write + barrier + read + rewrite, threads),
             Mentions("race in shared memory"));
}

TEST_CASE("a barrier or shuffle that some threads miss is caught") {
  CHECK_THAT(outcome_of_kernel("if (i < 32) __syncthreads();"), Mentions("only some warps"));
  CHECK_THAT(outcome_of_kernel("if (i % 2 == 0) __syncthreads();"), Mentions("only some lanes"));
  CHECK_THAT(outcome_of_kernel("if (i % 2 == 0) x[i] = __shfl_xor_sync(~0U, i, 1);"),
             Mentions("takes no part"));
}

TEST_CASE("an overrun is caught, by one element at either end") {
  CHECK(outcome_of_kernel("x[i] = 0;").empty());
  CHECK_THAT(outcome_of_kernel("x[i + 1] = 0;"),
             Mentions("4 bytes at offset 256 of a block of 256"));
  CHECK_THAT(outcome_of_kernel("x[i] = x[i - 1];"), Mentions("out of bounds", "offset -4"));
  CHECK_THAT(
      outcome_of_kernel("__shared__ int a[63]; a[i] = i; __syncthreads(); x[i] = a[n - 64];"),
      Mentions("out of bounds", "st.shared"));
  CHECK_THAT(outcome_of_kernel("int a[63]; for (int j = 0; j < 63; ++j) a[j] = x[j]; x[i] = a[i];"),
             Mentions("out of bounds", "ld.local"));
}

TEST_CASE("a misaligned vector is caught") {
  CHECK(outcome_of_kernel("*reinterpret_cast<int4*>(x + 4) = {1, 2, 3, 4};").empty());
  CHECK_THAT(outcome_of_kernel("*reinterpret_cast<int4*>(x + 2) = {1, 2, 3, 4};"),
             Mentions("misaligned"));
}

TEST_CASE("fresh memory is not zero, and the host cannot read it") {
  const BareGpu gpu;
  const CUdeviceptr x = gpu.allocate(2);
  CHECK(gpu.download(x, 2) == Ints{-1, -1});
  CHECK_THAT(outcome_of([&] { _exit(*std::bit_cast<volatile int*>(x)); }),
             Mentions("Segmentation fault"));
}

TEST_CASE("a missing wait shows, because nothing runs before the wait") {
  const BareGpu gpu;

  SECTION("for a result") {
    int result = 0;
    must(gpu.api.cuMemcpyDtoHAsync(&result, gpu.upload({7}), sizeof result, gpu.stream));
    CHECK(result == 0);
    gpu.wait();
    CHECK(result == 7);
  }
  SECTION("before the source of a copy is reused") {
    void* memory = nullptr;
    must(gpu.api.cuMemHostAlloc(&memory, sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP));
    int& pinned = *static_cast<int*>(memory);
    const CUdeviceptr x = gpu.allocate(2);
    CUevent copied = nullptr;
    must(gpu.api.cuEventCreate(&copied, CU_EVENT_DISABLE_TIMING));

    pinned = 1;
    must(gpu.api.cuMemcpyHtoDAsync(x, &pinned, sizeof pinned, gpu.stream));
    must(gpu.api.cuEventRecord(copied, gpu.stream));
    must(gpu.api.cuMemcpyHtoDAsync(x + sizeof(int), &pinned, sizeof pinned, gpu.stream));
    must(gpu.api.cuEventSynchronize(copied));  // waits for the first copy alone
    pinned = 2;
    CHECK(gpu.download(x, 2) == Ints{1, 2});
  }
  SECTION("before memory is freed") {
    const auto free_too_soon = [&] {
      must(gpu.api.cuMemFree(gpu.upload({7})));
      gpu.wait();
    };
    CHECK_THAT(outcome_of(free_too_soon), Mentions("has been freed"));
  }
}

TEST_CASE("a missing graph edge is caught at the first launch") {
  const BareGpu gpu;
  const CUdeviceptr x = gpu.upload({0, 0});
  CUfunction write = gpu.kernel("x[0] = n;");
  CUfunction read = gpu.kernel("x[1] = x[0];");
  const auto outcome = [&](bool has_edge) {
    BareGraph graph(gpu);
    CUgraphNode first = graph.add(write, x, 7);
    graph.add(read, x, 0, has_edge ? std::vector{first} : std::vector<CUgraphNode>{});
    return outcome_of([&] {
      graph.launch();
      gpu.wait();
    });
  };
  CHECK(outcome(true).empty());
  CHECK_THAT(outcome(false), Mentions("race in a graph", "node 0", "node 1"));
}

TEST_CASE("a launched graph keeps its parameters, and a stale node shows") {
  const BareGpu gpu;
  const CUdeviceptr x = gpu.upload({0, 0, 0});
  CUfunction append = gpu.kernel(kAppend);
  BareGraph graph(gpu);
  CUgraphNode node = graph.add(append, x, 7);
  graph.launch();

  SECTION("an update reaches only later launches") {
    graph.update(node, append, x, 8);
    graph.launch();
    CHECK(gpu.download(x, 3) == Ints{2, 7, 8});
  }
  SECTION("with updates switched off, the old value comes again") {
    const Switch stale("WICK_EMULATOR_STALE_NODES", "1");
    graph.update(node, append, x, 8);
    graph.launch();
    CHECK(gpu.download(x, 3) == Ints{2, 7, 7});
  }
  SECTION("an old address faults, though its memory has been allocated again") {
    gpu.wait();
    const auto launch_stale = [&] {
      must(gpu.api.cuMemFree(x));
      gpu.upload({0, 0, 0});
      graph.launch();
      gpu.wait();
    };
    CHECK_THAT(outcome_of(launch_stale), Mentions("has been freed"));
  }
}

TEST_CASE("blocks, warps and graph nodes each run once, in a shuffled order") {
  constexpr int kCount = 32;
  const BareGpu gpu;
  const CUdeviceptr x = gpu.upload(Ints(1 + kCount));
  SECTION("blocks") { gpu.launch("n = i;" + std::string(kAppend), kCount, 1, x); }
  SECTION("warps") {
    gpu.launch("n = i / 32; if (i % 32 == 0)" + std::string(kAppend), 1, kCount * 32, x);
  }
  SECTION("nodes") {
    BareGraph graph(gpu);
    CUfunction append = gpu.kernel(kAppend);
    for (int n = 0; n < kCount; ++n) graph.add(append, x, n);
    graph.launch();
  }
  const Ints order = gpu.download(x + sizeof(int), kCount);
  Ints in_order(kCount);
  std::iota(in_order.begin(), in_order.end(), 0);
  CHECK(std::ranges::is_permutation(order, in_order));
  CHECK(order != in_order);
}

TEST_CASE("what the emulator does not know is a fault") {
  CHECK_THAT(outcome_of_kernel("x[i] = __dp4a(x[i], n, i);"),
             Mentions("unknown instruction", "dp4a"));
  CHECK_THAT(outcome_of_kernel(R"(asm("add.sat.s32 %0, %0, 1;" : "+r"(x[i]));)"),
             Mentions("unknown modifier: .sat"));
  CHECK_THAT(outcome_of_kernel("x[i] = clock();"), Mentions("unknown name: %clock"));
}

TEST_CASE("a launch that no GPU would take is a fault") {
  const BareGpu gpu;
  CHECK_THAT(outcome_of([&] { gpu.launch("", 0, 32, 0); }), Mentions("0 blocks"));
  CHECK_THAT(outcome_of([&] { gpu.launch("", 1, 1025, 0); }), Mentions("1025 threads"));
  const auto without_context = [&] {
    must(gpu.api.cuCtxPopCurrent(nullptr));
    gpu.allocate(1);
  };
  CHECK_THAT(outcome_of(without_context), Mentions("no current context"));
}
