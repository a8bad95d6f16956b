// Trigonometric functions, their inverses, and hyperbolic functions. unary.cpp explains the form.
//
// The inverses are all computed with atan2(y, x), the angle of the point (x, y). Each is an angle
// of a right triangle, two of whose sides follow from the argument.
#include "unary.hpp"

namespace wick {

namespace {

// sqrt(1 - x^2): the third side of a right triangle whose hypotenuse is 1. It is factored, since
// 1 - x^2 would lose digits to cancellation near ±1.
auto other_side(auto x) { return ((1 - x) * (1 + x)).sqrt(); }

// With h = e^(|x| / 2), sinh |x| = (h^2 - h^-2) / 2 and cosh x = (h^2 + h^-2) / 2. Going by way of
// h keeps sinh 89 finite in float32, where e^89 is not. Near 0 the difference would cancel, so it
// is factored into (h - 1 / h) (h + 1 / h), and h - 1 / h = (h - 1) (1 + 1 / h).
Expr sinh_of(Expr x) {
  const Expr h_less_one = (0.5 * x.abs()).expm1();
  const Expr h = h_less_one + 1;
  return x.sign() * 0.5 * h_less_one * (1 + 1 / h) * (h + 1 / h);
}
Expr cosh_of(Expr x) {
  const Expr h = (0.5 * x.abs()).exp();
  const Expr half = 0.5 * h * h;
  return half + 0.25 / half;
}

// Those formulas use |x|, which is not differentiable at 0. So for Tensors, as in a second
// derivative, these overloads call the ops themselves.
Tensor sinh_of(const Tensor& x) { return x.sinh(); }
Tensor cosh_of(const Tensor& x) { return x.cosh(); }

}  // namespace

// sin' = cos
Tensor Tensor::sin() const {
  return float_unary(
      "sin", *this, [](auto x) { return x.sin(); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, x.cos()); });
}

// cos' = -sin
Tensor Tensor::cos() const {
  return float_unary(
      "cos", *this, [](auto x) { return x.cos(); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, -x.sin()); });
}

// (sin / cos)' = (cos^2 + sin^2) / cos^2 = 1 + y^2
Tensor Tensor::tan() const {
  return float_unary(
      "tan", *this, [](auto x) { return x.tan(); }, Saves::y,
      [](auto dy, auto y) { return weigh(dy, 1 + y * y); });
}

// The derivative of an inverse is the reciprocal of the function's: 1 / cos y = 1 / sqrt(1 - x^2).
Tensor Tensor::asin() const {
  return float_unary(
      "asin", *this, [](auto x) { return atan2(x, other_side(x)); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, 1 / other_side(x)); });
}

// acos x = π/2 - asin x
Tensor Tensor::acos() const {
  return float_unary(
      "acos", *this, [](auto x) { return atan2(other_side(x), x); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, -1 / other_side(x)); });
}

// atan' = 1 / tan'(y) = 1 / (1 + x^2)
Tensor Tensor::atan() const {
  return float_unary(
      "atan", *this, [](auto x) { return atan2(x, 1); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, 1 / (1 + x * x)); });
}

// The derivatives of atan(y / x) are x / (x^2 + y^2) with respect to y, and -y / (x^2 + y^2) with
// respect to x. At the origin, as in PyTorch, both derivatives are 0.
Tensor atan2(const Operand& y, const Operand& x) {
  const Op op("atan2", y, x);
  const DType dtype = at_least_float(result_type_of(y, x));
  const auto dy = [](auto g, auto a, auto b) { return weigh(g, weigh(b, 1 / (a * a + b * b))); };
  const auto dx = [](auto g, auto a, auto b) { return weigh(g, weigh(-a, 1 / (a * a + b * b))); };
  return op.record(evaluate([](auto a, auto b) { return atan2(a, b); }, dtype, dtype, y, x),
                   wrt(y, fused(dy), y, x), wrt(x, fused(dx), y, x));
}

// sinh' = cosh
Tensor Tensor::sinh() const {
  return float_unary(
      "sinh", *this, [](auto x) { return sinh_of(x); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, cosh_of(x)); });
}

// cosh' = sinh
Tensor Tensor::cosh() const {
  if (is_complex(dtype())) fail<DTypeError>("cosh: it is not defined for {}.", dtype());
  return float_unary(
      "cosh", *this, [](auto x) { return cosh_of(x); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, sinh_of(x)); });
}

}  // namespace wick
