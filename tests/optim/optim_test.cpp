#include <iostream>

#include "testing.hpp"

namespace {

void step_with(optim::Optimizer& optimizer, double gradient) {
  for (const Tensor& p : optimizer.parameters()) p.set_grad(full_like(p, gradient));
  optimizer.step();
}

// Takes a step as it dies, and ends the process with a failure if the weight does not move.
struct LastStep {
  nn::Linear layer{1, 1};
  optim::SGD sgd{layer.parameters(), {.lr = 1}};

  ~LastStep() {  // NOLINT(bugprone-exception-escape): that too fails the test
    nn::init::zeros_(layer.weight);
    layer(ones({1, 1}, {.device = layer.weight.device()})).sum().backward();
    sgd.step();
    if (layer.weight.item<float>() == -1) return;
    std::cerr << "a step in a destructor did not move the weight\n";
    std::_Exit(1);
  }
};

// Names that Optimizer must not hide from a subclass.
using Entry = double;
using Group = std::vector<Entry>;

}  // namespace

TEST_CASE("each optimizer takes the steps worked out by hand") {
  const Tensor p = zeros({}, kFloat64).requires_grad_();
  SECTION("SGD with momentum: velocities 1 and 1.5") {
    optim::SGD sgd({p}, {.lr = 0.1, .momentum = 0.5});
    for (int i = 0; i < 2; ++i) step_with(sgd, 1);
    CHECK_THAT(p, AllClose(-0.25));
  }
  SECTION("Adam moves by lr for any steady gradient") {
    optim::Adam adam({p}, {.lr = 0.1});
    for (int i = 0; i < 5; ++i) step_with(adam, 1234);
    CHECK_THAT(p, AllClose(-0.5));
  }
  SECTION("AdamW shrinks, then steps") {
    optim::AdamW adam({p}, {.lr = 0.1, .weight_decay = 1});
    for (int i = 0; i < 2; ++i) step_with(adam, 1);
    CHECK_THAT(p, AllClose(-0.19));
  }
  SECTION("RMSprop's first step is lr / sqrt(1 - alpha)") {
    optim::RMSprop rmsprop({p}, {.lr = 0.1, .alpha = 0.75});
    step_with(rmsprop, 3);
    CHECK_THAT(p, AllClose(-0.2));
  }
}

TEST_CASE("a step follows each parameter's strides") {
  const Tensor base = zeros({4});
  const Tensor strided = base.slice(0, {.step = 2}).requires_grad_();
  const Tensor transposed = zeros({2, 2}).transpose().requires_grad_();
  const Tensor nothing = zeros({0}).requires_grad_();
  const Tensor half = zeros({1}, {DType::float16}).requires_grad_();
  optim::SGD sgd({strided, nothing, transposed, half}, {.lr = 1, .momentum = 0.5});
  ((strided * tensor({1, 2})).sum() + (transposed * tensor({{1, 2}, {3, 4}})).sum() +
   nothing.sum() + half.sum())
      .backward();
  sgd.step();
  CHECK_THAT(base, Equals({-1, 0, -2, 0}));
  CHECK_THAT(transposed, Equals({{-1, -2}, {-3, -4}}));
  CHECK_THAT(half, Equals({-1}));
}

TEST_CASE("parameters that share memory are both stepped") {
  const Tensor base = zeros({100000});
  optim::SGD sgd(
      {base.narrow(0, 0, 99999).requires_grad_(), base.narrow(0, 1, 99999).requires_grad_()},
      {.lr = 1});
  step_with(sgd, 1);
  CHECK_THAT(base.sum(), Equals(-2 * 99999));
}

TEST_CASE("frozen parameters and those without a gradient stand still, and keep their own count") {
  const Tensor a = zeros({1}).requires_grad_();
  const Tensor b = zeros({1}).requires_grad_();
  optim::Adam adam({a, b}, {.lr = 0.1, .weight_decay = 0});
  a.set_grad(ones({1}));
  adam.step();
  step_with(adam, 1);
  a.requires_grad_(false);
  adam.step();
  CHECK_THAT(cat({a, b}), AllClose({-0.2, -0.2}));
}

TEST_CASE("state follows a module that moves") {
  const nn::Linear layer(2, 2);
  const Tensor start = layer.weight.detach().clone();
  optim::Adam adam(layer.parameters(), {.lr = 0.1});
  step_with(adam, 1);
  layer.to(DType::float64);
  adam.step();
  layer.to(Device::cpu());
  step_with(adam, 1);
  CHECK(layer.weight.dtype() == DType::float64);
  CHECK_THAT(layer.weight, AllClose(start - 0.3));
}

TEST_CASE("groups have their own options, and state is matched by name") {
  const auto make = [](const nn::Linear& layer, bool bias_first) {
    const std::vector<Parameter> p = layer.parameters();
    optim::Adam adam({p[bias_first ? 1 : 0]}, {.lr = 0.1});
    adam.add_param_group({p[bias_first ? 0 : 1]}, {.lr = 0.01});
    return adam;
  };
  const nn::Linear first(1, 1);
  optim::Adam original = make(first, false);
  first.weight.set_grad(ones({1, 1}));
  original.step();
  step_with(original, -2);

  const nn::Linear second(1, 1);
  optim::Adam resumed = make(second, true);
  second.load_state_dict(first.state_dict());
  resumed.load_state_dict(original.state_dict());
  CHECK(resumed.lr(0) == 0.01);
  step_with(original, 3);
  step_with(resumed, 3);
  CHECK_THAT(second.weight, Equals(first.weight));
  CHECK_THAT(second.bias, Equals(first.bias));

  CHECK_THROWS_WITH(optim::SGD(second.parameters()).load_state_dict(original.state_dict()),
                    Mentions("weight.exp_avg"));
  CHECK_THROWS_WITH(resumed.add_param_group(second.parameters(), {}), Mentions("two groups"));
  CHECK_THROWS_WITH(optim::SGD({second.weight * 2}), Mentions("leaf"));
  CHECK_THROWS_WITH(optim::SGD(nn::ReLU().parameters()), Mentions("no parameters"));
}

TEST_CASE("schedules compose, and resume") {
  optim::SGD sgd({zeros({1})}, {.lr = 1});
  optim::LinearLR warm_up(sgd, {.start_factor = 0.5, .total_iters = 2});
  optim::StepLR decay(sgd, {.step_size = 2, .gamma = 0.1});
  std::vector<double> rates;
  for (int i = 0; i < 4; ++i, warm_up.step(), decay.step()) rates.push_back(sgd.lr());
  CHECK_THAT(from_vector(rates), AllClose({0.5, 0.75, 0.1, 0.1}));

  const optim::LambdaLR halved(sgd, [](int64_t) { return 0.5; });
  CHECK(sgd.lr() == 0.5);

  sgd.set_lr(1);
  optim::CosineAnnealingLR cosine(sgd, {.T_max = 2});
  for (int i = 0; i < 2; ++i) cosine.step();
  optim::CosineAnnealingLR resumed(sgd, {.T_max = 2});
  resumed.load_state_dict(cosine.state_dict());
  resumed.step();
  CHECK(std::fabs(sgd.lr() - 0.5) < 1e-12);
}

TEST_CASE("schedules resume in whatever order they and the optimizer are loaded") {
  const int stop = GENERATE(0, 5, 12);
  const std::string order = GENERATE("omws", "mows", "mwso", "mwos");
  CAPTURE(stop, order);
  struct Run {
    optim::SGD sgd{{zeros({1})}, {.lr = 1}};
    std::optional<optim::LinearLR> warm_up;
    std::optional<optim::LinearLR> second;
    void make_schedules() {
      warm_up.emplace(sgd, optim::LinearLROptions{.start_factor = 0.1, .total_iters = 10});
      second.emplace(sgd, optim::LinearLROptions{.start_factor = 0.5, .total_iters = 2});
    }
    void step() {
      warm_up->step();
      second->step();
    }
  };
  Run unbroken;
  unbroken.make_schedules();
  for (int i = 0; i < stop; ++i) unbroken.step();

  Run resumed;
  for (const char action : order) {
    if (action == 'm') resumed.make_schedules();
    if (action == 'o') resumed.sgd.load_state_dict(unbroken.sgd.state_dict());
    if (action == 'w') resumed.warm_up->load_state_dict(unbroken.warm_up->state_dict());
    if (action == 's') resumed.second->load_state_dict(unbroken.second->state_dict());
  }
  if (stop == 5) CHECK(std::fabs(resumed.sgd.lr() - 0.55) < 1e-12);
  for (int i = 0; i < 12; ++i, unbroken.step(), resumed.step()) {
    CHECK(resumed.sgd.lr() == unbroken.sgd.lr());
  }
  CHECK(std::fabs(resumed.sgd.lr() - 1) < 1e-12);
  CHECK(resumed.sgd.initial_lr(0) == 1);
}

TEST_CASE("loading a schedule's state alone leaves the rate as it is") {
  optim::SGD sgd({zeros({1})}, {.lr = 3});
  const bool was_loaded_earlier = GENERATE(false, true);
  if (was_loaded_earlier) sgd.load_state_dict(sgd.state_dict());
  sgd.set_lr(1);
  optim::LinearLR warm_up(sgd, {.start_factor = 0.25, .total_iters = 3});
  for (const double rate : {0.25, 0.5, 0.75, 1.0}) {
    warm_up.load_state_dict(warm_up.state_dict());
    CHECK(std::fabs(sgd.lr() - rate) < 1e-12);
    warm_up.step();
  }
}

TEST_CASE("a step may be taken after main has returned") {
  const DeviceGuard guard(Device::cpu());  // a GPU or a connection may be gone by then
  static LastStep last;
  last.layer(ones({1, 1})).sum().backward();
  last.sgd.step();
  CHECK_THAT(last.layer.weight.grad(), Equals({{1}}));
  last.sgd.zero_grad();
}

TEST_CASE("an optimizer of one's own may use types of any ordinary name") {
  struct Halving : optim::Optimizer {
    explicit Halving(const Tensor& p) { add_group({p}, 1, {}); }
    void update(size_t /*group*/, int64_t /*step*/, std::span<const Tensor> tensors) override {
      for (const Entry factor : Group{0.5}) tensors[0] *= factor;
    }
  };
  const Tensor p = ones({1}).requires_grad_();
  Halving halving(p);
  step_with(halving, 0);
  CHECK_THAT(p, Equals({0.5}));
}

TEST_CASE("clipping copes with gradients whose squares overflow") {
  const Tensor p = zeros({2});
  p.set_grad(tensor({3e30, 4e30}));
  CHECK_THAT(optim::clip_grad_norm_({p, p}, 1), AllClose(5e30));
  CHECK_THAT(p.grad(), AllClose({0.6, 0.8}));
  optim::clip_grad_value_({p}, 0.7);
  CHECK_THAT(p.grad(), AllClose({0.6, 0.7}));
}

TEST_CASE("memory is flat over 10,000 steps, and a warm step allocates nothing") {
  manual_seed(0);
  nn::Sequential net{nn::Linear(2, 8), nn::Tanh(), nn::Linear(8, 2)};
  optim::Adam adam(net.parameters(), {.lr = 0.01});
  const Tensor x = tensor({{0.0, 0.0}, {0.0, 1.0}, {1.0, 0.0}, {1.0, 1.0}});
  const Tensor y = tensor({0, 1, 1, 0});
  std::function<void()> step = [&] {
    adam.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    adam.step();
  };
  if (GENERATE(false, true)) step = compile(step);

  for (int i = 0; i < 3; ++i) step();
  const MemoryStats warm = memory_stats();
  for (int i = 0; i < 10000; ++i) step();
  const MemoryStats after = memory_stats();
  CHECK(after.system_allocations == warm.system_allocations);
  CHECK(after.live_bytes == warm.live_bytes);
  CHECK(after.cached_bytes == warm.cached_bytes);
  CHECK_THAT(net(x).argmax(1), Equals(y));
}

TEST_CASE("Adagrad and Adadelta take their first steps, from a vector of plain tensors") {
  const std::vector<Tensor> p = {zeros({1}).requires_grad_()};
  optim::Adagrad adagrad(p, {.lr = 1, .initial_accumulator_value = 16});
  p[0].set_grad(tensor({3.0}));
  adagrad.step();
  CHECK_THAT(p[0], AllClose({-3.0 / 5}));
  optim::Adadelta adadelta(p, {.rho = 0, .eps = 16});
  adadelta.step();
  CHECK_THAT(p[0], AllClose({-3.0 / 5 - 3 * 4.0 / 5}));
}

TEST_CASE("ReduceLROnPlateau waits, reduces, cools down and resumes") {
  optim::SGD sgd({zeros({1})}, {.lr = 8});
  const optim::ReduceLROnPlateauOptions options{
      .factor = 0.5, .patience = 1, .cooldown = 1, .min_lr = 3};
  StateDict state = optim::ReduceLROnPlateau(sgd, options).state_dict();
  std::vector<double> rates;
  for (const double loss : {-1.0, -2.0, -2.0, -2.0001, 0.0, kNan, 0.0}) {
    optim::ReduceLROnPlateau plateau(sgd, options);
    plateau.load_state_dict(state);
    plateau.step(loss);
    state = plateau.state_dict();
    rates.push_back(sgd.lr());
  }
  CHECK(rates == std::vector<double>{8, 8, 8, 4, 4, 4, 3});
}

TEST_CASE("OneCycleLR rises, falls and then refuses to go on") {
  optim::SGD sgd({zeros({1})});
  optim::OneCycleLR cycle(sgd, {.max_lr = 8,
                                .total_steps = 4,
                                .pct_start = 0.5,
                                .anneal_strategy = optim::AnnealStrategy::linear,
                                .div_factor = 2,
                                .final_div_factor = 2});
  for (const double rate : {4, 8, 5, 2}) {
    CHECK(sgd.lr() == rate);
    cycle.step();
  }
  CHECK_THROWS_WITH(cycle.step(), Mentions("4 steps"));
}

TEST_CASE("a step refuses to train a weight that its module no longer has") {
  nn::Linear layer(1, 1, {.bias = false});
  optim::SGD sgd(layer.parameters(), {.lr = 0.1});
  const auto train = [&](optim::Optimizer& optimizer) {
    for (int i = 0; i < 40; ++i) {
      optimizer.zero_grad();
      nn::mse_loss(layer(ones({1, 1}).requires_grad_()), full({1, 1}, 3.0)).backward();
      optimizer.step();
    }
  };
  layer.weight = zeros({1, 1}).requires_grad_(GENERATE(false, true));
  CHECK_THROWS_WITH(train(sgd), Mentions("'weight' has been replaced", "copy_"));

  layer.weight.requires_grad_();
  optim::SGD renewed(layer.parameters(), {.lr = 0.2});
  train(renewed);
  CHECK_THAT(layer.weight, AllClose({{3}}));
  CHECK_NOTHROW(sgd.step());  // the new weight has an optimizer now

  layer.weight = zeros({1, 1}).requires_grad_();
  CHECK_THROWS_AS(train(renewed), ValueError);
  layer.weight.requires_grad_(false);  // frozen on purpose
  CHECK_NOTHROW(renewed.step());
}

TEST_CASE("a step notices a weight that was untied, and a layer that was replaced") {
  nn::Sequential net{nn::Linear(2, 2), nn::Linear(2, 2)};
  Tensor& second = net.at<nn::Linear>(1).weight;
  second = net.at<nn::Linear>(0).weight;
  optim::Adam adam(net.parameters());
  optim::LBFGS lbfgs(net.parameters());
  const Tensor tied = std::exchange(second, ones({2, 2}).requires_grad_());
  CHECK_THROWS_WITH(adam.step(), Mentions("0.weight", "replaced"));
  CHECK_THROWS_WITH(lbfgs.step([] { return zeros({}); }), Mentions("replaced"));
  second = tied;
  CHECK_NOTHROW(adam.step());

  net.replace(1, nn::Linear(2, 5));
  CHECK_THROWS_WITH(adam.step(), Mentions("replaced"));
}
