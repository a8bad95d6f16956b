// Softmax and its logarithm, which are fused ops (fused.hpp).
//
// e^x overflows float32 from x = 89. But softmax does not change when the same number is taken from
// all of a row, so both take away the row's maximum, and no exponential is then above 1.
#include "fused.hpp"
#include "reduce.hpp"
#include "rows.hpp"

namespace wick {

namespace {

Tensor less_its_maximum(const Tensor& x, int64_t dim) {
  const Tensor wide = widened(x);
  return wide - wide.amax(dim, true);
}

Tensor plain_softmax(const Tensor& x, int64_t dim) {
  const Tensor exponentials = less_its_maximum(x, dim).exp();
  return exponentials / exponentials.sum(dim, true);
}

Tensor plain_log_softmax(const Tensor& x, int64_t dim) {
  const Tensor shifted = less_its_maximum(x, dim);
  return shifted - shifted.exp().sum(dim, true).log();
}

// The values alone. Both ops have a rule that needs only the result, where the definition's would
// keep every step of it, so that rule serves with a kernel and without.
template <class Definition>
Tensor values_of(Opcode opcode, Definition definition, const Tensor& x, int64_t dim) {
  const DType dtype = accumulated_type(x.dtype());
  if (x.numel() > 0 && !has_kernel(opcode, x)) return definition(x.detach(), dim).to(dtype);
  Tensor y = make_tensor(x.shape(), dtype, x.device());
  emit(opcode, rows_of(y, dim), {rows_of(x, dim)});
  return y;
}

}  // namespace

// y[i] = e^x[i] / sum e^x, so ∂y[i]/∂x[j] = y[i] ([i == j] - y[j]), and
// dx = y (dy - sum(y dy)).
Tensor Tensor::softmax(Dim dim) const {
  const Op op("softmax", *this);
  require_floating(*this);
  const int64_t d = wrap_dim(dim.value, this->dim());
  const auto rule = [d](const Tensor& dy, const Tensor& y) {
    const DType wide = compute_type(y.dtype());
    const Tensor terms = weigh(dy.to(wide), y);
    return fused([](auto t, auto total, auto p) { return t - weigh(total, p); })(
        terms, terms.sum(d, true), y);
  };
  return op.record(values_of(Opcode::softmax, plain_softmax, *this, d),
                   wrt(*this, rule, saved_result));
}

// y[i] = x[i] - ln sum e^x, so ∂y[i]/∂x[j] = [i == j] - e^y[j], and dx = dy - e^y sum(dy).
Tensor Tensor::log_softmax(Dim dim) const {
  const Op op("log_softmax", *this);
  require_floating(*this);
  const int64_t d = wrap_dim(dim.value, this->dim());
  const auto rule = [d](const Tensor& dy, const Tensor& y) {
    const Tensor total = dy.to(compute_type(y.dtype())).sum(d, true);
    return fused([](auto g, auto sum, auto log_p) { return g - weigh(sum, log_p.exp()); })(
        dy, total, y);
  };
  return op.record(values_of(Opcode::log_softmax, plain_log_softmax, *this, d),
                   wrt(*this, rule, saved_result));
}

}  // namespace wick
