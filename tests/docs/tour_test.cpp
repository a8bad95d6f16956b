// The classes and functions that docs/extending.md invites its reader to write, run as they stand
// there.
#include <cmath>

#include "testing.hpp"
#include "tour_code.inc"

TEST_CASE("length's gradient is the direction of x, and 0 at the origin") {
  const Tensor x = tensor({3.0f, 4.0f}).requires_grad_();
  const Tensor origin = zeros({2}).requires_grad_();
  const Tensor y = 10 * length(x) + length(origin);
  y.backward();
  CHECK(y.item<float>() == 50);
  CHECK_THAT(x.grad(), AllClose({6, 8}));
  CHECK_THAT(origin.grad(), Equals({0, 0}));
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

TEST_CASE("Adamax steps by the mean of the gradients over their peak") {
  const Tensor p = zeros({1}).requires_grad_();
  const Tensor q = zeros({1}).requires_grad_();
  Adamax adamax({{p, "p"}, {q, "q"}}, 0.5);
  for (const float derivative : {3.0f, 4.0f}) {
    adamax.zero_grad();
    (derivative * p - q).backward();
    adamax.step();
  }
  // p's mean is 0.3 and then 0.67, and is corrected by 1 - 0.9 and then 1 - 0.81.
  CHECK_THAT(p, AllClose({-0.5 * (0.3 / 0.1 / 3 + 0.67 / 0.19 / 4)}));
  CHECK_THAT(q, AllClose({1}));
  CHECK_THAT(adamax.state_dict()["p.peak"], Equals({4}));
}

TEST_CASE("the two learn together under compile") {
  manual_seed(0);
  const Tensor x = randn({5, 4});
  CHECK(fit(x, tensor({0, 1, 2, 1, 0})).item<float>() < 0.01);
}
