// What only a GPU can show: huge tensors, late errors, graphs, threads and running out of memory.
#include <cmath>
#include <numeric>
#include <thread>

#include "backend.hpp"
#include "tensor_impl.hpp"
#include "testing.hpp"

TEST_CASE("indices past 2^31 and 2^32 are reached", "[.gpu][huge]") {
  const DeviceGuard guard(Device::cuda());
  const int64_t length = (int64_t{1} << GENERATE(31, 32)) + 8;
  const Tensor x = zeros({length}, {.dtype = DType::uint8});
  x.set({-1}, 7);

  CHECK(x.argmax().item<int64_t>() == length - 1);
  CHECK(x.sum().item<int64_t>() == 7);
  CHECK(x.view({-1, 8}).amax(1).get<int>({-1}) == 7);
  CHECK(x.add_(1).get<int>({-1}) == 8);
}

TEST_CASE("a batch may be longer than a grid is tall", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const int64_t k = GENERATE(2, 80);  // our kernel, then cuBLAS
  CHECK(equal(matmul(ones({65536, 2, k}), ones({65536, k, 1})), full({65536, 2, 1}, 1.0 * k)));
}

TEST_CASE("float32 products keep all their bits", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const int64_t n = GENERATE(128, 512);                     // our kernel, then cuBLAS
  const Tensor x = full({n, n}, 1 + std::ldexp(1.0, -12));  // TF32 would round it to 1
  CHECK(equal(matmul(x, eye(n)), x));
}

TEST_CASE("a bad label or index is an error at the next read, and the GPU lives on", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor x = ones({2, 3});

  const Tensor loss = nn::cross_entropy(x, tensor({0, 3}));
  const Tensor later = x * 2;
  CHECK_THROWS_WITH(later.to_vector<float>(),
                    "cross_entropy: label 3 is out of range for 3 classes.");
  CHECK(later.sum().item<float>() == 12);

  x.index_select(0, tensor({-1}));
  CHECK_THROWS_AS(synchronize(), IndexError);
  CHECK_NOTHROW(synchronize());
}

TEST_CASE("running out of memory is an error that the program survives", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor kept = ones({1000});
  CHECK_THROWS_AS(ones({int64_t{1} << 40}), OutOfMemoryError);
  CHECK(memory_stats().cached_bytes == 0);  // it gave the cache back before giving up
  CHECK(kept.sum().item<float>() == 1000);
}

TEST_CASE("an upload is safe from later changes to its source", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  std::vector<int32_t> values(700001);
  std::vector<Tensor> uploads;
  for (int i = 0; i < 8; ++i) {  // more in all than the staging ring holds
    std::iota(values.begin(), values.end(), i);
    uploads.push_back(from_vector(values));
  }
  for (int i = 0; i < 8; ++i) {
    std::iota(values.begin(), values.end(), i);
    const bool arrived = uploads[i].to_vector<int32_t>() == values;
    CHECK(arrived);
  }
}

TEST_CASE("threads can share a GPU", "[.gpu]") {
  std::array<float, 4> totals{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(totals.size());
    for (float& total : totals) {
      threads.emplace_back([&total] {
        const DeviceGuard guard(Device::cuda());
        for (int i = 0; i < 50; ++i)
          total += mm(ones({2, 300}), ones({300, 2})).sum().item<float>();
      });
    }
  }
  for (const float total : totals) CHECK(total == 50 * 4 * 300);
}

// The test program's exit code is the rest of this one.
TEST_CASE("a tensor may outlive main", "[.gpu]") {
  static Tensor global;
  thread_local Tensor local;
  global = local = ones({3}, {.device = Device::cuda()});
  CHECK(global.sum().item<float>() == 3);
}

// y = scale * (x w), where x moves between launches and the product goes to cuBLAS.
TEST_CASE("a graph follows its scalars and addresses, and outlives another", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor batches = arange(0.0, 6.0).view({6, 1, 1}).expand({6, 4, 300}).contiguous();
  const Tensor w = ones({300, 4});
  const Tensor product = empty({4, 4});
  const Tensor y = empty({4, 4});
  const Tensor x = empty({4, 300});
  Storage* const moving = view_of(x).storage.get();
  moving->borrow(view_of(batches).data());
  Scalar scale;

  const Program times = Program::of<2>([](auto a, auto b) { return a * b; });
  const std::array<Argument, 6> operands = {view_of(product), view_of(x),       view_of(w),
                                            view_of(y),       view_of(product), scale};
  const std::span all(operands);
  const std::array<Instruction, 2> plan = {{
      {Opcode::matmul, all.subspan(0, 1), all.subspan(1, 2)},
      {Opcode::elementwise, all.subspan(3, 1), all.subspan(4, 2), &times},
  }};
  const auto graph = moving->backend().prepare(plan, {&moving, 1});
  auto other = moving->backend().prepare(plan, {&moving, 1});

  // x holds still at first, so the graph has to notice when it starts to move.
  std::vector<Tensor> results;
  const std::array<int, 7> order = {1, 1, 1, 2, 5, 3, 3};
  for (size_t i = 0; i < order.size(); ++i) {
    moving->borrow(view_of(batches[order[i]]).data());
    scale = i + 1;
    if (i < 3) other->launch();
    if (i == 3) other.reset();
    graph->launch();
    results.push_back(y.clone());
  }
  for (size_t i = 0; i < order.size(); ++i) {
    CHECK(equal(results[i], full({4, 4}, 300.0 * order[i] * (i + 1))));
  }
}
