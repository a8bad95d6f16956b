// Exercise 2: two more ops for the scalar autograd. Read docs/scalar.md first.
//
// learn/scalar.cpp has +, -, * and tanh, and all of that file is included here. Add exp and
// division. Both compute the right number already, but they record no edges, so to the tape their
// results are constants. Give each op a `wrt` for each input, as `tanh` and `operator*` have.
//
// The derivative of e^x is e^x. For a / b, it is 1 / b with respect to a, and -a / b^2 with respect
// to b. A backward function runs long after its op has returned, so it must capture by value.
#include "check.hpp"
#include "scalar.hpp"

// ---- Your code ----
Value exp(const Value& x) { return record("exp", std::exp(x.number), {}); }

Value operator/(const Value& a, const Value& b) { return record("div", a.number / b.number, {}); }
// ---- End of your code ----

int main() {
  const Value x = leaf("x", 1);
  backward(exp(x));
  check::expect("dx for exp(x) at 1", {x.grad()}, {2.71828});

  const Value a = leaf("a", 6);
  const Value b = leaf("b", 2);
  backward(a / b);
  check::expect("da and db for a / b at 6 and 2", {a.grad(), b.grad()}, {0.5, -1.5});

  // So far dy was 1. Here the division gets a dy of 10, and `e` is used twice. With z = ln 3, e is
  // 3, and the derivative of e / (1 + e) with respect to z is e / (1 + e)^2 = 3 / 16.
  const Value z = leaf("z", std::log(3));
  const Value e = exp(z);
  backward(10 * (e / (1 + e)));
  check::expect("dz for 10 e^z / (1 + e^z)", {z.grad()}, {1.875});
  return check::verdict();
}
