// Exercise 1: a derivative by hand. Read docs/scalar.md first, up to "The same, by a program".
//
// This is a small model with two weights, w and v, and its squared error on one example. tanh is
// an S-shaped function from <cmath>:
//
//   p = w * x       h = tanh(p)       y = v * h       e = y - target       loss = e * e
//
// The forward pass is written. Write the backward pass: go through the same five steps from the
// last to the first, and find de, dy, dh and dp in turn, and from those dv and dw. As on that page,
// "dv" is the derivative of the loss with respect to v. The derivative of h = tanh(p) is 1 - h * h.
#include "check.hpp"

struct Result {
  double loss;
  double dv;
  double dw;
};

Result loss_and_gradient(double w, double v, double x, double target) {
  const double p = w * x;
  const double h = std::tanh(p);
  const double y = v * h;
  const double e = y - target;
  const double loss = e * e;

  // ---- Your code ----
  const double dv = 0;
  const double dw = 0;
  // ---- End of your code ----

  return {loss, dv, dw};
}

int main() {
  // With w = 0, h is 0 and its derivative is 1, so you can check this case on paper.
  const Result easy = loss_and_gradient(/*w=*/0, /*v=*/3, /*x=*/2, /*target=*/1);
  check::expect("loss, dv and dw at w = 0", {easy.loss, easy.dv, easy.dw}, {1, 0, -12});

  const Result other = loss_and_gradient(/*w=*/0.5, /*v=*/3, /*x=*/2, /*target=*/1);
  check::expect("dv at w = 0.5", {other.dv}, {1.95697});
  check::expect("dw at w = 0.5", {other.dw}, {6.47490});

  // A derivative says how the loss answers a nudge. So nudge w, and compare.
  const double nudged = loss_and_gradient(0.5 + 1e-7, 3, 2, 1).loss;
  check::expect("dw against a nudge of w", {other.dw}, {(nudged - other.loss) / 1e-7});
  return check::verdict();
}
