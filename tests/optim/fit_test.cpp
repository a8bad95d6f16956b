// fit, held to the loop that it stands for.
#include <map>
#include <random>

#include "testing.hpp"

namespace {

using Loss = std::function<Tensor(const Tensor&, const Tensor&)>;
const FitOptions kQuiet{.quiet = true};

// Replayed steps make no tensors, so the count of those tells whether steps were replayed.
template <class Function>
int64_t tensors_made_by(const Function& function) {
  const uint64_t before = empty({}).id();
  function();
  return static_cast<int64_t>(empty({}).id() - before);
}

template <class Batches>
Tensor train_by_hand(nn::Module& net, const Loss& loss_of, optim::Optimizer& optimizer,
                     const Batches& batches, const FitOptions& options) {
  std::vector<Tensor> losses;
  for (int64_t epoch = 0; epoch < options.epochs; ++epoch) {
    for (auto [x, y] : batches) {
      optimizer.zero_grad();
      const Tensor loss = loss_of(net(x), y);
      loss.backward();
      if (options.max_grad_norm)
        optim::clip_grad_norm_(optimizer.parameters(), *options.max_grad_norm);
      optimizer.step();
      if (options.schedule != nullptr) options.schedule->step();
      losses.push_back(loss.detach());
    }
  }
  return stack(losses);
}

void check_same(const StateDict& actual, const StateDict& expected, double tolerance) {
  for (const auto& [name, value] : expected) {
    CAPTURE(name);
    CHECK_THAT(actual[name], AllClose(value, tolerance));
  }
}

// A model, its data and its training, all drawn from one seed. It is in float64, so that rounding
// cannot hide a wrong step.
struct DrawnJob {
  explicit DrawnJob(unsigned seed) : draws(seed) {
    manual_seed(seed);
    int64_t width = between(1, 6);
    const int64_t batch = between(3, 9);
    const int64_t rows = batch * between(2, 4) + (one_in(2) ? between(2, batch - 1) : 0);
    train.x = randn({rows, width}, kFloat64);
    for (int64_t layers = between(1, 2); layers > 0; --layers) {
      const int64_t inputs = std::exchange(width, between(2, 9));
      net.append(nn::Linear(inputs, width, {.bias = !one_in(3)}));
      if (one_in(3)) net.append(nn::BatchNorm1d(width));
      if (one_in(4)) net.append(nn::LayerNorm(width));
      one_in(2) ? net.append(nn::Tanh()) : net.append(nn::GELU());
      if (one_in(2)) net.append(nn::Dropout(0.25));
    }
    net.append(nn::Linear(width, 3));
    net.to(DType::float64);
    is_classifier = one_in(2);
    train.y = is_classifier ? randint(0, 3, {rows}) : randn({rows, 3}, kFloat64);

    draw_optimizer(seed);
    if (one_in(2))
      options.schedule = &schedule.emplace(*optimizer, optim::LinearLROptions{0.1, 1, 20});
    if (one_in(2)) options.max_grad_norm = 0.3;
    batches.emplace(train.batches(
        batch, {.shuffle = !one_in(4), .drop_last = one_in(4), .position = &position}));
    if (one_in(2)) *batches->begin();  // leaves the position in the middle of a pass
  }

  void draw_optimizer(unsigned seed) {
    std::vector<Parameter> first = net.parameters();
    const std::vector<Parameter> last = {first.back()};
    first.pop_back();
    const auto in_two_groups = [&]<class Optimizer>(Optimizer made) {
      made.add_param_group(last, {.lr = 0.02});
      optimizer = std::make_unique<Optimizer>(std::move(made));
    };
    if (seed % 6 == 0) in_two_groups(optim::SGD(first, {.lr = 0.1, .momentum = 0.9}));
    if (seed % 6 == 1) in_two_groups(optim::Adam(first, {.lr = 0.01, .eps = 1e-4}));
    if (seed % 6 == 2) in_two_groups(optim::AdamW(first, {.eps = 1e-4, .amsgrad = true}));
    if (seed % 6 == 3) in_two_groups(optim::RMSprop(first, {.eps = 1e-4}));
    if (seed % 6 == 4) in_two_groups(optim::Adagrad(first, {.lr_decay = 0.1, .eps = 1e-4}));
    if (seed % 6 == 5) in_two_groups(optim::Adadelta(first));
  }

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(draws() % (high - low + 1));
  }
  bool one_in(unsigned n) { return draws() % n == 0; }

  std::mt19937 draws;
  data::Dataset train;
  nn::Sequential net;
  bool is_classifier;
  std::unique_ptr<optim::Optimizer> optimizer;
  std::optional<optim::LinearLR> schedule;
  FitOptions options{.epochs = 12, .quiet = true};
  data::Position position;
  std::optional<data::Batches> batches;
};

// One small regression, which starts the same each time that it is made.
struct SmallJob {
  static nn::Sequential seeded_net() {
    manual_seed(1);
    return {nn::Linear(2, 4), nn::Tanh(), nn::Linear(4, 1)};
  }
  nn::Sequential net = seeded_net();
  data::Dataset train{randn({20, 2}), randn({20, 1})};
  data::Batches batches = train.batches(4, {.shuffle = true});
  FitOptions options{.epochs = 6, .quiet = true};
  static constexpr int64_t kSteps = 30;
};

// Runs `change` on two such jobs, and trains one by hand and the other with `fit`.
template <class Change>
void check_small_job(const Change& change) {
  SmallJob expected;
  change(expected);
  optim::Adam by_hand(expected.net.parameters(), {.lr = 0.01});
  train_by_hand(expected.net, nn::MSELoss(), by_hand, expected.batches, expected.options);
  SmallJob job;
  change(job);
  optim::Adam adam(job.net.parameters(), {.lr = 0.01});
  fit(job.net, nn::MSELoss(), adam, job.batches, job.options);
  check_same(job.net.state_dict(), expected.net.state_dict(), 1e-5);
}

struct CountingModule : nn::Module {
  explicit CountingModule(int& its_calls, double its_drift = 0)
      : calls(its_calls), drift(its_drift) {}
  Tensor forward(const Tensor& x) override { return x * (1 + drift * ++calls); }
  int& calls;
  double drift;
};

struct CountingLinear : nn::Linear {
  explicit CountingLinear(int& its_calls) : Linear(1, 1), calls(its_calls) {}
  Tensor forward(const Tensor& x) override { return Linear::forward(x) + 0.01 * ++calls; }
  int& calls;
};

}  // namespace

TEST_CASE("fit leaves all that the loop by hand does, for drawn models") {
  const unsigned seed = GENERATE(range(0U, current_device().is_cpu() ? 60U : 3U));
  CAPTURE(seed);
  DrawnJob expected(seed);
  const Loss loss = expected.is_classifier ? Loss(nn::CrossEntropyLoss()) : Loss(nn::MSELoss());
  Tensor expected_losses;
  const int64_t made_by_hand = tensors_made_by([&] {
    expected_losses =
        train_by_hand(expected.net, loss, *expected.optimizer, *expected.batches, expected.options);
  });
  const RandomState generator = get_rng_state();

  DrawnJob job(seed);
  Tensor losses;
  const int64_t made = tensors_made_by([&] {
    losses = job.is_classifier
                 ? fit(job.net, nn::CrossEntropyLoss(), *job.optimizer, *job.batches, job.options)
                 : fit(job.net, nn::MSELoss(), *job.optimizer, *job.batches, job.options);
  });
  if (!current_device().is_remote()) CHECK(made < made_by_hand * 3 / 4);
  CHECK(get_rng_state() == generator);
  CHECK_THAT(losses, AllClose(expected_losses, 1e-7));
  check_same(job.net.state_dict(), expected.net.state_dict(), 1e-7);
  check_same(job.optimizer->state_dict(), expected.optimizer->state_dict(), 1e-7);
  check_same(job.position.state_dict(), expected.position.state_dict(), 0);
  CHECK_THAT(job.net.parameters()[0].grad(), AllClose(expected.net.parameters()[0].grad(), 1e-7));
}

TEST_CASE("fit calls the user's code at every step") {
  int calls = 0;
  SECTION("a module") {
    check_small_job([&](SmallJob& job) { job.net.append(CountingModule(calls = 0, 0.01)); });
  }
  SECTION("a subclass of Linear") {
    check_small_job([&](SmallJob& job) { job.net.append(CountingLinear(calls = 0)); });
  }
  SECTION("an nn::Function") {
    check_small_job([&](SmallJob& job) {
      calls = 0;
      job.net.append(nn::Function([&](const Tensor& x) { return x + 0.01 * ++calls; }));
    });
  }
  SECTION("a hook") {
    check_small_job([&](SmallJob& job) {
      calls = 0;
      job.net.parameters()[0].register_hook([&](const Tensor& g) { return g * ++calls; });
    });
  }
  SECTION("a loss") {
    SmallJob job;
    optim::SGD sgd(job.net.parameters());
    const auto loss = [&](const Tensor& a, const Tensor& b) { return nn::l1_loss(a, b) * ++calls; };
    fit(job.net, loss, sgd, job.batches, job.options);
  }
  SECTION("a schedule, which here freezes the model") {
    SmallJob job;
    optim::SGD sgd(job.net.parameters(), {.lr = 0.1});
    const Tensor weight = job.net.parameters()[0];
    Tensor frozen;
    optim::LambdaLR schedule(sgd, [&](int64_t t) {
      calls = static_cast<int>(t);
      if (t == 10) frozen = weight.requires_grad_(false).clone();
      return 1.0;
    });
    job.options.schedule = &schedule;
    fit(job.net, nn::MSELoss(), sgd, job.batches, job.options);
    CHECK_THAT(weight, Equals(frozen));
  }
  SECTION("an optimizer") {
    struct CountingOptimizer : optim::SGD {
      using SGD::SGD;
      void update(size_t /*group*/, int64_t /*step*/, std::span<const Tensor> /*all*/) override {
        ++updates;
      }
      int updates = 0;
    };
    SmallJob job;
    CountingOptimizer optimizer(job.net.parameters());
    fit(job.net, nn::MSELoss(), optimizer, job.batches, job.options);
    calls = optimizer.updates;
  }
  CHECK(calls == SmallJob::kSteps);
}

TEST_CASE("fit replays a module that is promised to be pure") {
  int calls = 0;
  check_small_job([&](SmallJob& job) {
    job.options.pure = true;
    job.net.append(CountingModule(calls = 0));
    job.net.append(nn::Function([](const Tensor& x) { return x * tensor({2.0F}); }));
  });
  CHECK(calls == (current_device().is_remote() ? SmallJob::kSteps : 7));  // 0 1 2 4 8 16 and 29

  // A replay cannot repeat a read of a value, or the upload of one that is then changed.
  check_small_job([&](SmallJob& job) {
    job.options.pure = true;
    job.net.append(nn::Function([](const Tensor& x) { return x / x.abs().max().item<float>(); }));
  });
  check_small_job([&](SmallJob& job) {
    job.options.pure = true;
    job.net.append(nn::Function([](const Tensor& x) {
      Tensor sum = tensor({1.0F});
      sum += x.detach().mean();
      return x * sum;
    }));
  });
}

TEST_CASE("a pure module may use memory of its own, and fill a cache for each shape") {
  check_small_job([&](SmallJob& job) {
    job.options.pure = true;
    job.net.append(nn::Function([](const Tensor& x) {
      std::vector<float> factor = {2};
      const Tensor copy = from_blob(factor.data(), {1}).clone();
      factor[0] = 100;
      return x * copy.to(x.device());
    }));
  });
  check_small_job([&](SmallJob& job) {
    job.options.pure = true;
    job.batches = job.train.batches(8);
    job.net.append(nn::Function([cache = std::map<int64_t, Tensor>()](const Tensor& x) mutable {
      if (!cache.contains(x.size(0))) cache[x.size(0)] = full(x.shape(), 2.0);
      return x * cache[x.size(0)];
    }));
  });
}

TEST_CASE("fit calls the rows() of a dataset of the user's") {
  struct Doubled : data::Dataset {
    Doubled rows(const Tensor& index) const { return {{2 * x[index], y[index]}}; }
  };
  const auto losses_on = [](bool is_users) {
    SmallJob job;
    optim::SGD sgd(job.net.parameters());
    const data::Dataset doubled{2 * job.train.x, job.train.y};
    const data::BatchesOf<Doubled> users({job.train}, 4, {});
    return is_users ? fit(job.net, nn::MSELoss(), sgd, users, kQuiet)
                    : fit(job.net, nn::MSELoss(), sgd, doubled.batches(4), kQuiet);
  };
  CHECK_THAT(losses_on(true), AllClose(losses_on(false), 1e-5));
}

TEST_CASE("fit throws if a promise of purity is broken") {
  if (current_device().is_remote()) return;  // nothing is replayed there
  SmallJob job;
  int calls = 0;
  Tensor state = zeros({1});
  const std::vector<std::function<Tensor(const Tensor&)>> impure = {
      [&](const Tensor& x) { return x * ++calls; },
      [&](const Tensor& x) { return x * tensor({static_cast<float>(++calls)}); },
      [&](const Tensor& x) { return ++calls > 4 ? x.tanh() : x; },
      [&](const Tensor& x) { return x + (state = state + 1); },
      [&](const Tensor& x) { return ++calls > 4 ? x * x.sum().item<float>() : x; },
  };
  job.net.append(nn::Function(impure[GENERATE(0, 1, 2, 3, 4)]));
  optim::SGD sgd(job.net.parameters());
  job.options.pure = true;
  CHECK_THROWS_WITH(fit(job.net, nn::MSELoss(), sgd, job.batches, job.options),
                    Mentions("not pure"));
}

TEST_CASE("a bad label in a late batch throws, and leaves the weights of the step before") {
  const auto train_on = [](int64_t rows, bool throws) {
    manual_seed(0);
    nn::Sequential net{nn::Linear(2, 3)};
    optim::Adam adam(net.parameters(), {.lr = 0.1});
    const data::Dataset all{randn({80, 2}), randint(0, 3, {80})};
    all.y[45] = 7;  // in step 11, which is replayed
    const auto batches = all.rows(arange(rows)).batches(4);
    if (throws) {
      CHECK_THROWS_WITH(fit(net, nn::CrossEntropyLoss(), adam, batches, kQuiet),
                        Mentions("label 7"));
    } else {
      fit(net, nn::CrossEntropyLoss(), adam, batches, kQuiet);
    }
    return std::pair(net.state_dict(), adam.state_dict());
  };
  const auto [weights, state] = train_on(80, true);
  const auto [expected_weights, expected_state] = train_on(44, false);
  if (!current_device().is_cpu()) return;  // a GPU finds out some steps later
  check_same(weights, expected_weights, 0);
  check_same(state, expected_state, 0);
}

TEST_CASE("fit takes other optimizers, datasets, losses and dtypes") {
  SmallJob job;
  optim::SGD sgd(job.net.parameters(), {.lr = 0.05});
  SECTION("LBFGS") {
    optim::LBFGS lbfgs(job.net.parameters(), {.max_iter = 5});
    const Tensor losses =
        fit(job.net, nn::mse_loss, lbfgs, job.train.batches(20), {.epochs = 3, .quiet = true});
    CHECK(losses[2].item<float>() < losses[0].item<float>());
  }
  SECTION("a LazyDataset, a TensorDataset and a list") {
    const data::Dataset host{job.train.x.cpu(), job.train.y.cpu()};
    const data::LazyDataset lazy(20, [&](int64_t i) { return std::pair(host.x[i], host.y[i]); });
    const auto first_losses = [&](const auto& batches) {
      nn::Sequential net = SmallJob::seeded_net();
      optim::SGD own(net.parameters(), {.lr = 0.05});
      return fit(net, nn::MSELoss(), own, batches, {.epochs = 2, .quiet = true});
    };
    const Tensor expected = first_losses(job.train.batches(4));
    CHECK_THAT(first_losses(lazy.batches(4)), AllClose(expected, 1e-5));
    CHECK_THAT(first_losses(data::TensorDataset(job.train.x, job.train.y).batches(4)),
               Equals(expected));
    std::vector<data::Dataset> list;
    for (const data::Dataset& batch : job.train.batches(4)) list.push_back(batch);
    CHECK_THAT(first_losses(list), AllClose(expected, 1e-5));
  }
  SECTION("no steps") {
    CHECK(fit(job.net, nn::MSELoss(), sgd, job.batches, {.epochs = 0}).shape() == Dims{0});
    const auto none = job.train.batches(21, {.drop_last = true});
    CHECK(fit(job.net, nn::MSELoss(), sgd, none, kQuiet).shape() == Dims{0});
    CHECK_THROWS_WITH(fit(job.net, nn::MSELoss(), sgd, job.batches, {.epochs = -1}),
                      Mentions("-1 epochs"));
  }
  SECTION("enclosing guards") {
    const Trace trace;
    fit(job.net, nn::MSELoss(), sgd, job.batches, job.options);
    const auto is_loss = [](const TraceEvent& event) { return event.name == "mse_loss"; };
    CHECK(std::ranges::count_if(trace.events(), is_loss) == SmallJob::kSteps);
    const NoGradGuard no_grad;
    CHECK_THROWS_AS(fit(job.net, nn::MSELoss(), sgd, job.batches, kQuiet), AutogradError);
  }
}

TEST_CASE("fit replays 16-bit parameters, and data that the program points to") {
  if (!current_device().is_cpu()) return;
  const auto train = [](bool by_hand) {
    SmallJob job;
    job.net.to(DType::bfloat16);
    optim::Adam adam(job.net.parameters(), {.lr = 0.01});
    const data::Dataset narrow{job.train.x.to(DType::bfloat16), job.train.y};
    narrow.y.data_ptr<float>()[0] = 1;
    const auto batches = narrow.batches(4);
    job.options.epochs = 20;
    const int64_t made = tensors_made_by([&] {
      // A lambda as the loss keeps `fit` from replaying, and gives the same plans.
      const auto loss = [](const Tensor& a, const Tensor& b) { return nn::mse_loss(a, b); };
      by_hand ? fit(job.net, loss, adam, batches, job.options)
              : fit(job.net, nn::MSELoss(), adam, batches, job.options);
    });
    return std::pair(job.net.state_dict(), made);
  };
  const auto [weights, made] = train(false);
  const auto [expected, made_by_hand] = train(true);
  check_same(weights, expected, 0);
  CHECK(made < made_by_hand / 4);
}

TEST_CASE("a replayed step gathers the right rows when its batch goes in tiles") {
  const DeviceGuard guard(Device::cpu());
  const int64_t batch = GENERATE(128, 1501);
  check_small_job([batch](SmallJob& job) {
    job.train = {randn({4 * batch + 130, 2}), randn({4 * batch + 130, 1})};
    job.batches = job.train.batches(batch, {.shuffle = true});
  });
}
