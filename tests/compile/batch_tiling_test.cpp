// A compiled step on a batch of many rows goes in tiles, and gives what eager mode gives.
#include <random>
#include <sstream>

#include "testing.hpp"

namespace {

// One random op on a pool of [rows, 6] tensors. Many work by rows, and the rest must end a run.
void random_op(std::vector<Tensor>& pool, const Tensor& w, std::mt19937_64& random) {
  const auto pick = [&] { return random() % pool.size(); };
  const Tensor a = pool[pick()];
  const Tensor b = pool[pick()];
  Tensor& result = pool[pick()];
  const int64_t rows = a.size(0);
  const std::vector<std::function<void()>> ops = {
      [&] { result = (a - b * 0.5).tanh(); },
      [&] { result = nn::linear(a, w, w[0]).sin(); },
      [&] { result = matmul(a, w.transpose()) * 0.3; },
      [&] { result = a.softmax(1) + b.amax(1, true); },
      [&] { result = a - b.mean(1, true); },
      [&] { result = cat({a.narrow(1, 2, 4), b.narrow(1, 0, 2)}, 1); },
      [&] { result = a.flip(1).cumsum(1) * 0.2; },
      [&] { result = (a * 0.5).to(DType::float64).cos().to(DType::float32); },
      [&] { result = a + rand_like(a); },
      [&] { result = a - b.mean(0); },
      [&] { result = a * b.square().mean().tanh(); },
      [&] { result = matmul(a, matmul(b.transpose(), a) / rows).tanh(); },
      [&] { result = a.flip(0) + b[rows / 2]; },
      [&] { result = a.reshape({6, rows}).sin().transpose().contiguous(); },
      [&] { result = cat({a.narrow(0, 1, rows - 1), b.narrow(0, 0, 1)}); },
      [&] { result = a.index_select(0, randint(0, rows, {rows})) + b; },
      [&] { result = w.index_select(0, b.argmax(1)).tanh(); },
      [&] {
        result = a.gather(0, randint(0, rows, {rows, 6})).gather(1, randint(0, 6, {rows, 6}));
      },
      [&] { a -= b.tanh(); },
      [&] { a.narrow(1, 0, 3).copy_(b.narrow(1, 3, 3)); },
      [&] { w -= 0.1 * matmul(a.transpose(), b).tanh(); }};
  ops[random() % ops.size()]();
}

}  // namespace

TEST_CASE("an MLP trains in tiles as it does in eager mode, and repeats bit for bit") {
  const int64_t rows = GENERATE(128, 333, 1500);
  const bool is_regression = GENERATE(false, true);
  const auto train = [&](bool compiled) {
    manual_seed(0);
    nn::Sequential net{nn::Linear(5, 48), nn::Tanh(), nn::Linear(48, 33), nn::GELU(),
                       nn::Linear(33, 3)};
    optim::SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.9});
    std::function<Tensor(const Tensor&)> step = [&](const Tensor& x) {
      const Tensor target = x.narrow(1, 0, 3);
      sgd.zero_grad();
      Tensor loss = is_regression ? nn::mse_loss(net(x), target)
                                  : nn::cross_entropy(net(x), target.argmax(1));
      loss.backward();
      sgd.step();
      return loss;
    };
    if (compiled) step = compile(step);
    const Tensor data = randn({3, rows, 5});
    std::vector<Tensor> results = {step(data[0]).flatten(), step(data[1]).flatten()};

    const Trace trace;
    results.push_back(step(data[2]).flatten());
    if (compiled && is_regression && current_device().is_cpu()) {
      CHECK_THAT((std::ostringstream() << trace).str(), Mentions("in tiles"));
    }
    for (const Tensor& p : net.parameters()) results.push_back(p.flatten());
    return cat(results);
  };
  const Tensor compiled = train(true);
  CHECK_THAT(compiled, AllClose(train(false), 1e-5));
  CHECK_THAT(compiled, Equals(train(true)));
}

TEST_CASE("a bad label in a late tile spares the results before the loss, and the weights") {
  manual_seed(0);
  nn::Sequential net{nn::Linear(5, 16), nn::Tanh(), nn::Linear(16, 3)};
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const Tensor x = randn({3000, 5});
  const Tensor labels = randint(0, 3, {3000});
  labels.narrow(0, 0, 1000).fill_(-100);  // ignored, so that tiles count different numbers of rows
  Tensor logits;
  const auto step = compile([&] {
    sgd.zero_grad();
    logits = net(x);
    const Tensor loss = nn::cross_entropy(logits, labels);
    loss.backward();
    sgd.step();
    return loss;
  });
  const Tensor expected_loss = nn::cross_entropy(net(x), labels).detach();
  {
    const Trace trace;
    CHECK_THAT(step(), AllClose(expected_loss, 1e-5));
    if (!current_device().is_remote()) {  // whose plans are made on the server
      CHECK_THAT((std::ostringstream() << trace).str(), Mentions("-100, true, 0, true in tiles"));
    }
  }

  const Tensor expected = net(x).detach();
  labels[2990].fill_(3);
  CHECK_THROWS_WITH(step().item<float>(), Mentions("cross_entropy", "label 3"));
  if (current_device().is_cpu()) {  // a GPU finds the label late, and takes the step without it
    CHECK_THAT(logits, AllClose(expected, 1e-5));
    CHECK_THAT(net(x), Equals(expected));
  }
}

TEST_CASE("random programs on many rows agree with eager mode") {
  // Only the CPU tiles these, and a GPU's emulator would take minutes over these kernels.
  const uint64_t programs = current_device().is_cpu() ? 300 : 5;
  for (uint64_t seed = 0; seed < programs; ++seed) {
    CAPTURE(seed);
    const int64_t rows = seed % 10 == 9 ? 9001 : 128 + static_cast<int64_t>(seed);
    const auto program = [seed](std::vector<Tensor> pool, const Tensor& w) {
      std::mt19937_64 random(seed);
      for (int i = 0; i < 12; ++i) random_op(pool, w, random);
      return cat({pool[0], pool[1].sum(0, true) / pool[1].size(0), w});
    };
    const auto result_of = [&](const auto& function) {
      manual_seed(seed);
      const Tensor w = 0.4 * randn({6, 6});
      return function(std::vector{randn({rows, 6}), randn({rows, 6}), randn({rows, 6})}, w);
    };
    REQUIRE_THAT(result_of(compile(program)), AllClose(result_of(program), 1e-4));
  }
}

TEST_CASE("a batch is gathered from a table tile by tile, and never exists whole") {
  const DeviceGuard guard(Device::cpu());
  const int64_t width = GENERATE(1, 24);
  const Tensor x = randn({5000, 4, 8});
  const Tensor y = randn({5000, width});
  const Tensor rows = randint(0, 5000, {100'000});
  nn::Linear layer(32, width);
  const auto loss = [&] {
    const Tensor inputs = x.index_select(0, rows);
    const Tensor targets = y.index_select(0, rows);
    return nn::mse_loss(layer(inputs.flatten(1)), targets).detach();
  };
  const Tensor expected = loss();
  const int threads = get_num_threads();
  set_num_threads(2);
  reset_peak_memory();
  const int64_t before = memory_stats().live_bytes;
  CHECK_THAT(compile(loss)(), AllClose(expected, 1e-5));
  set_num_threads(threads);
  CHECK(memory_stats().peak_bytes - before < 100'000 * 32 * 4);
}

TEST_CASE("in tiles, activations never exist whole") {
  const DeviceGuard guard(Device::cpu());
  nn::Sequential net{nn::Linear(2, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(),
                     nn::Linear(64, 1)};
  const Tensor x = randn({100'000, 2});
  const auto step = compile([&] { net(x).square().mean().backward(); });
  const int threads = get_num_threads();
  set_num_threads(2);
  reset_peak_memory();
  const int64_t before = memory_stats().live_bytes;
  step();
  set_num_threads(threads);
  CHECK(memory_stats().peak_bytes - before < 100'000 * 64 * 4);
}
