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

TEST_CASE("two cuBLAS matmuls share one copy of a batch that moves") {
  constexpr int64_t kLong = 4100;  // a k that sends any matmul to cuBLAS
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

TEST_CASE("a step that fit replays is one launch of a graph, and the host never waits for it") {
  nn::Sequential net{nn::Linear(2, 8), nn::Tanh(), nn::Linear(8, 1)};
  optim::Adam adam(net.parameters());
  const data::Dataset set{randn({64, 2}), randn({64, 1})};
  const auto cost_of = [&](int64_t epochs) {
    const emulator::Counts before = counts();
    fit(net, nn::MSELoss(), adam, set.batches(16), {.epochs = epochs, .quiet = true});
    const emulator::Counts& after = counts();
    return std::array{after.graph_launches - before.graph_launches, after.waits - before.waits};
  };
  cost_of(1);  // the optimizer makes its state
  const auto [short_graphs, short_waits] = cost_of(3);
  const auto [long_graphs, long_waits] = cost_of(8);
  CHECK(long_graphs - short_graphs == 5 * 4);
  CHECK(long_waits == short_waits);
}
