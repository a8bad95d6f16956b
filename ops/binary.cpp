// Arithmetic on two operands, each beside its two derivatives.
//
// An Operand is a tensor or a plain number. The two operands may differ in shape (broadcasting) and
// in dtype (promotion), yet no backward function deals with either: the engine sums a gradient back
// to its input's shape, and converts it to that input's dtype.
//
// `combine` runs a lambda on each pair of elements. `weigh(dy, d)` is dy * d, except that it is 0
// wherever dy is 0, even if d is infinite there. The simplest backward functions have names:
//
//   kUnchanged  gives dy        kNegated  gives -dy        kWeighed  gives weigh(dy, saved value)
//
// Read next: unary.hpp, the form that functions of one tensor share.
#include "pointwise.hpp"

namespace wick {

namespace {

template <class Formula>
Tensor combine(Formula formula, const Operand& a, const Operand& b) {
  const DType dtype = result_type_of(a, b);
  return evaluate(formula, dtype, dtype, a, b);
}

constexpr auto kNegated = [](const Tensor& dy) { return -dy; };
constexpr auto kWeighed = [](const Tensor& dy, const Operand& d) { return weigh(dy, d); };

// Dividing a float by zero gives inf or NaN. Integers have no such values, so it is an error.
Tensor unless_divided_by_zero(Tensor y, const Operand& divisor) {
  if (kind_of(y.dtype()) > Kind::integer) return y;
  if (divisor.is_tensor()) {
    check_range(Opcode::check_divisor, divisor != 0, 1, 1, y);
  } else if (divisor.scalar().integer() == 0) {
    throw_fault({Opcode::check_divisor, {}, {}, {}});
  }
  return y;
}

// Checks a scalar bound that may lie outside an integer dtype's range. For a uint8 tensor,
// maximum(x, -5) is harmless, since -5 is never chosen. But maximum(x, 300) would always choose
// 300, which cannot be stored.
void check_bound(const Operand& bound, DType dtype, bool is_lower) {
  require_real(dtype);
  if (bound.is_tensor() || is_floating(dtype)) return;
  if ((bound.scalar().integer() > 0) == is_lower) require_fits(bound.scalar(), dtype);
}

// The gradient of maximum(self, other) with respect to `self`: dy where `self` is larger, 0 where
// it is smaller, and dy / 2 at a tie.
Tensor grad_of_maximum(const Tensor& dy, const Operand& self, const Operand& other) {
  return fused([](auto d, auto a, auto b) { return where(a < b, 0, where(a == b, d / 2, d)); })(
      dy, self, other);
}

}  // namespace

// For y = a + b, da = dy and db = dy.
Tensor add(const Operand& a, const Operand& b) {
  const Op op("add", a, b);
  return op.record(combine([](auto p, auto q) { return p + q; }, a, b), wrt(a, kUnchanged),
                   wrt(b, kUnchanged));
}

// For y = a - b, da = dy and db = -dy.
Tensor sub(const Operand& a, const Operand& b) {
  const Op op("sub", a, b);
  return op.record(combine([](auto p, auto q) { return p - q; }, a, b), wrt(a, kUnchanged),
                   wrt(b, kNegated));
}

// For y = a b, da = dy b and db = dy a.
Tensor mul(const Operand& a, const Operand& b) {
  const Op op("mul", a, b);
  return op.record(combine([](auto p, auto q) { return p * q; }, a, b), wrt(a, kWeighed, b),
                   wrt(b, kWeighed, a));
}

// For y = a / b, da = dy / b and db = -dy a / b^2. Dividing by b twice keeps b^2 from overflowing.
// `evaluate` runs a lambda on each element, and `fused` makes a backward function from a lambda.
Tensor div(const Operand& a, const Operand& b) {
  const Op op("div", a, b);
  const DType dtype = at_least_float(result_type_of(a, b));
  return op.record(
      evaluate([](auto a, auto b) { return a / b; }, dtype, dtype, a, b),
      wrt(a, fused([](auto dy, auto b) { return weigh(dy, 1 / b); }), b),
      wrt(b, fused([](auto dy, auto a, auto b) { return weigh(dy, -(a / b) / b); }), a, b));
}

// w x, but 0 wherever w is 0. The derivatives are those of w x, with one exception: where w is 0
// and x is infinite, dy * x would be infinite or NaN, so the gradient with respect to w is 0 there.
// (v - v == 0 tests whether v is finite.)
Tensor weigh(const Operand& weight, const Operand& x) {
  const Op op("weigh", weight, x);
  const auto grad_weight = fused([](auto dy, auto w, auto value) {
    return weigh(dy, where(w == 0, where(value - value == 0, value, 0), value));
  });
  return op.record(combine([](auto w, auto value) { return weigh(w, value); }, weight, x),
                   wrt(weight, grad_weight, weight, x), wrt(x, kWeighed, weight));
}

// floor(a / b) is piecewise constant, so both derivatives are 0 wherever they exist.
Tensor floor_divide(const Operand& a, const Operand& b) {
  const Op op("floor_divide", a, b);
  const auto zero_gradient = [](const Tensor& dy) { return zeros_like(dy); };
  const Tensor y = combine([](auto x, auto z) { return floor_divide(x, z); }, a, b);
  return op.record(unless_divided_by_zero(y, b), wrt(a, zero_gradient), wrt(b, zero_gradient));
}

// r = a - floor(a / b) b. The floor is piecewise constant, so da = dy and db = -dy floor(a / b).
Tensor remainder(const Operand& a, const Operand& b) {
  const Op op("remainder", a, b);
  const auto grad_b = fused([](auto dy, auto x, auto y) { return weigh(dy, -floor_divide(x, y)); });
  const Tensor y = combine([](auto x, auto z) { return remainder(x, z); }, a, b);
  return op.record(unless_divided_by_zero(y, b), wrt(a, kUnchanged), wrt(b, grad_b, a, b));
}

// For y = x^n, dx = dy n x^(n-1) and dn = dy x^n ln(x). At x = 0 either formula can be 0 * inf. But
// x^0 is constant in x, and 0^n is taken as constant in n >= 0, so there the gradient is 0.
Tensor pow(const Operand& base, const Operand& exponent) {
  const Op op("pow", base, exponent);
  const DType dtype = result_type_of(base, exponent);
  if (!exponent.is_tensor()) {
    const double n = exponent.scalar().real();
    if (n < 0 && kind_of(dtype) <= Kind::integer) {
      fail<ValueError>("an integer to the power {} is no integer. Convert it to a float.", n);
    }
    // A general power costs a logarithm and an exponential. The commonest exponents need far less.
    if (n == 2 && exponent.scalar().imag() == 0 && base.is_tensor()) {
      return op.result(base.tensor().to(dtype).square());
    }
    if (base.is_tensor() && is_floating(dtype) && n == 3) {
      const auto backward = fused([](auto dy, auto x) { return weigh(dy, 3 * x * x); });
      return op.record(evaluate([](auto x) { return x * x * x; }, dtype, base.tensor()),
                       wrt(base, backward, base));
    }
    if (base.is_tensor() && is_floating(dtype) && n == 0.5) {
      const auto backward = fused([](auto dy, auto x) { return weigh(dy, 0.5 / x.sqrt()); });
      return op.record(evaluate([](auto x) { return x.sqrt(); }, dtype, base.tensor()),
                       wrt(base, backward, base));
    }
  }
  const auto grad_x =
      fused([](auto dy, auto x, auto n) { return weigh(dy, weigh(n, pow(x, n - 1))); });
  const auto grad_n = fused([](auto dy, auto x, auto n) {
    return weigh(dy, pow(x, n) * where(x == 0, where(n >= 0, 1, x), x).log());
  });
  return op.record(combine([](auto x, auto n) { return pow(x, n); }, base, exponent),
                   wrt(base, grad_x, base, exponent), wrt(exponent, grad_n, base, exponent));
}

Tensor Tensor::pow(const Operand& exponent) const { return wick::pow(*this, exponent); }

// The larger operand gets dy, and at a tie each gets half.
Tensor maximum(const Operand& a, const Operand& b) {
  const Op op("maximum", a, b);
  for (const Operand* x : {&a, &b}) check_bound(*x, result_type_of(a, b), /*is_lower=*/true);
  return op.record(combine([](auto x, auto y) { return maximum(x, y); }, a, b),
                   wrt(a, grad_of_maximum, a, b), wrt(b, grad_of_maximum, b, a));
}

// a is the minimum exactly where b is the maximum, so the same backward function serves, with its
// operands swapped.
Tensor minimum(const Operand& a, const Operand& b) {
  const Op op("minimum", a, b);
  for (const Operand* x : {&a, &b}) check_bound(*x, result_type_of(a, b), /*is_lower=*/false);
  return op.record(combine([](auto x, auto y) { return minimum(x, y); }, a, b),
                   wrt(a, grad_of_maximum, b, a), wrt(b, grad_of_maximum, a, b));
}

// The gradient is dy strictly between the bounds, and 0 elsewhere. The forward pass replaces a
// missing bound with an infinity. The backward pass cannot: inf < inf is false, so an infinite x
// would lose its gradient.
Tensor Tensor::clamp(std::optional<Scalar> min, std::optional<Scalar> max) const {
  const Op op("clamp", *this);
  if (!min && !max) fail<ValueError>("give a min, a max or both.");
  const DType result = result_type_of(*this, min.value_or(false), max.value_or(false));
  require_real(result);
  const bool is_float = is_floating(result);
  const Operand low = min.value_or(is_float ? -INFINITY : Scalar::lowest(result));
  const Operand high = max.value_or(is_float ? INFINITY : Scalar::highest(result));
  check_bound(low, result, /*is_lower=*/true);
  check_bound(high, result, /*is_lower=*/false);
  const auto formula = [](auto x, auto lo, auto hi) { return minimum(maximum(x, lo), hi); };
  const Tensor y = evaluate(formula, result, *this, low, high);

  constexpr auto above = [](auto dy, auto x, auto lo) { return where(x > lo, dy, 0); };
  constexpr auto below = [](auto dy, auto x, auto hi) { return where(x < hi, dy, 0); };
  if (!max) return op.record(y, wrt(*this, fused(above), *this, low));
  if (!min) return op.record(y, wrt(*this, fused(below), *this, high));
  const auto between = fused(
      [](auto dy, auto x, auto lo, auto hi) { return where(x > lo, where(x < hi, dy, 0), 0); });
  return op.record(y, wrt(*this, between, *this, low, high));
}

// Each operand gets dy at the elements where it was selected, and 0 at the others.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const Op op("where", condition, a, b);
  require_mask(condition);
  const DType dtype = result_type_of(a, b);
  for (const Operand* choice : {&a, &b}) {
    if (!choice->is_tensor() && !is_floating(dtype)) require_fits(choice->scalar(), dtype);
  }
  return op.record(
      evaluate([](auto c, auto x, auto y) { return where(c, x, y); }, dtype, condition, a, b),
      wrt(
          a, [](const Tensor& dy, const Tensor& c) { return where(c, dy, 0); }, condition),
      wrt(b, [](const Tensor& dy, const Tensor& c) { return where(c, 0, dy); }, condition));
}

// Unlike `where`, this keeps the tensor's dtype, whatever the dtype of the value.
Tensor Tensor::masked_fill(const Tensor& mask, const Operand& value) const {
  const Op op("masked_fill", *this, mask, value);
  if (value.is_tensor()) return op.result(where(mask, value.tensor().to(dtype()), *this));
  require_fits(value.scalar(), dtype());
  if (value.scalar().kind() <= kind_of(dtype())) return op.result(where(mask, value, *this));
  return op.result(where(mask, full({}, value.scalar(), options_of(*this)), *this));
}

}  // namespace wick
