// What the backend asks of the GPU, by the emulator's count. bench/nodes.py counts whole steps.
#include "counts.hpp"

#include <dlfcn.h>

#include "testing.hpp"

namespace {

const emulator::Counts& counts() {
  synchronize(Device::cuda());  // which also loads the driver
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return *static_cast<const emulator::Counts*>(dlsym(driver, "_ZN4wick8emulator6countsE"));
}

}  // namespace

TEST_CASE("a large upload does not wait for the work before it") {
  const Tensor batch = ones({10 << 20}, {.device = Device::cpu()});
  const emulator::Counts& so_far = counts();
  const int64_t waits = so_far.waits;
  const Tensor earlier = ones({3}) * 2;
  const Tensor uploaded = batch.to(Device::cuda());
  CHECK(so_far.waits == waits);
  CHECK(equal(uploaded.cpu(), batch));
}

TEST_CASE("two products of cuBLAS share one copy of a batch that moves") {
  constexpr int64_t kLong = 4100;  // a sum that sends any product to cuBLAS
  const Tensor batches = arange(0.0, 4.0).view({4, 1, 1}).expand({4, 2, kLong}).contiguous();
  const Tensor w = ones({kLong, 3});
  const Tensor v = ones({5, kLong});
  const auto step =
      compile([&](const Tensor& x) { return mm(x, w).sum() + mm(v, x.transpose()).sum(); });
  const auto nodes_after = [&](std::initializer_list<int> order) {
    for (const int i : order) CHECK_THAT(step(batches[i]), Equals(16 * kLong * i));
    return counts().last_graph_nodes;
  };
  const int64_t at_rest = nodes_after({1, 1, 1});
  CHECK(nodes_after({2, 3, 1}) == at_rest + 1);
}
