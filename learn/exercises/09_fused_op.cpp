// Exercise 9: three ops as one instruction. Read stops 6 and 9 of docs/tour-speed.md.
//
// Many language models have this gate between two of their layers:
//
//   y = a s b,   where s = sigmoid(a) = 1 / (1 + e^-a), whose derivative is s (1 - s)
//
// Below it is three ops. The numbers are right, but each op and each backward function is an
// instruction, and so a pass over memory. Make it one op, with one instruction forward and one for
// each input backward.
// Write it as `div` is written in ops/binary.cpp, from these parts:
//
//   const Op op("gate", a, b);             begins an op
//   evaluate(formula, a.dtype(), a, b)     runs a lambda of `auto`s as one instruction
//   wrt(a, fused(formula), a, b)           records formula(dy, a, b), also one instruction
//   op.record(y, wrt(...), wrt(...))       ends the op, and returns y
//
// In a formula you can use arithmetic and x.sigmoid().
#include <wick/trace.hpp>

#include "check.hpp"
#include "pointwise.hpp"

using namespace wick;

// ---- Your code ----
Tensor gate(const Tensor& a, const Tensor& b) { return a * a.sigmoid() * b; }
// ---- End of your code ----

// How many instructions `work` dispatches.
int instructions_in(const std::function<void()>& work) {
  const Trace trace({.instructions = true});
  work();
  int count = 0;
  for (const TraceEvent& event : trace.events()) {
    if (event.type == TraceEvent::Type::instruction) ++count;
  }
  return count;
}

int main() {
  const Tensor a = tensor({0.0, 1.0, -2.0}).requires_grad_();
  const Tensor b = tensor({4.0, 2.0, 3.0}).requires_grad_();
  const Tensor dy = tensor({1.0, 10.0, 100.0});
  Tensor y;
  check::expect_at_most("instructions forward", instructions_in([&] { y = gate(a, b); }), 1);
  check::expect_at_most("instructions backward", instructions_in([&] { y.backward(dy); }), 2);
  check::expect("y", y, {0, 1.46212, -0.715218});
  check::expect("da", a.grad(), {2, 18.5534, -27.2353});
  check::expect("db", b.grad(), {0, 7.31059, -23.8406});
  return check::verdict();
}
