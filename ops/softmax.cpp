// Softmax and log-softmax. Softmax turns a row of scores x, called *logits*, into probabilities:
// numbers that are positive and sum to 1.
//
//   softmax(x)[i]     = e^x[i] / sum_j e^x[j]
//   log_softmax(x)[i] = x[i] - ln sum_j e^x[j]
//
// For example, softmax([1, 2, 3]) = [0.09, 0.24, 0.67].
//
// Computed as written, these formulas fail: e^x overflows float32 from x = 89, and inf / inf is
// NaN. But subtracting the same number m from a whole row changes nothing, since the factor e^-m
// cancels. So both ops subtract the row's maximum. Then no exponential is above 1, and their sum is
// at least 1.
//
// log_softmax is a separate op because a tiny probability underflows to 0. For x = [0, 200],
// ln(softmax(x)[0]) is -inf, where log_softmax gives -200.
//
// Both are fused ops (fused.hpp). The `plain_` functions below are their definitions.
#include "fused.hpp"
#include "reduce.hpp"
#include "rows.hpp"

namespace wick {

namespace {

Tensor subtract_max(const Tensor& x, int64_t dim) {
  const Tensor wide = widened(x);
  return wide - wide.amax(dim, true);
}

Tensor plain_softmax(const Tensor& x, int64_t dim) {
  const Tensor exponentials = subtract_max(x, dim).exp();
  return exponentials / exponentials.sum(dim, true);
}

Tensor plain_log_softmax(const Tensor& x, int64_t dim) {
  const Tensor shifted = subtract_max(x, dim);
  return shifted - shifted.exp().sum(dim, true).log();
}

// The forward pass alone, with nothing recorded on the tape. Differentiating the definition would
// save every intermediate tensor. The backward functions below need only the result, so they are
// used whether or not the backend has a kernel.
template <class Definition>
Tensor forward_pass(Opcode opcode, Definition definition, const Tensor& x, int64_t dim) {
  const DType dtype = accumulated_type(x.dtype());
  if (x.numel() > 0 && !has_kernel(opcode, x)) return definition(x.detach(), dim).to(dtype);
  Tensor y = make_tensor(x.shape(), dtype, x.device());
  emit(opcode, rows_of(y, dim), {rows_of(x, dim)});
  return y;
}

}  // namespace

// y[i] = e^x[i] / sum_j e^x[j]. By the quotient rule, the Jacobian is
//
//   ∂y[i]/∂x[j] = y[i] (δ[i, j] - y[j])          where δ[i, j] is 1 if i == j, and 0 otherwise
//
// The backward pass never builds that matrix. Multiplying by dy[i] and summing over i gives
//
//   dx[j] = y[j] dy[j] - y[j] sum_i y[i] dy[i]
Tensor Tensor::softmax(Dim dim) const {
  const Op op("softmax", *this);
  require_floating(*this);
  const int64_t d = wrap_dim(dim.value, this->dim());
  const auto backward = [d](const Tensor& dy, const Tensor& y) {
    const DType wide = compute_type(y.dtype());
    const Tensor terms = weigh(dy.to(wide), y);
    return fused([](auto t, auto t_sum, auto p) { return t - weigh(t_sum, p); })(
        terms, terms.sum(d, true), y);
  };
  return op.record(forward_pass(Opcode::softmax, plain_softmax, *this, d),
                   wrt(*this, backward, saved_result));
}

// y[i] = x[i] - ln sum_j e^x[j]. The derivative of the logarithm is the softmax, which is e^y:
//
//   ∂y[i]/∂x[j] = δ[i, j] - e^y[j]          so          dx[j] = dy[j] - e^y[j] sum_i dy[i]
Tensor Tensor::log_softmax(Dim dim) const {
  const Op op("log_softmax", *this);
  require_floating(*this);
  const int64_t d = wrap_dim(dim.value, this->dim());
  const auto backward = [d](const Tensor& dy, const Tensor& y) {
    const Tensor dy_sum = dy.to(compute_type(y.dtype())).sum(d, true);
    return fused([](auto g, auto sum, auto log_p) { return g - weigh(sum, log_p.exp()); })(
        dy, dy_sum, y);
  };
  return op.record(forward_pass(Opcode::log_softmax, plain_log_softmax, *this, d),
                   wrt(*this, backward, saved_result));
}

}  // namespace wick
