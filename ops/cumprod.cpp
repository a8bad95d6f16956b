// Running products, as a case of the linear recurrence  y[i] = a[i] (y[i - 1] + b[i]).
//
// x[i] is a factor of every y[j] from j = i on, so the obvious gradient is the sum of dy[j] y[j] /
// x[i]. But that is 0 / 0 where x[i] is 0. The recurrence needs no division, since its gradient is
// the same recurrence, run from the far end. It is a fused op (fused.hpp).
#include "fused.hpp"
#include "reduce.hpp"
#include "rows.hpp"

namespace wick {

namespace {

// x moved `steps` places along `dim`. The places that it leaves get `fill`.
Tensor delayed(const Tensor& x, int64_t dim, int64_t steps, double fill) {
  const int64_t count = std::abs(steps);
  const Tensor gap = full_like(x.narrow(dim, 0, count), fill);
  const Tensor kept = x.narrow(dim, steps > 0 ? 0 : count, x.size(dim) - count);
  return steps > 0 ? cat({gap, kept}, dim) : cat({kept, gap}, dim);
}

// The definition. Each step is a function y -> scale y + shift, and so are two steps in a row.
// After round k, element i stands for the 2^k steps that end there, so log2(n) rounds cover them
// all (Hillis and Steele, 1986). A stretch of steps may overflow where no y does, hence float64.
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
// y[i] reaches the loss directly, and by way of y[i + 1], which uses it just as it uses b[i + 1].
// So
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
  const auto rule = [dim, start](const BackwardContext& context, const Tensor& a, const Tensor& b,
                                 const Tensor& y) {
    const Tensor dy = context.grad_output();
    const Tensor db = recurrence(a.flip(dim), dy.flip(dim), dim, 0).flip(dim);
    const auto by_a = fused([](auto direct, auto later, auto before, auto term) {
      return weigh(direct + later, before + term);
    });
    return std::vector{by_a(dy, delayed(db, dim, -1, 0), delayed(y, dim, 1, start), b), db};
  };
  return op.record(y, wrt_all({a, b}, rule, a, b, saved_result));
}

}  // namespace

Tensor Tensor::cumprod(Dim dim) const {
  const Op op("cumprod", *this);
  const int64_t d = wrap_dim(dim.value, this->dim());
  if (is_complex(dtype())) fail<DTypeError>("it is not defined for {}.", dtype());
  if (numel() <= 1) return op.result(to(total_type(*this)).clone());
  const Tensor x = to(compute_type(dtype()));
  const Tensor no_terms = zeros({}, options_of(x)).expand(shape());
  return op.result(recurrence(x, no_terms, d, 1).to(total_type(*this)));
}

}  // namespace wick
