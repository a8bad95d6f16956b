// The cumulative product, as a case of the linear recurrence  y[i] = a[i] (y[i - 1] + b[i]).
//
// x[i] is a factor of every y[j] with j >= i, so the obvious gradient is
//
//   dx[i] = sum over j >= i of dy[j] y[j] / x[i]
//
// But that is 0 / 0 where x[i] is 0. The recurrence needs no division, since its gradient is the
// same recurrence, run in reverse. The recurrence is a fused op (fused.hpp).
#include "fused.hpp"
#include "reduce.hpp"
#include "rows.hpp"

namespace wick {

namespace {

// x shifted by `steps` positions along `dim`. The vacated positions get `fill`.
Tensor delayed(const Tensor& x, int64_t dim, int64_t steps, double fill) {
  const int64_t count = std::abs(steps);
  const Tensor gap = full_like(x.narrow(dim, 0, count), fill);
  const Tensor kept = x.narrow(dim, steps > 0 ? 0 : count, x.size(dim) - count);
  return steps > 0 ? cat({gap, kept}, dim) : cat({kept, gap}, dim);
}

// The definition, as a parallel scan (Hillis and Steele, 1986). Each step is an affine function
// y -> scale y + shift, and so is the composition of two steps. After round k, element i holds the
// composition of the 2^k steps that end at i, so log2(n) rounds cover them all. The scale of a
// composition may overflow even where no y does, so it is kept in float64.
Tensor plain_recurrence(const Tensor& a, const Tensor& b, int64_t dim, int start) {
  Tensor scale = is_floating(a.dtype()) ? a.to(DType::float64) : a;
  Tensor shift = weigh(b, scale);
  for (int64_t steps = 1; steps < a.size(dim); steps *= 2) {
    shift = shift + weigh(delayed(shift, dim, steps, 0), scale);
    scale = scale * delayed(scale, dim, steps, 1);
  }
  return (weigh(start, scale) + shift).to(a.dtype());
}

// y[-1] is `start`. a and b have one shape and one dtype.
//
// y[i] affects the loss directly, and through y[i + 1], where it has the same coefficient as
// b[i + 1]. So with g[i] for the whole gradient of y[i],
//
//   g[i] = dy[i] + db[i + 1]        db[i] = a[i] g[i]        da[i] = g[i] (y[i - 1] + b[i])
Tensor recurrence(const Tensor& a, const Tensor& b, int64_t dim, int start) {
  const Op op("recurrence", a, b);
  Tensor y;
  if (has_kernel(Opcode::recurrence, a)) {
    y = make_tensor(a.shape(), a.dtype(), a.device());
    emit(Opcode::recurrence, rows_of(y, dim), {rows_of(a, dim), rows_of(b, dim), Scalar(start)});
  } else {
    y = plain_recurrence(a.detach(), b.detach(), dim, start);
  }
  const auto backward = [dim, start](const BackwardContext& context, const Tensor& a,
                                     const Tensor& b, const Tensor& y) {
    const Tensor dy = context.grad_output();
    const Tensor db = recurrence(a.flip(dim), dy.flip(dim), dim, 0).flip(dim);
    const auto grad_a = fused([](auto direct, auto later, auto before, auto term) {
      return weigh(direct + later, before + term);
    });
    return std::vector{grad_a(dy, delayed(db, dim, -1, 0), delayed(y, dim, 1, start), b), db};
  };
  return op.record(y, wrt_all({a, b}, backward, a, b, saved_result));
}

}  // namespace

Tensor Tensor::cumprod(Dim dim) const {
  const Op op("cumprod", *this);
  const int64_t d = wrap_dim(dim.value, this->dim());
  if (is_complex(dtype())) fail<DTypeError>("it is not defined for {}.", dtype());
  if (numel() <= 1) return op.result(to(reduction_type(*this)).clone());
  const Tensor x = to(compute_type(dtype()));
  const Tensor no_terms = zeros({}, options_of(x)).expand(shape());
  return op.result(recurrence(x, no_terms, d, 1).to(reduction_type(*this)));
}

}  // namespace wick
