// Exercise 6: an op with its own derivative. Read "An op of your own" in docs/extending.md.
//
// softplus(x) = ln(1 + e^x) is a ReLU with a rounded corner. The obvious way to write it, below,
// overflows: e^1000 is infinite, though softplus(1000) is just 1000. This form is safe:
//
//   softplus(x) = max(x, 0) + ln(1 + e^-|x|)
//
// But leave its derivative to the tape, and x = 0 gets a gradient of 0 and not 1/2, because max and
// |x| each have a corner there. So wrap the safe form in `custom_function`, with the true
// derivative for its backward function: e^x / (1 + e^x), which is x.sigmoid().
//
// Tensors have relu(), abs(), exp(), and log1p() for ln(1 + x).
#include <wick/autograd.hpp>
#include <wick/creation.hpp>
#include <wick/custom_function.hpp>
#include <wick/ops.hpp>

#include "check.hpp"

using namespace wick;

// ---- Your code ----
Tensor softplus(const Tensor& x) { return x.exp().log1p(); }
// ---- End of your code ----

int main() {
  const Tensor x = tensor({-1000.0, 0.0, 1.0, 1000.0}).requires_grad_();
  check::expect("y", softplus(x), {0, 0.693147, 1.31326, 1000});

  // `create_graph` puts the backward pass on the tape too, so that it has a derivative in its turn.
  const Tensor dx = grad(2 * softplus(x).sum(), {x}, {.create_graph = true})[0];
  check::expect("dx for dy = 2", dx, {0, 1, 1.46212, 2});
  check::expect("the derivative of that", grad(dx.sum(), {x})[0], {0, 0.5, 0.393224, 0});
  return check::verdict();
}
