// Reductions composed of other ops, whose derivatives they inherit.
//
// The work here is numerical stability. Squares are taken in float64, where those of a float32
// cannot overflow. Where a result is infinite or not differentiable, `where` routes the gradient
// around the op whose derivative would give NaN.
#include <algorithm>
#include <cmath>

#include "fused.hpp"
#include "reduce.hpp"

namespace wick {

namespace {

// A root's derivative is infinite at 0. For a norm or a standard deviation, we define it as 0.
Tensor root(const Tensor& x, double degree = 2) {
  return where(x == 0, 0, degree == 2 ? x.sqrt() : x.pow(1 / degree));
}

// sum (x - mean)^2 / (n - correction). The mean is subtracted first, since E[x^2] - E[x]^2 would
// subtract two large, nearly equal numbers and lose most digits (catastrophic cancellation).
Tensor variance(const Tensor& x, const Dims& dims, VarianceOptions options) {
  require_floating(x);
  const int64_t count = ReducedShape(x, dims, true).count;
  return sum_of_squares(x, dims, options.keepdim, /*centers=*/true) /
         std::max<int64_t>(count - options.correction, 0);
}

// The first element of each row that is reduced, as `centered` subtracts it.
View firsts_of(const Tensor& x, const ReducedShape& reduction) {
  return view_of(x).with({reduction.kept, x.strides(), layout_of(x).offset});
}

}  // namespace

// One `map_reduce` instruction squares and sums, with no float64 copy of x or of its squares. The
// derivative of x^2 is 2x. For c = x - mean(x), the mean adds a term in sum(c), which is 0.
Tensor sum_of_squares(const Tensor& x, const Dims& dims, bool keepdim, bool centers) {
  const ReducedShape reduction(x, dims, keepdim);
  const auto terms = [dims, centers](const Tensor& t) {
    return centers ? centered(t.to(DType::float64), dims) : t.to(DType::float64);
  };
  if (x.numel() == 0 || reduction.count == 1 || !has_kernel(Opcode::map_reduce, x)) {
    return terms(x).square().sum(dims, keepdim);
  }
  const Op op("sum_of_squares", x);
  // A view moves the reduced dimensions last, so the formula depends only on how many there are.
  Dims order = x.all_dims();
  const auto reduced = std::ranges::stable_partition(
      order, [&](int64_t d) { return reduction.kept[d] == x.size(d); });
  static const auto& formulas = *[] {
    // For each number of reduced dimensions, one formula without centring and then one with it.
    // The second also gives `shift`, for the backward pass. The mean, first + shift, would not do:
    // rounding that sum may lose all that tells the elements apart.
    auto* all = new std::vector<Program>;
    for (int i = 0; i < 2 * kMaxRank; ++i) {
      all->push_back(Program::of<2>([i](Expr v, Expr first) {
        const DimSet last = (2 << i / 2) - 1;
        if (i % 2 == 0) return std::vector{(v * v).sum_over(last)};
        const Expr shift = (v - first).mean_over(last);
        const Expr c = v - first - shift;
        return std::vector{(c * c).sum_over(last), shift};
      }));
    }
    return all;
  }();
  const Tensor y = make_tensor(reduction.result, DType::float64, x.device());
  const Tensor shifts = centers ? make_tensor(reduction.kept, DType::float64, x.device()) : y;
  const Layout rows = Layout::contiguous(reduction.kept).permuted(order);
  const std::array results = {view_of(y).with(rows), view_of(shifts).with(rows)};
  const std::array<Argument, 2> outputs = {results[0], results[1]};
  const View firsts = firsts_of(x, reduction);
  map_into(formulas[2 * (reduced.size() - 1) + (centers ? 1 : 0)], DType::float64,
           std::span(outputs).first(centers ? 2 : 1),
           {{view_of(x).with(layout_of(x).permuted(order)),
             firsts.with(firsts.layout.permuted(order))}});
  const auto backward = [reduction, terms, centers](const Tensor& dy, const Tensor& input,
                                                    const Tensor& shift) {
    const auto formula = [](auto g, auto v, auto... offsets) {
      return weigh(g, 2 * (v - ... - offsets));
    };
    const Tensor g = reduction.unreduced(dy);
    if (is_grad_enabled()) return formula(g, terms(input));
    if (!centers) return evaluate(formula, DType::float64, input.dtype(), g, input);
    const Tensor first = make_tensor(firsts_of(input, reduction));
    return evaluate(formula, DType::float64, input.dtype(), g, input, first, shift);
  };
  return op.record(y, wrt(x, backward, x, centers ? shifts : Tensor()));
}

// In float32, the mean of numbers near 10000 is only accurate to about 0.001, which may be more
// than their spread. Subtracting the first element from such numbers is exact, and leaves small
// numbers to average.
Tensor centered(const Tensor& x, const Dims& dims) {
  if (x.numel() == 0 || x.dim() == 0) return x - x.mean(dims, true);
  Tensor first = x.detach();
  for (const int64_t d : dims) first = first.narrow(d, 0, 1);
  const Tensor offsets = x - first;
  return offsets - offsets.mean(dims, true);
}

Tensor Tensor::var(const Dims& dims, VarianceOptions options) const {
  const Op op("var", *this);
  return op.result(narrowed(variance(*this, dims, options), dtype()));
}

Tensor Tensor::std(const Dims& dims, VarianceOptions options) const {
  const Op op("std", *this);
  return op.result(narrowed(root(variance(*this, dims, options)), dtype()));
}

// ln sum e^x = m + ln sum e^(x - m) for any m. With m the maximum, no term overflows.
Tensor Tensor::logsumexp(const Dims& dims, bool keepdim) const {
  const Op op("logsumexp", *this);
  require_real(dtype());
  const Tensor x = widened(*this);
  const ReducedShape reduction(x, dims, keepdim);
  Tensor shift =
      reduction.count > 0 ? x.detach().amax(dims, true) : zeros(reduction.kept, options_of(x));
  shift = where(shift.isfinite(), shift, 0);
  const Tensor exp_sum = (x - shift).exp().sum(dims, true);
  // A row that is all -inf has a sum of 0. It gets the value -inf and no gradient.
  const Tensor y = where(exp_sum == 0, -INFINITY, exp_sum.log() + shift);
  return op.result(narrowed(y.reshape(reduction.result), dtype()));
}

// (sum |x|^p)^(1/p), which tends to the largest |x| as p grows.
Tensor vector_norm(const Tensor& x, double ord, const Dims& dims, bool keepdim) {
  const Op op("vector_norm", x);
  if (!(ord > 0)) fail<ValueError>("the order must be positive, not {}.", ord);
  const Tensor values = is_complex(x.dtype()) ? x.abs() : x;
  require_floating(values);
  Tensor y;
  if (std::isinf(ord)) {
    y = values.to(DType::float64).abs().amax(dims, keepdim);
  } else if (ord == 1) {
    y = values.to(DType::float64).abs().sum(dims, keepdim);
  } else if (ord == 2) {
    y = root(sum_of_squares(values, dims, keepdim));
  } else {
    y = root(values.to(DType::float64).abs().pow(ord).sum(dims, keepdim), ord);
  }
  return op.result(narrowed(y, values.dtype()));
}

Tensor Tensor::norm(double p, const Dims& dims, bool keepdim) const {
  return vector_norm(*this, p, dims, keepdim);
}

}  // namespace wick
