// Comparisons, logical ops and bitwise ops. No result is floating, so none has a derivative.
//
// Integers are compared as int64, so a scalar is never wrapped into the range of a narrow dtype:
// every uint8 is less than 256 and greater than -1.
#include "pointwise.hpp"

namespace wick {

namespace {

// 16-bit floats are compared as float32. For `x == 0.1` to find the elements that were set to
// 0.1, the other operand must first be rounded to 16 bits, as those elements were.
Operand rounded_to(DType dtype, const Operand& x, const Operand& other) {
  if (!is_floating(dtype) || dtype == compute_type(dtype)) return x;
  const NoGradGuard no_grad;
  return as_tensor(x, other.is_tensor() ? other.tensor() : x.tensor()).to(dtype);
}

template <class Formula>
Tensor compare(const char* name, Formula formula, const Operand& a, const Operand& b) {
  const Op op(name, a, b);
  const DType dtype = result_type_of(a, b);
  if (!Program::cached<2>(formula).accepts(compute_type(dtype))) require_real(dtype);
  return op.result(
      evaluate(formula, dtype, DType::bool_, rounded_to(dtype, a, b), rounded_to(dtype, b, a)));
}

template <class Formula>
Tensor logical(const char* name, Formula formula, const Tensor& a, const Tensor& b) {
  const Op op(name, a, b);
  return op.result(evaluate(formula, promote_types(a.dtype(), b.dtype()), DType::bool_, a, b));
}

template <class Formula>
Tensor test(const char* name, Formula formula, const Tensor& x) {
  const Op op(name, x);
  return op.result(evaluate(formula, x.dtype(), DType::bool_, x));
}

DType require_bits(DType dtype) {
  if (kind_of(dtype) > Kind::integer)
    fail<DTypeError>("it needs bools or integers, not {}.", dtype);
  return dtype;
}

template <class Formula>
Tensor bitwise(const char* name, Formula formula, const Operand& a, const Operand& b) {
  const Op op(name, a, b);
  const DType dtype = require_bits(result_type_of(a, b));
  return op.result(evaluate(formula, dtype, dtype, a, b));
}

}  // namespace

// clang-format off
Tensor eq(const Operand& a, const Operand& b) { return compare("eq", std::equal_to(), a, b); }
Tensor ne(const Operand& a, const Operand& b) { return compare("ne", std::not_equal_to(), a, b); }
Tensor lt(const Operand& a, const Operand& b) { return compare("lt", std::less(), a, b); }
Tensor le(const Operand& a, const Operand& b) { return compare("le", std::less_equal(), a, b); }
Tensor gt(const Operand& a, const Operand& b) { return compare("gt", std::greater(), a, b); }
Tensor ge(const Operand& a, const Operand& b) { return compare("ge", std::greater_equal(), a, b); }

Tensor bitwise_and(const Operand& a, const Operand& b) { return bitwise("bitwise_and", std::bit_and(), a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return bitwise("bitwise_or", std::bit_or(), a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return bitwise("bitwise_xor", std::bit_xor(), a, b); }
// clang-format on

// XOR with a 1 flips a bit.
Tensor Tensor::bitwise_not() const {
  const Op op("bitwise_not", *this);
  const Scalar all_ones = dtype() == DType::bool_ ? 1 : dtype() == DType::uint8 ? 0xFF : -1;
  return op.result(evaluate(std::bit_xor(), require_bits(dtype()), *this, all_ones));
}

Tensor logical_and(const Tensor& a, const Tensor& b) {
  return logical("logical_and", [](auto x, auto y) { return where(x, y, 0); }, a, b);
}

Tensor logical_or(const Tensor& a, const Tensor& b) {
  return logical("logical_or", [](auto x, auto y) { return where(x, 1, y); }, a, b);
}

Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return logical("logical_xor", [](auto x, auto y) { return (x == 0) != (y == 0); }, a, b);
}

Tensor Tensor::logical_not() const {
  return test("logical_not", [](auto x) { return x == 0; }, *this);
}

// Only NaN differs from itself, and x - x is 0 only for a finite x.
Tensor Tensor::isnan() const {
  return test("isnan", [](auto x) { return x != x; }, *this);
}

Tensor Tensor::isfinite() const {
  return test("isfinite", [](auto x) { return x - x == 0; }, *this);
}

Tensor Tensor::isinf() const {
  return test("isinf", [](auto x) { return where(x == x, x - x != 0, 0); }, *this);
}

bool equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && (a == b).all().item<bool>();
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol) {
  if (a.shape() != b.shape()) return false;
  const NoGradGuard no_grad;
  const DType wide = promote_types(promote_types(a.dtype(), b.dtype()), DType::float64);
  const Tensor distance = (a.to(wide) - b.to(wide)).abs();
  const Tensor near = logical_and(distance <= atol + rtol * b.to(wide).abs(), distance.isfinite());
  return logical_or(a == b, near).all().item<bool>();
}

}  // namespace wick
