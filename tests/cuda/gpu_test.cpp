// What only a GPU can show: huge tensors, late errors, graphs, threads and running out of memory.
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <numeric>
#include <thread>

#include "backend.hpp"
#include "tensor_impl.hpp"
#include "testing.hpp"

namespace {

constexpr int64_t kLongSum = 4100;  // a k that sends any matmul to cuBLAS

}  // namespace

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

// The batch is also one more than kMaxBlocks, so that a block takes a second matrix.
TEST_CASE("a batch may be longer than a grid is tall", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const int64_t k = GENERATE(int64_t{2}, kLongSum);  // our kernel, then cuBLAS
  const Tensor a = ones({1, 2, k}).expand({65537, 2, k});
  const Tensor b = ones({1, k, 1}).expand({65537, k, 1});
  CHECK(equal(matmul(a, b), full({65537, 2, 1}, 1.0 * k)));
}

TEST_CASE("float32 matmuls keep all their bits", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const int64_t k = GENERATE(int64_t{128}, kLongSum);         // our kernel, then cuBLAS
  const Tensor x = full({128, k}, 1 + std::ldexp(1.0, -12));  // TF32 would round it to 1
  const Tensor first_columns = cat({eye(128), zeros({k - 128, 128})});
  CHECK(equal(matmul(x, first_columns), x.narrow(1, 0, 128)));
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

TEST_CASE("a great many bad indices make one error", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  ones({3}).index_select(0, full({1 << 18}, 7));
  CHECK_THROWS_WITH(synchronize(), Mentions("index_select", "7"));
  CHECK_NOTHROW(synchronize());
}

// a b = 69700 is past the largest float16. With its addend it is 49700, which rounds to 49696.
TEST_CASE("a 16-bit matmul is not rounded before its addend is added", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const TensorOptions half{.dtype = DType::float16};
  const auto [m, n] = GENERATE(table<int64_t, int64_t>({{4, 4}, {1, 4}, {4, 1}}));
  const Tensor a = ones({m, kLongSum}, half);
  const Tensor b = full({kLongSum, n}, 17, half);
  const auto layer = [&](const Tensor& c) { return addmm(c, a, b).relu(); };
  const auto reused = [&](const Tensor& c) { return addmm(c, a, b) + c; };
  for (const Dims& shape : {Dims{}, Dims{n}, Dims{m, 1}, Dims{m, n}}) {
    CAPTURE(m, n, shape);
    for (const Tensor& c : {full(shape, -20000, half), full(shape, -20000.0)}) {
      CHECK_THAT(layer(c), Equals(full({m, n}, 49696, half)));
      CHECK_THAT(compile(layer)(c), Equals(full({m, n}, 49696, half)));
    }
    CHECK_THAT(compile(reused)(full(shape, -20000, half)), Equals(full({m, n}, 29696, half)));
  }
}

TEST_CASE("nor is a float32 addend rounded before it is added", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const int64_t k = GENERATE(int64_t{256}, kLongSum);  // our kernel, then cuBLAS
  const Tensor a = full({4, k}, -1, {.dtype = DType::bfloat16});
  const Tensor b = ones({k, 4}, {.dtype = DType::bfloat16});
  CHECK_THAT(addmm(full({4}, k + 1.0), a, b), Equals(ones({4, 4})));  // k + 1 is no bfloat16
}

TEST_CASE("a small view may reach further than 32 bits can count", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const int64_t far = int64_t{1} << 31;
  const Tensor x = empty({far + 3}, {.dtype = DType::uint8}).as_strided({2, 3}, {far, 1});
  x.copy_(arange(6).view({2, 3}));
  CHECK_THAT(x.flip(0).sum(1), Equals({12, 3}));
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
  for (int i = 0; i < 8; ++i) {  // each is more than a segment of the staging ring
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
          total += mm(ones({2, kLongSum}), ones({kLongSum, 2})).sum().item<float>();
      });
    }
  }
  for (const float total : totals) CHECK(total == 50 * 4 * kLongSum);
}

TEST_CASE("a forked child is told that it cannot use the GPU, and the parent goes on", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor x = ones({3});
  synchronize();
  const pid_t child = fork();
  if (child == 0) {
    try {
      (x + x).cpu();
    } catch (const DeviceError& error) {
      _exit(Mentions("after a fork").match(error.what()) ? 0 : 1);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(x.sum().item<float>() == 3);
}

// The rest of this test is the program's exit code.
TEST_CASE("a tensor may outlive main", "[.gpu]") {
  static Tensor global;
  thread_local Tensor local;
  global = local = ones({3}, {.device = Device::cuda()});
  CHECK(global.sum().item<float>() == 3);
}

// y = scale * (x w), where x moves between launches and the matmul goes to cuBLAS.
TEST_CASE("a graph follows its scalars and addresses, and outlives another", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor batches = arange(0.0, 6.0).view({6, 1, 1}).expand({6, 4, kLongSum}).contiguous();
  const Tensor w = ones({kLongSum, 4});
  const Tensor xw = empty({4, 4});
  const Tensor y = empty({4, 4});
  const Tensor x = empty({4, kLongSum});
  Storage* const moving = view_of(x).storage.get();
  moving->borrow(view_of(batches).data());
  Scalar scale;

  const Program times = Program::of<2>([](auto a, auto b) { return a * b; });
  const std::array<Argument, 6> operands = {view_of(xw), view_of(x),  view_of(w),
                                            view_of(y),  view_of(xw), scale};
  const std::span all(operands);
  const std::array<Instruction, 2> plan = {{
      {Opcode::matmul, all.subspan(0, 1), all.subspan(1, 2)},
      {Opcode::elementwise, all.subspan(3, 1), all.subspan(4, 2), &times},
  }};
  const auto graph = moving->backend().prepare(plan, {&moving, 1}, {});
  auto other = moving->backend().prepare(plan, {&moving, 1}, {});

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
    CHECK(equal(results[i], full({4, 4}, 1.0 * kLongSum * order[i] * (i + 1))));
  }
}

// The emulator aborts if two nodes with no path between them write the same workspace.
TEST_CASE("independent cuBLAS matmuls are still serialized in a graph", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor a = ones({2, kLongSum});
  const Tensor b = ones({kLongSum, 3});
  const auto both = compile([&] { return std::pair(mm(a, b), mm(a, b)); });
  for (int call = 0; call < 4; ++call) {
    const auto [first, second] = both();
    CHECK_THAT(first + second, Equals(full({2, 3}, 2.0 * kLongSum)));
  }
}
