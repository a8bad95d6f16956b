// The classes and functions of docs/autograd.md, modules.md and debugging.md, run as they stand
// there.
#include <numbers>

#include "testing.hpp"
// clang-format off
#include "autograd_code.inc"
#include "modules_code.inc"
#include "debugging_code.inc"
// clang-format on

namespace {

Tensor variable(const NestedList& values) {
  return tensor(values, {.dtype = DType::float64, .requires_grad = true});
}

}  // namespace

TEST_CASE("the second derivative of x^3 is 6x") {
  CHECK_THAT(curvature_of_cube(variable({1.0, 2.0})), AllClose({6, 12}));
}

TEST_CASE("round_through rounds, and passes the gradient on") {
  const Tensor x = tensor({0.4f, 1.6f}).requires_grad_();
  const Tensor y = round_through(x);
  y.backward(tensor({2.0f, 3.0f}));
  CHECK_THAT(y, Equals({0, 2}));
  CHECK_THAT(x.grad(), Equals({2, 3}));
}

TEST_CASE("cartesian's one backward function serves either result, or both") {
  const std::vector<Tensor> polar = {variable({2.0}), variable({std::numbers::pi / 6})};
  CHECK_THAT(cartesian(polar[0], polar[1])[1], AllClose({1}));
  const auto both = [](const std::vector<Tensor>& x) { return cat(cartesian(x[0], x[1])); };
  const auto second = [](const std::vector<Tensor>& x) { return cartesian(x[0], x[1])[1]; };
  CHECK(gradcheck(both, polar));
  CHECK(gradcheck(second, polar));
  CHECK(gradgradcheck(both, polar));
}

TEST_CASE("solve over Eigen has first and second derivatives") {
  const Tensor a = variable({{0.0, 2.0}, {3.0, 1.0}});  // the first pivot cannot be a[0][0]
  const Tensor b = variable({{4.0, 2.0, 0.0}, {5.0, 1.0, 3.0}});
  CHECK_THAT(solve(a, b), AllClose({{1, 0, 1}, {2, 1, 0}}));
  const auto function = [](const std::vector<Tensor>& x) { return solve(x[0], x[1]); };
  CHECK(gradcheck(function, {a, b}));
  CHECK(gradgradcheck(function, {a, b}));
  CHECK_THROWS_AS(solve(b, a), ShapeError);
}

TEST_CASE("cumprod's gradient survives a running product that underflows") {
  const Tensor x = tensor({1e-30f, 1e-30f, 2.0f}).requires_grad_();
  x.cumprod(0)[2].backward();
  CHECK_THAT(x.grad() * 1e30, AllClose({2, 2, 0}));
}

TEST_CASE("a Tower's floors are named, found and called") {
  Tower tower(2);
  initialise(tower);
  const Tensor weight = tower.named_parameters()["floors.1.weight"];
  CHECK(allclose(matmul(weight, weight.t()), eye(8), 0, 1e-5));
  CHECK_THAT(tower(ones({1, 8}), 0), Equals(ones({1, 8})));
}

TEST_CASE("an LSTM learns a series a piece at a time") {
  manual_seed(0);
  nn::LSTM lstm(1, 1);
  optim::Adam adam(lstm.parameters(), {.lr = 0.1});
  const Tensor series = full({40, 1, 1}, 0.5);
  const auto error = [&] { return nn::mse_loss(lstm(series).output, series).item<float>(); };
  const float before = error();
  train_in_pieces(lstm, adam, series);
  CHECK(error() < before);
}

TEST_CASE("a target network moves its share of the way") {
  const nn::Linear target(1, 1);
  const nn::Linear online(1, 1);
  nn::init::zeros_(target.weight);
  nn::init::constant_(online.weight, 8);
  move_towards(target, online, 0.25);
  CHECK_THAT(target.weight, Equals({{2}}));
  CHECK_THAT(online.weight, Equals({{8}}));
}

TEST_CASE("a model takes all but the head of another") {
  const Net model;
  const Net pretrained;
  const Tensor head = model.out.weight.detach().clone();
  const auto keys = load_all_but_the_head(model, pretrained.state_dict());
  CHECK(keys.missing_keys == std::vector<std::string>{"out.weight", "out.bias"});
  CHECK_THAT(model.hidden.weight, Equals(pretrained.hidden.weight));
  CHECK_THAT(model.out.weight, Equals(head));
}

TEST_CASE("one step of LBFGS fits a line") {
  manual_seed(0);
  nn::Linear line(1, 1);
  const Tensor x = column_vector({-1.0f, 0.0f, 2.0f});
  fit_whole(line, x, 3 * x + 1);
  CHECK(allclose(line(x), 3 * x + 1, 0, 1e-3));
}

TEST_CASE("the two mistakes on the debugging page are found") {
  CHECK_THROWS_AS(find_nan(), ValueError);
  CHECK_THROWS_AS(check_a_wrong_backward(), AutogradError);
}
