// The classes and functions that docs/tour.md invites its reader to write, run as they stand there.
#include <cmath>

#include "testing.hpp"
#include "tour_code.inc"

TEST_CASE("round_through rounds, and passes the gradient on") {
  const Tensor x = tensor({0.4f, 1.6f}).requires_grad_();
  const Tensor y = round_through(x);
  y.backward(tensor({2.0f, 3.0f}));
  CHECK_THAT(y, Equals({0, 2}));
  CHECK_THAT(x.grad(), Equals({2, 3}));
}

TEST_CASE("Residual starts as the identity, and its gate lets the branch in") {
  Residual block(1, 2);
  const Tensor x = tensor({{3.0f}, {-2.0f}});
  CHECK_THAT(block(x), Equals(x));

  // The branch is relu(x) + relu(-x) = |x|.
  block.load_state_dict({{"gate", tensor({0.5f})},
                         {"up.weight", tensor({{1.0f}, {-1.0f}})},
                         {"up.bias", zeros({2})},
                         {"down.weight", ones({1, 2})},
                         {"down.bias", zeros({1})}});
  const Tensor y = block(x);
  y.sum().backward();
  CHECK_THAT(y, Equals({{4.5f}, {-1.0f}}));
  CHECK_THAT(block.gate.grad(), Equals({5}));
}

TEST_CASE("Adagrad divides each step by the root of the squared gradients so far") {
  const Tensor p = zeros({1}).requires_grad_();
  const Tensor q = zeros({1}).requires_grad_();
  Adagrad adagrad({{p, "p"}, {q, "q"}}, 0.5);
  for (const float slope : {3.0f, 4.0f}) {
    adagrad.zero_grad();
    (slope * p - q).backward();
    adagrad.step();
  }
  CHECK_THAT(p, AllClose({-0.5 * (3.0 / 3 + 4.0 / 5)}));
  CHECK_THAT(q, AllClose({0.5 * (1 + 1 / std::sqrt(2.0))}));
  CHECK_THAT(adagrad.state_dict()["p.sum"], Equals({25}));
}

TEST_CASE("the two learn together under compile") {
  manual_seed(0);
  const Tensor x = randn({5, 4});
  CHECK(fit(x, tensor({0, 1, 2, 1, 0})).item<float>() < 0.01);
}
