// Recurrent and transformer layers, the ways to reach into a model, and the optimizers and
// schedules that decide by what they see.
#include "testing.hpp"

namespace {

std::string names_in(const StateDict& state) {
  std::string names;
  for (const auto& [name, tensor] : state) names += name + ' ';
  return names;
}

Tensor rosenbrock(const Tensor& p) {
  return (1 - p[0]).square() + 100 * (p[1] - p[0].square()).square();
}

std::function<Tensor()> closure_of(const optim::Optimizer& optimizer, const Tensor& p) {
  return [&optimizer, p] {
    optimizer.zero_grad();
    Tensor loss = rosenbrock(p);
    loss.backward();
    return loss;
  };
}

}  // namespace

TEST_CASE("an LSTM is its equations, step by step") {
  manual_seed(0);
  nn::LSTM lstm(3, 2, {.batch_first = true});
  const StateDict w = lstm.named_parameters();
  const Tensor x = randn({4, 5, 3});
  Tensor h = zeros({4, 2});
  Tensor c = zeros({4, 2});
  for (const Tensor& now : x.unbind(1)) {
    const auto z = (nn::linear(now, w["weight_ih_l0"], w["bias_ih_l0"]) +
                    nn::linear(h, w["weight_hh_l0"], w["bias_hh_l0"]))
                       .chunk(4, 1);
    c = z[1].sigmoid() * c + z[0].sigmoid() * z[2].tanh();
    h = z[3].sigmoid() * c.tanh();
  }
  const auto [output, state] = lstm(x);
  CHECK_THAT(output.select(1, -1), AllClose(h));
  CHECK_THAT(state.c[0], AllClose(c));

  // Half of the sequence, and then the rest from that state, is the same. So is one without a
  // batch.
  const nn::LSTMState middle = lstm(x.narrow(1, 0, 2)).state.detach();
  CHECK_THAT(lstm(x.narrow(1, 2, 3), middle).state.h[0], AllClose(h));
  CHECK_THAT(lstm(x[1]).output, AllClose(output[1]));
  CHECK_THROWS_WITH(lstm(x, {h, c}), Mentions("[4, 2]", "[1, 4, 2]"));
}

TEST_CASE("a GRU cell and a plain RNN are their equations") {
  manual_seed(0);
  const Tensor x = randn({4, 3});
  const Tensor h = randn({4, 2});
  nn::GRUCell gru(3, 2);
  const StateDict w = gru.named_parameters();
  const auto a = nn::linear(x, w["weight_ih"], w["bias_ih"]).chunk(3, 1);
  const auto b = nn::linear(h, w["weight_hh"], w["bias_hh"]).chunk(3, 1);
  const Tensor u = (a[1] + b[1]).sigmoid();
  const Tensor expected = (1 - u) * (a[2] + (a[0] + b[0]).sigmoid() * b[2]).tanh() + u * h;
  CHECK_THAT(gru(x, h), AllClose(expected));
  CHECK_THAT(gru(x[0], h[0]), AllClose(expected[0]));

  nn::RNN rnn(3, 2, {.nonlinearity = nn::Nonlinearity::relu, .bias = false});
  const std::vector<Parameter> v = rnn.parameters();
  CHECK_THAT(rnn(x.unsqueeze(), h.unsqueeze()).state[0],
             AllClose((nn::linear(x, v[0]) + nn::linear(h, v[1])).relu()));
}

TEST_CASE("a frozen LSTM cell gives both of its states") {
  nn::LSTMCell cell(3, 2);
  const Tensor x = randn({1, 3});
  const Tensor h = randn({1, 2});
  Frozen frozen = freeze([&](const Tensor& a, const Tensor& b) { return cell(a, {b, b}); }, x, h);
  frozen.run();
  CHECK_THAT(frozen.get_output(1), AllClose(cell(x, {h, h}).c));
}

TEST_CASE("dropout between recurrent layers stops in evaluation") {
  nn::GRU gru(3, 8, {.num_layers = 2, .dropout = 0.5});
  const Tensor x = randn({2, 4, 3});
  CHECK(!equal(gru(x).output, gru(x).output));
  gru.eval();
  CHECK_THAT(gru(x).output, Equals(gru(x).output));
}

TEST_CASE("the new layers' weights have PyTorch's names and shapes") {
  const StateDict lstm =
      nn::LSTM(3, 5, {.num_layers = 2, .bias = false, .bidirectional = true}).state_dict();
  CHECK(names_in(lstm) ==
        "weight_ih_l0 weight_hh_l0 weight_ih_l0_reverse weight_hh_l0_reverse "
        "weight_ih_l1 weight_hh_l1 weight_ih_l1_reverse weight_hh_l1_reverse ");
  CHECK(lstm["weight_ih_l1"].shape() == Dims{20, 10});
  CHECK(names_in(nn::LSTMCell(1, 1).state_dict()) == "weight_ih weight_hh bias_ih bias_hh ");
  const nn::TransformerEncoder encoder(4, 2, 2, {.dim_feedforward = 3, .bias = false}, true);
  CHECK(names_in(encoder.state_dict().under("layers.1.")) ==
        "self_attn.in_proj_weight self_attn.out_proj.weight linear1.weight linear2.weight "
        "norm1.weight norm2.weight ");
  CHECK(encoder.state_dict().contains("norm.weight"));
  CHECK(nn::ConvTranspose2d(4, 6, {2, 3}, {.groups = 2}).weight.shape() == Dims{4, 3, 2, 3});
  CHECK(nn::ConvTranspose1d(4, 6, 3).bias.shape() == Dims{6});
  CHECK(nn::Conv1d(4, 6, 3).weight.shape() == Dims{6, 4, 3});
}

TEST_CASE("a causal encoder does not look ahead") {
  nn::TransformerEncoder encoder(4, 2, 2,
                                 {.dim_feedforward = 8, .norm_first = GENERATE(false, true)});
  encoder.eval();
  const Tensor x = randn({5, 2, 4});
  CHECK_THAT(encoder(x, {.is_causal = true}).narrow(0, 0, 3),
             AllClose(encoder(x.narrow(0, 0, 3), {.is_causal = true}), 1e-5));
}

TEST_CASE("layers along one dimension, a transposed convolution, and group norm") {
  const Tensor x = tensor({{1.0, 2.0, 4.0}});
  const Tensor kernel = tensor({{{1.0, 10.0}}});
  CHECK_THAT(nn::conv1d(x, kernel), Equals({{21, 42}}));
  CHECK_THAT(nn::conv_transpose1d(x, kernel, ones({1}), {.stride = 2, .output_padding = 1}),
             Equals({{2, 11, 3, 21, 5, 41, 1}}));
  CHECK_THAT(nn::MaxPool1d(2, {.stride = 1})(x) + nn::AvgPool1d(3)(3 * x), AllClose({{9, 11}}));

  nn::GroupNorm norm(2, 4, {.eps = 0});
  nn::init::constant_(norm.bias, 5);
  CHECK_THAT(norm(tensor({{1.0, 3.0, 50.0, 10.0}})), AllClose({{4, 6, 6, 4}}));
  CHECK_THAT(nn::GroupNorm(2, 2)(tensor({{1.0, 3.0}})), Equals({{0, 0}}));
}

TEST_CASE("Dropout2d drops whole channels") {
  manual_seed(0);
  const Tensor totals = nn::Dropout2d(0.5)(ones({8, 8, 2, 3})).sum({2, 3});
  CHECK(((totals == 0) | (totals == 12)).all().item<bool>());
  CHECK_THAT(totals.mean(), AllClose(6, 0.3));
}

TEST_CASE("unit vectors, gates and the divergence of two distributions") {
  CHECK_THAT(nn::normalize(tensor({{3.0, 4.0}, {0.0, 0.0}})), AllClose({{0.6, 0.8}, {0.0, 0.0}}));
  CHECK_THAT(nn::CosineSimilarity()(tensor({{1e30, 0.0}}), tensor({{1e30, 1e30}})),
             AllClose({std::sqrt(0.5)}));
  CHECK_THAT(nn::GLU()(tensor({4.0, 0.0})), Equals({2}));
  CHECK_THAT(nn::ELU(2)(tensor({-kInf, 3.0})) + nn::LogSigmoid()(tensor({-200.0, kInf})),
             Equals({-202, 3}));
  const nn::KLDivLoss divergence({.reduction = nn::Reduction::batchmean});
  CHECK_THAT(divergence(tensor({{0.5, 0.5}, {1.0, 0.0}}).log(), tensor({{1.0, 0.0}, {1.0, 0.0}})),
             AllClose(std::log(2) / 2));
}

TEST_CASE("orthogonal_ gives orthonormal rows, or columns") {
  const Tensor wide = nn::init::orthogonal_(empty({5, 2, 4}), 2).flatten(1);
  const Tensor tall = nn::init::orthogonal_(empty({9, 7}));
  CHECK_THAT(matmul(wide, wide.t()), AllClose(4 * eye(5), 1e-5));
  CHECK_THAT(matmul(tall.t(), tall), AllClose(eye(7), 1e-5));
}

TEST_CASE("modules and apply reach every part once") {
  struct Net : nn::Module {
    nn::ModuleList<>& steps = add("steps", nn::ModuleList<>());
    Tensor forward(const Tensor& x) override {
      Tensor y = x;
      for (nn::Module& step : steps) y = step(y);
      return y;
    }
  } net;
  const nn::Linear shared(1, 1);
  net.steps.append(shared);
  net.steps.append(nn::Sequential{nn::ReLU(), shared, nn::Linear(1, 1)});
  CHECK(net.modules().size() == 6);
  CHECK(names_in(net.named_parameters()) ==
        "steps.0.weight steps.0.bias steps.1.2.weight steps.1.2.bias ");

  for (const nn::Linear& layer : net.modules<nn::Linear>()) nn::init::constant_(layer.weight, 2);
  const nn::ModuleBase* last = nullptr;
  net.apply([&](nn::ModuleBase& module) {
    if (const auto* layer = dynamic_cast<nn::Linear*>(&module)) nn::init::zeros_(layer->bias);
    last = &module;
  });
  CHECK(last == &net);
  CHECK_THAT(net(ones({1})), Equals({8}));
  CHECK_THAT(grad(net(ones({1})), net.parameters())[0], Equals({{8}}));
}

TEST_CASE(
    "a cloned state stays as it was, and a load that is not strict says what it passed over") {
  const nn::Sequential net{nn::Linear(2, 2), nn::Linear(2, 1)};
  StateDict best = net.state_dict().clone();
  for (const Tensor& p : net.parameters()) nn::init::constant_(p, 7);
  best.erase("1.bias");
  best.set("head.weight", ones({1}));
  CHECK_THROWS_AS(net.load_state_dict(best), ShapeError);

  const auto [missing, unexpected] = net.load_state_dict(best, {.strict = false});
  CHECK(missing == std::vector<std::string>{"1.bias"});
  CHECK(unexpected == std::vector<std::string>{"head.weight"});
  CHECK_THAT(net.state_dict()["1.bias"], Equals({7}));
  CHECK(net.state_dict()["0.weight"].amax().item<float>() < 1);
  best.set("0.bias", ones({3}));
  CHECK_THROWS_WITH(net.load_state_dict(best, {.strict = false}), Mentions("0.bias", "[3]"));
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

TEST_CASE("LBFGS finds the bottom of Rosenbrock's valley") {
  const auto search = GENERATE(optim::LineSearch::none, optim::LineSearch::strong_wolfe);
  const Tensor p = tensor({-1.25, 1.0}, kFloat64).requires_grad_();
  optim::LBFGS lbfgs({p}, {.history_size = 5, .line_search_fn = search});
  CHECK_THAT(lbfgs.step(closure_of(lbfgs, p)), AllClose(2.25 * 2.25 + 100 * 0.5625 * 0.5625));
  for (int i = 0; i < 5; ++i) lbfgs.step(closure_of(lbfgs, p));
  CHECK_THAT(p, AllClose({1, 1}, 1e-3));
  CHECK_THROWS_WITH(static_cast<optim::Optimizer&>(lbfgs).step(), Mentions("closure"));
}

TEST_CASE("LBFGS resumes where it was, and a closure that throws loses nothing") {
  const Tensor p = tensor({-1.25, 1.0}, kFloat64).requires_grad_();
  optim::LBFGS first({p}, {.max_iter = 4});
  first.step(closure_of(first, p));
  const Tensor q = p.detach().clone().requires_grad_();
  optim::LBFGS second({q}, {.max_iter = 4});
  second.load_state_dict(first.state_dict());
  first.step(closure_of(first, p));
  second.step(closure_of(second, q));
  CHECK_THAT(q, Equals(p));

  int calls = 0;
  CHECK_THROWS(second.step([&] {
    if (++calls == 2) throw std::runtime_error("no data");
    return closure_of(second, q)();
  }));
  CHECK_THAT(q, Equals(p));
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
