// Recurrent layers give what their equations do, a step at a time.
#include <sstream>

#include "testing.hpp"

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
  REQUIRE(frozen.run());
  CHECK_THAT(frozen.get_output(1), AllClose(cell(x, {h, h}).c));
}

TEST_CASE("dropout between recurrent layers stops in evaluation") {
  nn::GRU gru(3, 8, {.num_layers = 2, .dropout = 0.5});
  const Tensor x = randn({2, 4, 3});
  CHECK(!equal(gru(x).output, gru(x).output));
  gru.eval();
  CHECK_THAT(gru(x).output, Equals(gru(x).output));
}

TEST_CASE("only a plain RNN has a choice of nonlinearity") {
  const nn::RNNOptions relu{.nonlinearity = nn::Nonlinearity::relu};
  CHECK_THROWS_WITH(nn::LSTM(1, 1, relu), Mentions("nonlinearity"));
  CHECK_THROWS_WITH(nn::GRU(1, 1, relu), Mentions("nonlinearity"));
  CHECK_THROWS_WITH(nn::gru(ones({1, 1}), {}, {}, relu), Mentions("nonlinearity"));
}

TEST_CASE("with its length, a padded sequence ends where it really does") {
  nn::GRU gru(1, 1, {.bidirectional = true});
  for (const Tensor& weight : gru.parameters()) weight.detach().fill_(0.5);
  const Tensor x = tensor({1.0, 2.0, 0.0, 0.0, 0.0}).view({5, 1, 1});
  const auto [output, state] = gru(x, Tensor(), tensor({2}));
  CHECK_THAT(state.flatten(), AllClose({0.2510, 0.2507}, 1e-4));
  CHECK_THAT(output.narrow(0, 2, 3), Equals(zeros({3, 1, 2})));

  for (const int bad : {-1, 6}) {
    CHECK_THROWS_WITH(gru(x, Tensor(), tensor({bad})).state.sum().item<float>(),
                      Mentions("from 0 to 5"));
  }
  CHECK_THROWS_AS(gru(x, Tensor(), tensor({2, 2})), ShapeError);
  CHECK_THROWS_AS(gru(x, Tensor(), tensor({2.0})), DTypeError);
}

TEST_CASE("each padded sequence gives the results and gradients that it gives alone") {
  nn::LSTM lstm(2, 3, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  const std::vector<int64_t> lengths{4, 1, 3};
  const Tensor x = randn({3, 4, 2});
  for (int64_t i = 0; i < 3; ++i) x[i].slice(0, {lengths[i]}).fill_(kNan);
  const auto [output, state] = lstm(x, {}, from_vector(lengths));

  Tensor loss = zeros({});
  for (int64_t i = 0; i < 3; ++i) {
    const auto [alone, last] = lstm(x[i].narrow(0, 0, lengths[i]));
    CHECK_THAT(output[i].narrow(0, 0, lengths[i]), AllClose(alone));
    CHECK_THAT(state.h.select(1, i), AllClose(last.h));
    CHECK_THAT(state.c.select(1, i), AllClose(last.c));
    loss = loss + alone.sum() + last.c.sum();
  }
  const std::vector<Tensor> found = grad(output.sum() + state.c.sum(), lstm.parameters());
  const std::vector<Tensor> wanted = grad(loss, lstm.parameters());
  for (size_t i = 0; i < wanted.size(); ++i) CHECK_THAT(found[i], AllClose(wanted[i], 1e-5));
}

TEST_CASE("a recurrent weight's gradient is one matmul, and has a derivative of its own") {
  manual_seed(0);
  const int64_t parts = GENERATE(1, 3, 4);  // of a plain RNN, a GRU and an LSTM
  const TensorFunction layer = [parts](const std::vector<Tensor>& in) {
    const std::vector<Tensor> weights(in.begin() + 1, in.end());
    if (parts == 4) return nn::lstm(in[0], {}, weights).output;
    return (parts == 3 ? nn::gru(in[0], {}, weights) : nn::rnn(in[0], {}, weights)).output;
  };
  std::vector<Tensor> inputs;
  for (const Dims& shape :
       {Dims{5, 2, 1}, Dims{2 * parts, 1}, Dims{2 * parts, 2}, Dims{2 * parts}, Dims{2 * parts}}) {
    inputs.push_back(randn(shape, {.dtype = DType::float64, .requires_grad = true}));
  }
  const Tensor loss = layer(inputs).sum();
  {
    const Trace trace({.instructions = true});
    grad(loss, {inputs[2]});
    CHECK_THAT((std::ostringstream() << trace).str(), Mentions("float64[10, 2]"));  // all the h
  }
  CHECK(gradcheck(layer, inputs));
  CHECK(gradgradcheck(layer, inputs));
}

TEST_CASE("a state that is half given can be detached") {
  const Tensor tracked = ones({1, 2}).requires_grad_() * 2;
  const nn::LSTMState only_h = nn::LSTMState{.h = tracked}.detach();
  const nn::LSTMState only_c = nn::LSTMState{.c = tracked}.detach();
  CHECK((!only_h.h.requires_grad() && !only_h.c.defined()));
  CHECK((!only_c.c.requires_grad() && !only_c.h.defined()));
}
