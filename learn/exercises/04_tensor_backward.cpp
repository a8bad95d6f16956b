// Exercise 4: backward functions for tensors. Read docs/course-tensors.md, and stops 1 and 2 of
// docs/tour.md.
//
// This op takes three vectors, and gives a matrix with a row for each element of a:
//
//   y[i][j] = a[i] * b[j] + c[j]            a is [m], b and c are [n], and y is [m, n]
//
// Write a backward function for each input. Each is given dy, which is [m, n], and must
// return a gradient with the shape of its input. For each, ask: which elements of y did a[i] (or
// b[j], or c[j]) go into, and what was it multiplied by there?
//
// Each function is one line, made of these:
//
//   p * q              multiplies element by element, and broadcasts
//   p.unsqueeze(1)     sees a vector [m] as a column [m, 1]
//   p.sum(0)           adds up the rows of an [m, n] matrix, which gives [n]
//   p.sum(1)           adds up the elements of each row, which gives [m]
#include <wick/creation.hpp>
#include <wick/ops.hpp>

#include "check.hpp"

using namespace wick;

Tensor forward(const Tensor& a, const Tensor& b, const Tensor& c) { return a.unsqueeze(1) * b + c; }

// ---- Your code ----
Tensor gradient_of_a(const Tensor& dy, const Tensor& b) { return Tensor(); }

Tensor gradient_of_b(const Tensor& dy, const Tensor& a) { return Tensor(); }

Tensor gradient_of_c(const Tensor& dy) { return Tensor(); }
// ---- End of your code ----

int main() {
  const Tensor a = tensor({1.0, 2.0}).requires_grad_();
  const Tensor b = tensor({10.0, 20.0, 30.0}).requires_grad_();
  const Tensor c = tensor({7.0, 8.0, 9.0}).requires_grad_();
  const Tensor dy = tensor({{1.0, 0.0, 2.0}, {0.0, 3.0, 1.0}});
  check::expect("da", gradient_of_a(dy, b), {70, 90});
  check::expect("db", gradient_of_b(dy, a), {1, 6, 4});
  check::expect("dc", gradient_of_c(dy), {1, 3, 3});

  // For another dy, your functions should agree with what Wick's tape finds.
  const Tensor other = tensor({{-1.0, 0.5, 4.0}, {2.0, 1.0, -3.0}});
  forward(a, b, c).backward(other);
  check::expect("da against the tape", gradient_of_a(other, b), a.grad().to_vector<double>());
  check::expect("db against the tape", gradient_of_b(other, a), b.grad().to_vector<double>());
  check::expect("dc against the tape", gradient_of_c(other), c.grad().to_vector<double>());
  return check::verdict();
}
