// The ops that read best as free functions and operators. The rest are members of Tensor.
//
// Operands broadcast against each other as in NumPy, and dtypes promote as in PyTorch.
#pragma once

#include <wick/tensor.hpp>

namespace wick {

// ---- Arithmetic (ops/binary.cpp). On bool, + is OR, - is XOR and * is AND. ----

// a + b, a - b and a * b, element by element.
Tensor add(const Operand& a, const Operand& b);
Tensor sub(const Operand& a, const Operand& b);
Tensor mul(const Operand& a, const Operand& b);

Tensor div(const Operand& a, const Operand& b);            // true division: integers give float32
Tensor floor_divide(const Operand& a, const Operand& b);   // for integers, b = 0 is an error
Tensor remainder(const Operand& a, const Operand& b);      // has the sign of b
Tensor pow(const Operand& base, const Operand& exponent);  // base^exponent
Tensor maximum(const Operand& a, const Operand& b);        // NaN if either is NaN
Tensor minimum(const Operand& a, const Operand& b);        // NaN if either is NaN
Tensor atan2(const Operand& y, const Operand& x);  // the angle of the point (x, y), within ±π

// a where the bool condition is true, and b elsewhere.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

// weight * x, except that a weight of 0 gives 0 even where x is infinite or NaN.
Tensor weigh(const Operand& weight, const Operand& x);

// The same as operators. * multiplies element by element: for matrices, see `matmul`.
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
inline Tensor operator-(const Tensor& x) { return x.neg(); }

// ---- Comparisons (ops/compare.cpp). Each gives a bool tensor. ----

// ==, !=, <, <=, > and >=. A comparison with NaN is false, except for `ne`.
Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor lt(const Operand& a, const Operand& b);
Tensor le(const Operand& a, const Operand& b);
Tensor gt(const Operand& a, const Operand& b);
Tensor ge(const Operand& a, const Operand& b);

// These take any dtype, and count whatever is not 0 as true.
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_xor(const Tensor& a, const Tensor& b);

// These too give tensors. For one bool, use `equal` or `allclose`.
inline Tensor operator==(const Operand& a, const Operand& b) { return eq(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return ne(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return le(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return ge(a, b); }

// For integers, bit by bit, and for bools. As in Python, write (a > 0) & (b > 0) in parentheses.
Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);

// The bitwise ops as operators, most often on masks.
inline Tensor operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline Tensor operator~(const Tensor& x) { return x.bitwise_not(); }

// Whether a == b everywhere, or |a - b| <= atol + rtol |b|. Both are false for different shapes and
// for NaN, and both read from the device.
bool equal(const Tensor& a, const Tensor& b);
bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8);

// ---- Matmuls, and dot and outer products (ops/matmul.cpp) ----

Tensor matmul(const Tensor& a, const Tensor& b);  // [..., m, k] by [..., k, n], or vectors
Tensor mm(const Tensor& a, const Tensor& b);      // [m, k] by [k, n]
Tensor bmm(const Tensor& a, const Tensor& b);     // [batch, m, k] by [batch, k, n]
Tensor dot(const Tensor& a, const Tensor& b);     // sum a[i] b[i], for two vectors
Tensor outer(const Tensor& a, const Tensor& b);   // [m] by [n] gives [m, n]

// bmm(a, b) + addend, in one instruction. The addend broadcasts to the result's shape.
Tensor bmm_add(const Tensor& a, const Tensor& b, const Tensor& addend);

// The scale factors of `addmm` and `baddbmm`.
struct ProductScales {
  Scalar beta = 1;   // scales the input
  Scalar alpha = 1;  // scales the matmul's result
};

// beta * input + alpha * a b, for matrices and for batches of them.
Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, ProductScales scales = {});
Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, ProductScales scales = {});

// Sums of products in Einstein's notation, as in einsum("bij,bjk->bik", {a, b}). The operands are
// multiplied from left to right, so put first the pair that shrinks the most.
Tensor einsum(const std::string& equation, const std::vector<Tensor>& operands);

// ---- The rest ----

// Joins tensors along an existing dimension: [2, 3] and [4, 3] give [6, 3].
Tensor cat(const std::vector<Tensor>& tensors, int64_t dim = 0);

// Joins tensors of one shape along a new dimension: [3] and [3] give [2, 3].
Tensor stack(const std::vector<Tensor>& tensors, int64_t dim = 0);

// (sum |x|^ord)^(1 / ord). `ord` is any positive number, or infinity for the largest |x|.
Tensor vector_norm(const Tensor& x, double ord, const Dims& dims, bool keepdim = false);
inline Tensor vector_norm(const Tensor& x, double ord = 2) {
  return vector_norm(x, ord, x.all_dims());
}
template <Integer T>  // as for Tensor::sum: several dimensions go in braces
void vector_norm(const Tensor&, double, const Dims&, T) = delete;

// Tensor's members of these names, for formulas that read better as exp(x) than as x.exp().
inline Tensor abs(const Tensor& x) { return x.abs(); }
inline Tensor sqrt(const Tensor& x) { return x.sqrt(); }
inline Tensor exp(const Tensor& x) { return x.exp(); }
inline Tensor log(const Tensor& x) { return x.log(); }
inline Tensor sin(const Tensor& x) { return x.sin(); }
inline Tensor cos(const Tensor& x) { return x.cos(); }
inline Tensor tanh(const Tensor& x) { return x.tanh(); }
inline Tensor sigmoid(const Tensor& x) { return x.sigmoid(); }
inline Tensor relu(const Tensor& x) { return x.relu(); }

}  // namespace wick
