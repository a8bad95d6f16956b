// Functions of one tensor, each beside its derivative.
//
// By the chain rule dx = dy * f'(x). That is written `weigh(dy, derivative)`, so that where
// dy is 0 an infinite or undefined derivative does no harm: the gradient of
// where(x > 0, log(x), 0) is 0 at x = 0, not 0 * inf.
//
// Where possible, a derivative is written in terms of the output y. The next op usually saves y
// anyway, so x can be freed.
//
// Read next: reduce.cpp, for ops that turn many elements into one.
#include "unary.hpp"

#include <numbers>

namespace wick {

namespace {

// For step functions such as floor, whose derivative is 0 wherever it exists.
template <class Formula>
Tensor step_function(const char* name, const Tensor& x, Formula formula) {
  const Op op(name, x);
  return op.record(evaluate(formula, x.dtype(), x),
                   wrt(x, [](const Tensor& dy) { return zeros_like(dy); }));
}

// Rounding leaves an integer tensor unchanged, so it is only copied.
template <class Formula>
Tensor rounding(const char* name, const Tensor& x, Formula formula) {
  if (kind_of(x.dtype()) > Kind::integer) return step_function(name, x, formula);
  return step_function(name, x, [](auto whole) { return whole; });
}

}  // namespace

// (-x)' = -1
Tensor Tensor::neg() const {
  const Op op("neg", *this);
  if (dtype() == DType::bool_) fail<DTypeError>("a bool has no negative: use logical_not().");
  return op.record(evaluate([](auto x) { return -x; }, dtype(), *this),
                   wrt(*this, [](const Tensor& dy) { return -dy; }));
}

// The derivative is sign(x). At x = 0, where |x| is not differentiable, that gives 0.
Tensor Tensor::abs() const {
  const Op op("abs", *this);
  const DType result = is_complex(dtype()) ? real().dtype() : dtype();
  return op.record(evaluate([](auto x) { return x.abs(); }, dtype(), result, *this),
                   wrt(*this, fused([](auto dy, auto x) { return weigh(dy, x.sign()); }), *this));
}

// Only real tensors have gradients, and a real number is its own conjugate.
Tensor Tensor::conj() const {
  const Op op("conj", *this);
  return op.record(evaluate([](auto z) { return z.conj(); }, dtype(), *this),
                   wrt(*this, kUnchanged));
}

Tensor Tensor::sign() const {
  // As in PyTorch, the sign of NaN is 0.
  return step_function("sign", *this, [](auto x) { return where(x == x, x.sign(), 0); });
}
Tensor Tensor::floor() const {
  return rounding("floor", *this, [](auto x) { return x.floor(); });
}
Tensor Tensor::ceil() const {
  return rounding("ceil", *this, [](auto x) { return x.ceil(); });
}
Tensor Tensor::round() const {
  return rounding("round", *this, [](auto x) { return x.round(); });
}

// y = max(x, 0). The derivative is 0 where y <= 0, and 1 elsewhere, also where x is NaN.
Tensor Tensor::relu() const {
  return unary(
      "relu", *this, dtype(), [](auto x) { return maximum(x, 0); }, Saves::y,
      [](auto dy, auto y) { return where(y <= 0, 0, dy); });
}

// (x^2)' = 2x
Tensor Tensor::square() const {
  const DType result = dtype() == DType::bool_ ? DType::int64 : dtype();
  return unary(
      "square", *this, result, [](auto x) { return x * x; }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, 2 * x); });
}

// (1/x)' = -1/x^2 = -y^2
Tensor Tensor::reciprocal() const {
  return float_unary(
      "reciprocal", *this, [](auto x) { return 1 / x; }, Saves::y,
      [](auto dy, auto y) { return weigh(dy, -y * y); });
}

// (x^0.5)' = 0.5 x^-0.5 = 0.5 / y
Tensor Tensor::sqrt() const {
  return float_unary(
      "sqrt", *this, [](auto x) { return x.sqrt(); }, Saves::y,
      [](auto dy, auto y) { return weigh(dy, 0.5 / y); });
}

// (x^-0.5)' = -0.5 x^-1.5 = -0.5 y^3
Tensor Tensor::rsqrt() const {
  return float_unary(
      "rsqrt", *this, [](auto x) { return 1 / x.sqrt(); }, Saves::y,
      [](auto dy, auto y) { return weigh(dy, -0.5 * y * y * y); });
}

// (e^x)' = e^x = y
Tensor Tensor::exp() const {
  return float_unary(
      "exp", *this, [](auto x) { return x.exp(); }, Saves::y,
      [](auto dy, auto y) { return weigh(dy, y); });
}

// (e^x - 1)' = e^x. That is y + 1 too, but for very negative x the sum would round to 0.
Tensor Tensor::expm1() const {
  return float_unary(
      "expm1", *this, [](auto x) { return x.expm1(); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, x.exp()); });
}

// (ln x)' = 1 / x
Tensor Tensor::log() const {
  return float_unary(
      "log", *this, [](auto x) { return x.log(); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, 1 / x); });
}

// ln(1 + x)' = 1 / (1 + x)
Tensor Tensor::log1p() const {
  return float_unary(
      "log1p", *this, [](auto x) { return x.log1p(); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, 1 / (1 + x)); });
}

// In base b the logarithm is ln x / ln b, so its derivative is 1 / (x ln b).
Tensor Tensor::log2() const {
  return float_unary(
      "log2", *this, [](auto x) { return x.log2(); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, std::numbers::log2e / x); });
}
Tensor Tensor::log10() const {
  return float_unary(
      "log10", *this, [](auto x) { return x.log10(); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, std::numbers::log10e / x); });
}

// (sinh / cosh)' = (cosh^2 - sinh^2) / cosh^2 = 1 - y^2
Tensor Tensor::tanh() const {
  return float_unary(
      "tanh", *this, [](auto x) { return x.tanh(); }, Saves::y,
      [](auto dy, auto y) { return weigh(dy, 1 - y * y); });
}

// y = 1 / (1 + e^-x), so y' = e^-x y^2, and e^-x y = 1 - y.
Tensor Tensor::sigmoid() const {
  return float_unary(
      "sigmoid", *this, [](auto x) { return x.sigmoid(); }, Saves::y,
      [](auto dy, auto y) { return weigh(dy, y * (1 - y)); });
}

// erf is the integral of (2 / sqrt(pi)) e^(-x^2), so that is its derivative.
Tensor Tensor::erf() const {
  return float_unary(
      "erf", *this, [](auto x) { return x.erf(); }, Saves::x,
      [](auto dy, auto x) { return weigh(dy, 2 * std::numbers::inv_sqrtpi * (-x * x).exp()); });
}

// A value that was replaced no longer depends on x, so its gradient is 0. (x - x == 0 tests whether
// x is finite.)
Tensor Tensor::nan_to_num(double nan, std::optional<double> posinf,
                          std::optional<double> neginf) const {
  const Op op("nan_to_num", *this);
  if (kind_of(dtype()) <= Kind::integer) return op.result(clone());
  require_floating(*this);
  const double largest = Scalar::highest(dtype()).real();
  const auto replaced = [](auto x, auto for_nan, auto high, auto low) {
    return where(x == INFINITY, high, where(x == -INFINITY, low, where(x == x, x, for_nan)));
  };
  const Tensor y = evaluate(replaced, dtype(), *this, Scalar(nan), Scalar(posinf.value_or(largest)),
                            Scalar(neginf.value_or(-largest)));
  return op.record(
      y, wrt(*this, fused([](auto dy, auto x) { return where(x - x == 0, dy, 0); }), *this));
}

}  // namespace wick
