// The emulator's costs, on kernels whose answers are known. bench/costs.py measures Wick's kernels.
#include "costs.hpp"

#include <dlfcn.h>

#include "bare_gpu.hpp"

namespace {

using emulator::Cost;

const std::vector<Cost>& all_costs() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return **static_cast<std::vector<Cost>**>(dlsym(driver, "_ZN4wick8emulator5costsE"));
}

// The cost of one warp that runs `body`.
Cost cost_of(const std::string& body, int n = 0) {
  const BareGpu gpu;
  const CUdeviceptr x = gpu.upload(std::vector<int>(2048));
  const Switch counting("WICK_EMULATOR_COSTS", "1");
  gpu.launch(body, 1, 32, x, n);
  gpu.wait();
  return all_costs().back();
}

}  // namespace

TEST_CASE("a request touches the sectors that its lanes' bytes lie in") {
  const auto [index, asked, sectors] =
      GENERATE(table<const char*, int64_t, int64_t>({{"i", 128, 4},
                                                     {"31 - i", 128, 4},
                                                     {"i + 1", 128, 5},
                                                     {"2 * i", 128, 8},
                                                     {"8 * i", 128, 32},
                                                     {"64 * i", 128, 32},
                                                     {"i / 32", 4, 1}}));
  CAPTURE(index);
  const Cost cost = cost_of("x[" + std::string(index) + "] = 1;");
  CHECK(cost.bytes_asked == asked);
  CHECK(cost.sectors == sectors);
  CHECK(cost.distinct_sectors == sectors);
  CHECK(cost.worst_conflict == 0);
}

TEST_CASE("a sector that is read again is moved again, but is in the least only once") {
  const Cost cost =
      cost_of("for (int k = 0; k < n; ++k) (void)((volatile int*)x)[i]; x[i] = 1;", 3);
  CHECK(cost.sectors == 3 * 4 + 4);
  CHECK(cost.distinct_sectors == 4 + 4);
}

TEST_CASE("lanes that want different words of one bank conflict") {
  const auto [type, index, ways] =
      GENERATE(table<const char*, const char*, int64_t>({{"int", "i", 1},
                                                         {"int", "n", 1},
                                                         {"int", "2 * i", 2},
                                                         {"int", "32 * i", 32},
                                                         {"int", "33 * i", 1},
                                                         {"char", "i", 1},
                                                         {"double", "i", 1},
                                                         {"double", "2 * i", 2}}));
  CAPTURE(type, index);
  const Cost cost =
      cost_of("__shared__ volatile " + std::string(type) + " s[1056]; x[i] = s[" + index + "];");
  CHECK(cost.worst_conflict == ways);
  CHECK((cost.conflicts == 0) == (ways == 1));
}

TEST_CASE("lanes that skip a loop are idle, and the busiest thread sets the longest run") {
  const std::string loop = "for (int k = 0; k < n; ++k) ((volatile int*)x)[i] = k;";
  const Cost all = cost_of(loop, 1000);
  const Cost one = cost_of("if (i == 0) " + loop, 1000);
  CHECK(all.lane_instructions > 0.9 * 32 * all.warp_instructions);
  CHECK(one.lane_instructions < 0.05 * 32 * one.warp_instructions);
  CHECK(all.longest_thread == all.warp_instructions);
  CHECK(one.longest_thread > 1000);
}

TEST_CASE("cuBLAS is charged its operands") {
  const Tensor a = ones({8, 4104});
  const Tensor b = ones({4104, 16});
  synchronize();
  const Switch counting("WICK_EMULATOR_COSTS", "1");
  finish(mm(a, b));
  CHECK(all_costs().back().kernel == "cuBLAS");
  CHECK(all_costs().back().bytes_asked == 4 * (a.numel() + b.numel() + 8 * 16));
}
