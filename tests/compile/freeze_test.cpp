// `freeze` gives what eager mode gives, and a run makes no allocation, lock or system call.
#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#endif
#include <pthread.h>

#include <cfenv>
#include <random>
#include <thread>

#include "counting.hpp"
#include "testing.hpp"

namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;

// Only Linux has the means to watch a run. Elsewhere, its results are checked.
#ifdef __linux__
// A sanitizer makes system calls of its own.
#ifdef WICK_COUNTS_CALLS
constexpr bool kForbidsCalls = true;
#else
constexpr bool kForbidsCalls = false;
#endif

// From now on, any system call of this thread but the one that ends the process kills it. An
// emulator of another processor does not offer this, and there only the counts are checked.
void forbid_system_calls() {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
  const sock_fprog filter{std::size(rules), rules};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

// 0 if `work` is fit for real time, on a thread that has never used Wick.
int verdict_on(const std::function<void()>& work) {
  int status = -1;
  std::thread([&] {
    const pid_t child = fork();  // which has this thread alone
    if (child == 0) {
      const int64_t before = testing::allocations() + testing::locks();
      if (kForbidsCalls) forbid_system_calls();
      work();
      syscall(SYS_exit_group, testing::allocations() + testing::locks() > before ? 1 : 0);
    }
    waitpid(child, &status, 0);
  }).join();
  return status;
}
#endif

// Freezes `function` with zeros for its examples, so that nothing can depend on `inputs` too soon.
void check_frozen(const Function& function, const Tensors& inputs, double tolerance = 2e-5) {
  Tensors examples;
  for (const Tensor& x : inputs) examples.push_back(zeros_like(x));
  Frozen frozen = freeze(function, examples);
  for (size_t i = 0; i < inputs.size(); ++i) frozen.set_input(i, inputs[i]);
#ifdef __linux__
  CHECK(verdict_on([&] { std::ignore = frozen.run(); }) == 0);
#endif
  REQUIRE(frozen.run());
  const Tensors expected = function(inputs);
  REQUIRE(frozen.output_count() == expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    CHECK(frozen.get_output(i).dtype() == expected[i].dtype());
    CHECK_THAT(frozen.get_output(i), AllClose(expected[i], tolerance));
  }
}

}  // namespace

#ifdef __linux__
TEST_CASE("the verdict notices a system call, an allocation and a lock") {
  CHECK(verdict_on([] {}) == 0);
#ifdef WICK_COUNTS_CALLS
  if (prctl(PR_GET_SECCOMP) >= 0) CHECK(verdict_on([] { syscall(SYS_getppid); }) != 0);
  CHECK(verdict_on([] { std::string(100, 'a').clear(); }) != 0);
  CHECK(verdict_on([] { memory_stats(Device::cpu()); }) != 0);
#endif
}
#endif

#ifdef WICK_COUNTS_CALLS
TEST_CASE("once warm, a small training step takes nothing from the heap") {
  nn::Sequential net{nn::Linear(3, 20), nn::ReLU(), nn::Linear(20, 7), nn::Tanh(),
                     nn::Linear(7, 2)};
  optim::Adam adam(net.parameters());
  const Tensor x = randn({9, 3});
  const Tensor y = randn({9, 2});
  const detail::Override<bool> unchecked(detail::modes.validate, false);
  const std::function<void()> eager = [&] {
    adam.zero_grad();
    nn::mse_loss(net(x), y).backward();
    adam.step();
  };
  for (const std::function<void()>& step : {eager, std::function<void()>(compile(eager))}) {
    for (int i = 0; i < 3; ++i) step();
    const int64_t before = testing::allocations();
    step();
    const int64_t made = testing::allocations() - before;
    CHECK(made == 0);
  }
}
#endif

TEST_CASE("frozen MLPs of drawn widths agree with eager mode, for a row, a column and a batch") {
  std::mt19937 random(0);
  manual_seed(0);
  for (int trial = 0; trial < 30; ++trial) {
    const auto width = [&] {
      return 1 + static_cast<int64_t>(random() % (trial % 3 == 0 ? 300 : 40));
    };
    const Dims widths{width(), width(), width()};
    CAPTURE(trial, widths);
    nn::Sequential net{nn::Linear(widths[0], widths[1]), nn::GELU(),
                       nn::Linear(widths[1], widths[2])};
    const DType dtype = trial % 2 == 0 ? DType::float32 : DType::float64;
    net.to(dtype);
    const Tensor& w = net.at<nn::Linear>(0).weight;
    const auto function = [&](const Tensors& x) {
      const Tensor y = net(x[0][0]);
      return Tensors{y, y * y.sum(), matmul(w, x[0][1]).tanh(), net(x[0]), y};
    };
    check_frozen(function, {randn({trial % 5 == 0 ? 500 : 2, widths[0]}, {dtype})});
  }
}

TEST_CASE("convolutions, norms and attention can be frozen, small or large") {
  const int64_t size = GENERATE(4, 40);
  manual_seed(size);
  nn::Sequential net{nn::Conv2d(3, 16, 3, {.padding = 1}),
                     nn::BatchNorm2d(16),
                     nn::ReLU(),
                     nn::Conv2d(16, 16, 3, {.padding = 1, .groups = 16}),
                     nn::MaxPool2d(2),
                     nn::Dropout(0.5),
                     nn::Flatten(2),
                     nn::LayerNorm(size * size / 4)};
  net(randn({2, 3, size, size}));
  net.eval();
  const auto function = [&](const Tensors& x) {
    const Tensor tokens = net(x[0]).transpose(1, 2);
    return Tensors{nn::scaled_dot_product_attention(tokens, tokens, tokens, {.is_causal = true}),
                   tokens.softmax(1), nn::avg_pool2d(x[0], 2)};
  };
  check_frozen(function, {randn({2, 3, size, size})}, 1e-4);
}

TEST_CASE("sorts, indexing, other dtypes and gradients can be frozen") {
  manual_seed(0);
  const auto function = [](const Tensors& in) {
    const Tensor& x = in[0];
    const Tensor narrow = x.narrow(1, 0, 50).to(DType::bfloat16);
    const Tensor tracked = x.detach().requires_grad_();
    return Tensors{(x.exp() * 1e30).sort(1).indices,
                   x.topk(3, 1).values,
                   x.cumsum(1),
                   x.index_select(1, in[1]),
                   zeros({3000}).index_add(0, in[1], x[0].narrow(0, 0, 9)),
                   matmul(narrow, narrow.transpose()),
                   matmul(in[1].view({3, 3}), in[1].view({3, 3})),
                   dot(x[0], x[1]),
                   nn::cross_entropy(x, in[1].narrow(0, 0, 4)),
                   grad(tracked.sin().sum(), {tracked})[0]};
  };
  check_frozen(function, {randint(-8, 8, {4, 3000}) / 4, randint(0, 3000, {9})}, 1e-3);
}

TEST_CASE("a gated cell agrees with eager mode, and so do values from the middle of its gates") {
  const int64_t size = GENERATE(1, 16, 37);
  manual_seed(size);
  nn::Linear layer(5, size);
  const auto function = [&](const Tensors& in) {
    const Tensor plain = matmul(in[0], layer.weight.transpose());
    const Tensor power = (-layer(in[0])).exp();
    const Tensor kept = (1 / (1 + power)) * in[1];
    return Tensors{plain,
                   plain + in[2],
                   power,
                   kept,
                   kept + in[1],
                   in[1] + kept * in[2],
                   (layer(in[0]) * 200).sigmoid()};
  };
  check_frozen(function, {randn({1, 5}), randn({1, size}), randn({1})}, 1e-4);
}

TEST_CASE("a mask may show keys that the example's hid") {
  manual_seed(0);
  const auto function = [](const Tensors& x) {
    return Tensors{nn::scaled_dot_product_attention(x[0], x[0], x[0], {.attn_mask = x[1]})};
  };
  check_frozen(function, {randn({2, 300, 8}), rand({300, 300}) < 0.5}, 1e-4);
}

TEST_CASE("an optimizer's state lasts from step to step inside a frozen function") {
  const auto function = [](const Tensors& x) {
    const Tensor w = ones({3}).requires_grad_();
    optim::Adam adam({w}, {.lr = 0.1});
    for (int i = 0; i < 4; ++i) {
      adam.zero_grad();
      nn::mse_loss(w, x[0]).backward();
      adam.step();
    }
    return Tensors{w.detach()};
  };
  check_frozen(function, {tensor({1.2, 0.9, -3.0})});
}

TEST_CASE("a constant is taken as it is at each use, and may come to depend on an input") {
  const auto function = [](const Tensors& x) {
    const Tensor c = ones({3});
    const Tensor first = x[0] * c;
    c += 1;
    const Tensor second = x[0] * c;
    const auto read = c.sum().item<double>();
    c[1] += x[0][0];
    c[2] = 7;
    return Tensors{first, second * read,       c, cat({tensor({5.0}), x[0]}), arange(2),
                   x[0],  x[0].narrow(0, 0, 0)};
  };
  check_frozen(function, {tensor({2.0, 3.0, 4.0})});
}

TEST_CASE("a frozen function keeps its own weights, and a copy has its own buffers") {
  const Tensor w = full({2}, 3.0);
  auto frozen = std::make_unique<Frozen>(
      freeze([&](const Tensor& x, const Tensor& h) { return std::pair(x * w, h + 1); }, ones({2}),
             zeros({1}, {DType::int64})));
  w.fill_(100);
  Frozen copy = *frozen;
  frozen->input<float>(0)[0] = 2;
  std::ignore = frozen->run();
  copy.input<float>(0)[1] = 5;
  CHECK_THAT(frozen->get_output(0), Equals({6, 3}));
  frozen.reset();
  std::ignore = copy.run();
  CHECK_THAT(copy.get_output(0), Equals({3, 15}));
  CHECK(copy.output<int64_t>(1)[0] == 1);

  CHECK_THROWS_WITH(copy.input<double>(0), Mentions("input 0 holds float32, not float64"));
  CHECK_THROWS_WITH(copy.output<float>(2), Mentions("no output 2"));
  CHECK_THROWS_AS(copy.set_input(0, ones({3})), ShapeError);
}

TEST_CASE("an input that is written in place starts as its example, and lasts from run to run") {
  Frozen frozen =
      freeze([](const Tensor& x, const Tensor& h) { return h.add_(x) * 1; }, ones({1}), zeros({1}));
  for (const float expected : {1, 2, 3}) {
    std::ignore = frozen.run();
    CHECK(frozen.output<float>(0)[0] == expected);
    CHECK(Frozen(frozen).input<float>(1)[0] == expected);
  }
}

TEST_CASE("a run allocates nothing in a host that has many thread keys") {
  std::array<pthread_key_t, 40> keys{};
  for (pthread_key_t& key : keys) pthread_key_create(&key, nullptr);
  const Tensor table = randn({4, 5, 6}).permute({2, 0, 1});
  const auto function = [&](const Tensors& x) {
    return Tensors{x[0].softmax(0) * table, x[0].clone().index_put_(x[0] > 0, 7)};
  };
  check_frozen(function, {randn({6, 4, 5})});
  for (const pthread_key_t key : keys) pthread_key_delete(key);
}

TEST_CASE("a bad index is a result of false, and the next run is sound") {
  const Tensor table = arange(0.0, 6.0).view({3, 2});
  Frozen frozen = freeze([&](const Tensor& i) { return nn::embedding(i, table); }, tensor({0}));
  frozen.input<int64_t>(0)[0] = 3;
#ifdef __linux__
  CHECK(verdict_on([&] { std::ignore = frozen.run(); }) == 0);
#endif
  CHECK_FALSE(frozen.run());
  frozen.input<int64_t>(0)[0] = 2;
  CHECK(frozen.run());
  CHECK_THAT(frozen.get_output(0), Equals({{4, 5}}));
}

TEST_CASE("freeze refuses what could differ at the next run, and says which") {
  const Tensor example = ones({4, 2});
  const Tensor outside = zeros({4, 2});
  nn::BatchNorm1d norm(2);
  const auto refusal = [&](const std::function<Tensor(const Tensor&)>& function) {
    return freeze(function, example);
  };
  const char* reading = "reading a value that depends on an input";
  CHECK_THROWS_WITH(refusal([](const Tensor& x) { return x * x.sum().item<float>(); }),
                    Mentions(reading));
  CHECK_THROWS_WITH(refusal([](const Tensor& x) { return x[x > 0]; }), Mentions(reading));
  CHECK_THROWS_WITH(refusal([](const Tensor& x) { return x * *x.data_ptr<float>(); }),
                    Mentions(reading));
  CHECK_THROWS_WITH(refusal([](const Tensor& x) { return nn::dropout(x, 0.5, true); }),
                    Mentions("random draw"));
  CHECK_THROWS_WITH(refusal([&](const Tensor& x) { return outside.add_(x); }),
                    Mentions("from outside"));
  CHECK_THROWS_WITH(refusal([&](const Tensor& x) { return x + outside.add_(1); }),
                    Mentions("from outside"));
  CHECK_THROWS_WITH(refusal([&](const Tensor& x) { return norm(x); }), Mentions("from outside"));
  std::array<float, 8> memory{};
  CHECK_THROWS_WITH(
      refusal([&](const Tensor& x) { return from_blob(memory.data(), {4, 2}).add_(x); }),
      Mentions("from outside"));
  Tensor state = outside;
  CHECK_THROWS_WITH(refusal([&](const Tensor& x) { return state = state + x; }),
                    Mentions("from outside"));
  CHECK_THROWS_WITH(state.to_vector<float>(), Mentions("freeze refused"));
  CHECK_THAT(outside, Equals(zeros({4, 2})));
  CHECK_THAT(example * 2, Equals(full({4, 2}, 2.0)));
}

TEST_CASE("freeze refuses state that depends on no input, and takes a cache") {
  Tensor kept;
  const auto freeze_with = [&](const std::function<void()>& update) {
    return freeze([&](const Tensor& x) { return update(), x * kept; }, ones({1}));
  };
  kept = zeros({});
  CHECK_THROWS_WITH(freeze_with([&] { kept = kept + 1; }), Mentions("state"));
  CHECK_THROWS_WITH(freeze_with([&] { kept = tensor(kept.item<float>() + 1); }), Mentions("state"));
  kept = Tensor();
  CHECK_THROWS_WITH(freeze_with([&] { (kept.defined() ? kept : kept = zeros({})).add_(1); }),
                    Mentions("state"));
  kept = Tensor();  // this one settles, but only after the first call
  CHECK_THROWS_WITH(freeze_with([&] { kept = kept.defined() ? ones({}) : zeros({}); }),
                    Mentions("state"));

  kept = tensor({1.0, 2.0});  // these make no new elements
  CHECK_THROWS_WITH(freeze_with([&] { kept = kept.flip(0); }), Mentions("state"));
  Tensor other = kept + 1;
  CHECK_THROWS_WITH(freeze_with([&] { std::swap(kept, other); }), Mentions("state"));

  kept = Tensor();
  Frozen cached = freeze_with([&] { kept = kept.defined() ? kept : ones({}).mul_(7); });
  Frozen recomputed = freeze_with([&] { kept = ones({}) * 7; });
  for (Frozen* frozen : {&cached, &recomputed}) {
    REQUIRE(frozen->run());
    CHECK(frozen->output<float>(0)[0] == 7);
  }
}

TEST_CASE("freeze refuses to make a variable of memory that the program points to") {
  const auto function = [](const Tensor& x) {
    Tensor y = zeros({1});
    float* pointer = y.data_ptr<float>();
    y.add_(x);
    pointer[0] = 9;
    return y;
  };
  CHECK_THROWS_WITH(freeze(function, ones({1})), Mentions("pointer"));
}

TEST_CASE("a frozen function's buffers stay where they are when another is assigned to it") {
  const auto times = [](int factor, int64_t size = 2) {
    return freeze([&](const Tensor& x) { return x * factor; }, zeros({size}));
  };
  Frozen policy = times(2);
  const std::span<float> in = policy.input<float>(0);
  const std::span<const float> out = policy.output<float>(0);
  const Frozen other = times(5);
  for (const int factor : {3, 5}) {
    policy = factor == 3 ? times(3) : other;
    REQUIRE(policy.input<float>(0).data() == in.data());
    in[1] = 10;
    REQUIRE(policy.run());
    CHECK(out[1] == 10 * factor);
  }
  policy = times(2, 9);
  CHECK(policy.input<float>(0).size() == 9);
}

TEST_CASE("a leaky state decays to 0 and not into subnormals, and the caller's mode comes back") {
  Frozen leak = freeze([](const Tensor& state) { return state * 0.9; }, ones({1}));
  for (int i = 0; i < 2000; ++i) {
    REQUIRE(leak.run());
    leak.input<float>(0)[0] = leak.output<float>(0)[0];
  }
  CHECK(leak.output<float>(0)[0] == 0);
  const volatile float least = std::numeric_limits<float>::min();
  CHECK(least / 2 > 0);
}

#ifdef __GLIBC__  // feenableexcept is its own
TEST_CASE("a program's floating-point traps kill no op, and stay as they were") {
  constexpr int kTraps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;
  const auto divide = [](const Tensor& x) { return x / tensor({2.0, 4.0, 8.0}); };
  const Tensor x = tensor({1.0, 2.0, 3.0});
  const Tensor many = ones({2, 3, 300, 5}).requires_grad_();

  feenableexcept(kTraps);
  const int traps = fegetexcept();  // most ARM processors have none
  Frozen frozen = freeze(divide, x);
  const bool ran = frozen.run();
  const std::vector<Tensor> quotients{divide(x), compile(divide)(x), frozen.get_output(0)};
  const Tensor attended = nn::scaled_dot_product_attention(many, many, many, {.is_causal = true});
  nn::cross_entropy(attended.flatten(1), arange(2)).backward();
  const Tensor infinite = 1 / zeros({1 << 18});
  const int traps_after = fedisableexcept(kTraps);

  CHECK(ran);
  CHECK(traps_after == traps);
  for (const Tensor& y : quotients) CHECK_THAT(y, Equals({0.5, 0.5, 0.375}));
  CHECK_THAT(attended, AllClose(many));
  CHECK(infinite.amin().item<double>() == kInf);
}
#endif

TEST_CASE("memory that is not yet written when an input joins it does not count as state") {
  int calls = 0;
  const auto function = [&](const Tensor& x) {
    full({4}, 1.0 + calls++);  // the allocator hands this block out again
    const Tensor y = empty({4});
    y.narrow(0, 0, 2).fill_(5);
    y.narrow(0, 2, 2).copy_(x);
    return y;
  };
  Frozen frozen = freeze(function, ones({2}));
  REQUIRE(frozen.run());
  CHECK_THAT(frozen.get_output(0), Equals({5, 5, 1, 1}));
}
