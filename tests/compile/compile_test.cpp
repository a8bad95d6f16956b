// Whatever the host does between or during calls, compiled and eager runs must agree.
#include <random>
#include <sstream>

#include "testing.hpp"

namespace {

// Runs `scenario` twice from the same seed, and compares what it returns. Its argument wraps a
// function: in `compile` the first time, and in nothing the second.
template <class Scenario>
void check_agrees(const Scenario& scenario, double tolerance = 1e-5) {
  manual_seed(0);
  const std::vector<Tensor> compiled = scenario([](auto function) { return compile(function); });
  manual_seed(0);
  const std::vector<Tensor> eager = scenario([](auto function) { return function; });
  REQUIRE(compiled.size() == eager.size());
  for (size_t i = 0; i < eager.size(); ++i) {
    CAPTURE(i);
    REQUIRE_THAT(compiled[i], AllClose(eager[i], tolerance));
  }
}

struct Trainer {
  nn::Sequential net{nn::Linear(20, 33), nn::BatchNorm1d(33), nn::GELU(), nn::Dropout(0.2),
                     nn::Linear(33, 4)};
  optim::SGD sgd{net.parameters(), {.lr = 0.05, .momentum = 0.9}};

  Tensor backward(const Tensor& x) {
    Tensor loss = nn::cross_entropy(net(x), x.narrow(1, 0, 4).argmax(1));
    loss.backward();
    return loss;
  }
  Tensor step(const Tensor& x) {
    sgd.zero_grad();
    Tensor loss = backward(x);
    sgd.step();
    return loss;
  }
  std::vector<Tensor> with_state(std::vector<Tensor> results) const {
    for (const auto& [name, value] : net.state_dict()) results.push_back(value);
    return results;
  }
};

// One random op on a pool of [6, 18] tensors, some of which are views of others.
void random_op(std::vector<Tensor>& pool, std::mt19937_64& random, double number) {
  const auto pick = [&] { return random() % pool.size(); };
  const Tensor a = pool[pick()];
  const Tensor b = pool[pick()];
  Tensor& result = pool[pick()];
  const auto row = static_cast<int64_t>(random() % 6);
  const std::vector<std::function<void()>> ops = {
      [&] { result = a + b * number; },
      [&] { result = (a - b[row]).tanh(); },
      [&] { result = where(a.to(DType::int32) > 0, a, b.sin()); },
      [&] { result = a.flip(row % 2); },
      [&] { result = a.transpose().clone().transpose(); },
      [&] { result = a.reshape({2, 3, 18}).cos().reshape({6, 18}); },
      [&] { result = (matmul(matmul(a, b.transpose()), a) * 0.01 + b[0]).relu(); },
      [&] { result = a - a.mean(row % 2, true); },
      [&] { result = full_like(a, number); },
      [&] { result = a.softmax(1) + rand_like(a); },
      [&] { result = (a.to(DType::float64) * 0.5).to(DType::float32); },
      [&] { result = a; },
      [&] { a -= b * 0.5; },
      [&] { a *= b.tanh(); },
      [&] { a.copy_(b); },
      [&] { a.copy_(matmul(a.narrow(1, 0, 6), b).tanh()); },
      [&] { a[row] = b[5 - row] + 1; },
      [&] { a.narrow(1, row, 9) += b.narrow(1, 9 - row, 9); },
      [&] { a.index_put_(tensor({row, 0}), b.narrow(0, 0, 2)); },
      [&] { a.fill_(number); },
      [&] { a.set({row, row}, b.get<float>({0, row})); }};
  ops[random() % ops.size()]();
}

}  // namespace

TEST_CASE("Adam's step count and rate are not frozen") {
  const Tensor p = zeros({1}).requires_grad_();
  optim::Adam adam({p}, {.lr = 0.1});
  const auto step = compile([&] {
    adam.zero_grad();
    p.sum().backward();
    adam.step();
  });
  for (int i = 0; i < 5; ++i) step();
  CHECK_THAT(p, AllClose({-0.5}));
  adam.set_lr(0);
  step();
  CHECK_THAT(p, AllClose({-0.5}));
  CHECK(step.stats().plans_made == 2);  // the first step also makes the optimizer's state
}

TEST_CASE("schedules, dropout, short batches, mode switches, loading and moving") {
  check_agrees([](auto wrap) {
    Trainer trainer;
    optim::CosineAnnealingLR schedule(trainer.sgd, {.T_max = 12});
    const auto step = wrap([&](const Tensor& x) {
      Tensor loss = trainer.step(x);
      schedule.step();
      return loss;
    });
    std::vector<Tensor> losses;  // each is kept while later calls run
    for (int i = 0; i < 12; ++i) {
      trainer.net.train(i % 4 != 2);
      if (i == 5) trainer.net.load_state_dict(Trainer().net.state_dict());
      if (i == 7) manual_seed(0);
      if (i == 9) trainer.net.to(DType::float64);
      losses.push_back(
          step(randn({i % 3 == 2 ? 5 : 16, 20}).to(i < 9 ? DType::float32 : DType::float64)));
    }
    return trainer.with_state(losses);
  });
}

TEST_CASE("branches on a counter and on a value, and gradient accumulation") {
  check_agrees([](auto wrap) {
    Trainer trainer;
    int calls = 0;
    const auto step = wrap([&](const Tensor& x) {
      const Tensor loss = trainer.backward(x);
      if (++calls % 3 == 0) {
        optim::clip_grad_norm_(trainer.net.parameters(), 0.5);
        trainer.sgd.step();
        trainer.sgd.zero_grad();
      }
      return x.sum().item<float>() > 0 ? loss * 2 : -loss;
    });
    std::vector<Tensor> results;
    results.reserve(10);
    for (int i = 0; i < 10; ++i) results.push_back(step(randn({16, 20})));
    results.push_back(trainer.net.parameters()[0].grad());
    return trainer.with_state(results);
  });
}

TEST_CASE("inputs may alias, and may be any part of a larger tensor") {
  const auto add_into = compile([](const Tensor& a, const Tensor& b) { return (a += b) * b; });
  const Tensor x = tensor({1.0, 2.0});
  CHECK_THAT(add_into(x, tensor({1.0, 1.0})), Equals({2, 3}));
  CHECK_THAT(add_into(x, x), Equals({16, 36}));
  CHECK_THAT(add_into(x, x.flip(0)), Equals({100, 100}));

  const Tensor rows = arange(400.0).view({100, 4});
  const auto last = compile([](const Tensor& row) { return row.flip(0)[0] + row[0]; });
  for (int i = 0; i < 100; ++i) REQUIRE(last(rows[i]).item<int>() == 8 * i + 3);
  CHECK(last.stats().plans_made == 1);
}

TEST_CASE("a fused layer keeps NaN") {
  const Tensor x = tensor({{2.0}, {kNan}, {-7.0}});
  const auto layer = compile([&](const Tensor& w) { return nn::linear(x, w, w[0]).relu(); });
  CHECK_THAT(layer(ones({1, 1})), Equals({{3.0}, {kNan}, {0.0}}));
  CHECK(layer.stats().launched == 1);
}

TEST_CASE("fusion does not skip a conversion that changes the value") {
  check_agrees([](auto wrap) {
    return wrap([](const Tensor& x) {
      return std::vector{(x * 3).to(DType::bfloat16).to(DType::float32),
                         (x * 3).to(DType::int32) * 1.0,
                         (x.to(DType::int8) * 100) < 0,
                         (x * 1).to(DType::bool_) * x,
                         ((x > 0) + (x > 1)).to(DType::int64),
                         full({}, 0.1, {DType::float16}) * x};
    })(5 * randn({40}));
  });
}

TEST_CASE("an exception leaves what eager mode would have left") {
  const Tensor x = zeros({2});
  const auto fails = compile([&] {
    x += 1;
    x += ones({3});
    x += 10;
  });
  for (int i = 0; i < 2; ++i) CHECK_THROWS_AS(fails(), ShapeError);
  CHECK_THAT(x, Equals({2, 2}));
}

TEST_CASE("calls nest, and one may outlive another") {
  const auto outer = compile([](const Tensor& x) {
    const auto inner = compile([](const Tensor& y) { return y * 2; });
    return inner(inner(x) + 1);
  });
  for (int i = 0; i < 3; ++i) CHECK_THAT(outer(full({1}, 1.0 * i)), Equals({4 * i + 2}));
  CHECK(outer.stats().launches == 3);
}

TEST_CASE("memory that the host can reach is used at once") {
  std::vector<float> buffer = {1};
  const Tensor shared = from_blob(buffer.data(), {1});
  const Tensor y = compile([&] {
    const Tensor before = shared * 2 + 1;
    buffer[0] = 10;
    shared += before;
    return before + buffer[0];
  })();
  CHECK_THAT(y, Equals({16}));
}

TEST_CASE("random programs with views and writes agree with eager mode") {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    check_agrees(
        [seed](auto wrap) {
          const auto program = wrap([seed](std::vector<Tensor> pool, double number) {
            std::mt19937_64 random(seed);
            for (int i = 0; i < 25; ++i) random_op(pool, random, number);
            pool.resize(1 + seed % 3);
            return pool;
          });
          std::vector<Tensor> results;
          for (const double number : {0.25, -0.75}) {
            const std::vector<Tensor> inputs = {randn({6, 18}), randn({6, 18}), randn({6, 18})};
            for (const Tensor& x :
                 program(std::vector{inputs[0], inputs[1], inputs[2], randn({6, 18})}, number))
              results.push_back(x);
            results.insert(results.end(), inputs.begin(), inputs.end());
          }
          return results;
        },
        1e-4);
  }
}

TEST_CASE("bias, activations and their gradients are fused into the matmuls") {
  nn::Sequential net{nn::Linear(8, 16), nn::ReLU(), nn::Linear(16, 16), nn::Tanh(),
                     nn::Linear(16, 2)};
  optim::Adam adam(net.parameters());
  const Tensor x = randn({4, 8});
  const Tensor y = randint(0, 2, {4});
  const auto step = compile([&] {
    adam.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    adam.step();
    x.exp();  // dead
  });
  step();
  const Trace trace;
  step();
  // Three matmuls forward and five back, three bias sums, the loss, its gradient, and Adam.
  // On the CPU, the last bias's sum fuses with the loss's gradient.
  // A GPU takes them all in one kernel.
  CHECK(step.stats().launched == (current_device().is_cuda() ? 14 : 13));
  CHECK(step.stats().queued == 20);
  std::ostringstream text;
  text << trace;
  CHECK_THAT(text.str(),
             Mentions("as queued", "{maximum(a, 0)}", "as launched", "{maximum(add(a, b), 0)}"));
}

TEST_CASE("peak memory is no more than eager mode's, and stays bounded as shapes change") {
  const auto peak = [](bool compiled, const std::function<int64_t(int)>& batch_size) {
    nn::Sequential net{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                       nn::Linear(128, 10)};
    optim::Adam adam(net.parameters());
    std::function<void(const Tensor&)> step = [&](const Tensor& x) {
      adam.zero_grad();
      net(x).square().mean().backward();
      adam.step();
    };
    const Tensor x = randn({batch_size(0), 784});
    step(x);
    if (compiled) step = compile(step);
    reset_peak_memory();
    const int steps = batch_size(1) == batch_size(0) ? 3 : 50;  // more sizes than plans are kept
    for (int i = 0; i < steps; ++i) step(x.narrow(0, 0, batch_size(i)));
    return memory_stats().peak_bytes;
  };
  // A GPU's plans also hold workspaces and staging buffers.
  const int64_t allowance = current_device().is_cpu() ? 0 : 256 << 20;
  CHECK(peak(true, [](int) { return 128; }) <= peak(false, [](int) { return 128; }) + allowance);
  CHECK(peak(true, [](int i) { return 128 - i; }) <=
        peak(false, [](int i) { return 128 - i; }) + allowance);

  const auto twice = compile([](const Tensor& x) { return x + x; });
  for (int n = 1; n <= 100; ++n) twice(ones({n}));
  CHECK(twice.stats().plans_kept == 32);
}

TEST_CASE("autocast multiplies in bfloat16 and keeps the rest in float32") {
  manual_seed(0);
  nn::Sequential net{nn::Linear(16, 32), nn::ReLU(), nn::Linear(32, 3)};
  const Tensor x = randn({300, 16});
  const Tensor y = randint(0, 3, {300});
  const auto gradient = [&](bool autocast) {
    const AutocastGuard guard(autocast);
    const Tensor logits = net(x);
    const Tensor loss = nn::cross_entropy(logits, y);
    CHECK(logits.dtype() == (autocast ? DType::bfloat16 : DType::float32));
    CHECK(logits.sum().dtype() == DType::float32);
    CHECK(loss.dtype() == DType::float32);
    return grad(loss, {net.parameters()[0]})[0];
  };
  const Tensor exact = gradient(false);
  for (const Tensor& rough : {gradient(true), compile(gradient)(true)}) {
    CHECK(rough.dtype() == DType::float32);
    const auto error = (vector_norm(rough - exact) / vector_norm(exact)).item<double>();
    CHECK((error > 1e-4 && error < 0.1));
  }
}

TEST_CASE("after running out of memory, training can go on with a smaller batch") {
  check_agrees([](auto wrap) {
    nn::Sequential net{nn::Linear(1, 512), nn::Tanh(), nn::Linear(512, 1)};
    optim::SGD sgd(net.parameters(), {.lr = 0.001, .momentum = 0.9});
    const Tensor calls = zeros({});
    const auto step = wrap([&](int64_t batch) {
      calls += 1;
      sgd.zero_grad();
      net(ones({1, 1}).expand({batch, 1})).square().mean().backward();
      sgd.step();
    });
    CHECK_THROWS_AS((step(int64_t{1} << 38), synchronize()), OutOfMemoryError);
    for (int i = 0; i < 2; ++i) step(8);
    return std::vector<Tensor>{calls, net.parameters()[0]};
  });
}

TEST_CASE("a lack of memory names its op, and spares the work that does not depend on it") {
  const Tensor weight = ones({1});
  const Tensor calls = zeros({1});
  // Each size is one that cuBLAS takes, but a packed copy would need 2^48 bytes or more.
  const Tensor rows = ones({1, 1}, {.dtype = DType::bfloat16}).expand({1 << 23, 1 << 24});
  const bool is_scratch = GENERATE(false, true);  // the matmul needs such a copy
  const auto step = compile([&] {
    const Tensor huge = is_scratch ? matmul(rows, rows[0]) : rows.cumsum(1);
    weight -= huge.sum();
    calls += 1;
  });
  CHECK_THROWS_WITH((step(), synchronize()), Mentions(is_scratch ? "matmul" : "cumsum", "memory"));
  CHECK_THAT(weight, Equals({1}));
  CHECK_THAT(calls, Equals({1}));
}

TEST_CASE("plans stop being made where none is reused, and start again when the calls settle") {
  const DeviceGuard on_the_host(Device::cpu());
  const auto step = compile([](Tensor x) {
    for (int i = 0; i < 1000; ++i) x = x.flip(0) + 1;
    return x;
  });
  for (int64_t n = 1; n <= 150; ++n) CHECK(step(zeros({n}))[0].item<float>() == 1000);
  CHECK(step.stats().plans_made == 4);
  CHECK(step.stats().plans_kept == 0);

  // Nor do a few dozen sizes in turn bring a plan back.
  const int64_t made = step.stats().plans_made;
  for (int64_t n = 0; n < 300; ++n) step(zeros({1000 + n * n % 41}));
  CHECK(step.stats().plans_made == made);

  for (int i = 0; i < 140; ++i) step(zeros({200}));
  const CompileStats before = step.stats();
  for (int i = 0; i < 5; ++i) step(zeros({200}));
  CHECK(step.stats().launches == before.launches + 5);
  CHECK(step.stats().plans_made == before.plans_made);
}

TEST_CASE("a short function keeps a plan for each of many sizes") {
  const DeviceGuard on_the_host(Device::cpu());
  const auto step = compile([](Tensor x) {
    for (int i = 0; i < 50; ++i) x = x + 1;
    return x;
  });
  for (int64_t i = 0; i < 1000; ++i) step(zeros({2 + i % 20}));
  CHECK(step.stats().launches == 1000);
  CHECK(step.stats().plans_made == 20);
}

TEST_CASE("plans stay few where the sizes repeat but the plans do not") {
  const DeviceGuard on_the_host(Device::cpu());
  const Tensor table = arange(2000.0);
  const auto step = compile([&](int64_t n) {
    Tensor x = table[0] + table[n];  // the distance between the two is part of the plan
    for (int i = 0; i < 1000; ++i) x = x + 1;
    return x;
  });
  for (int64_t n = 1; n < 700; ++n) CHECK(step(n).item<int64_t>() == 1000 + n);
  CHECK(step.stats().plans_made < 20);
  CHECK(step.stats().plans_kept <= 9);
}

TEST_CASE("a const pointer to a weight stops no fusion, and reads its values after each call") {
  const DeviceGuard on_the_host(Device::cpu());
  nn::Linear layer(2, 2);
  optim::SGD sgd(layer.parameters(), {.lr = 0.1});
  const auto step = compile([&] {
    sgd.zero_grad();
    layer(ones({3, 2})).tanh().sum().backward();
    sgd.step();
  });
  step();
  const CompileStats before = step.stats();
  const float* weight = layer.weight.data_ptr<const float>();
  for (int i = 0; i < 3; ++i) {
    const float old = *weight;
    step();
    CHECK(*weight != old);
    CHECK(*weight == layer.weight.get<float>({0, 0}));
  }
  CHECK(step.stats().launches == before.launches + 3);
  CHECK(step.stats().launched == before.launched);

  // One that is taken inside the function is current after every op.
  const auto inside = compile([](const Tensor& x) {
    const float* value = x.data_ptr<const float>();
    x.add_(1);
    return *value;
  });
  CHECK(inside(ones({1})) == 2);
}

TEST_CASE("a long function that is given a few sizes comes to have a plan for each") {
  const DeviceGuard on_the_host(Device::cpu());
  const int64_t sizes = GENERATE(5, 8);
  const auto step = compile([](Tensor x) {
    for (int i = 0; i < 1000; ++i) x = x + 1;
    return x;
  });
  for (int64_t i = 0; i < 500; ++i) step(zeros({2 + i % sizes}));
  const CompileStats before = step.stats();
  for (int64_t i = 0; i < sizes; ++i) step(zeros({2 + i}));
  CHECK(step.stats().launches == before.launches + sizes);
  CHECK(step.stats().plans_made == before.plans_made);
}
