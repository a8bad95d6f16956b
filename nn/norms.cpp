// Layer, RMS and group norm, which normalise each sample separately. norms.hpp has the formulas.
#include "norms.hpp"

#include <limits>
#include <wick/functional.hpp>

#include "reduce.hpp"

namespace wick::nn {

namespace {

// The fused formulas. The mean and the variance are taken over the dimensions kRow, which form one
// row. The weight is broadcast along the dimensions kShared.
template <DimSet kRow, DimSet kShared, bool kCenters>
struct NormFormulas {
  struct Row {
    Row(Expr x, Expr origin, Expr eps)
        : offset(kCenters ? (x - origin).mean_over(kRow) : 0),
          c(kCenters ? x - origin - offset : x),
          r(1 / ((c * c).mean_over(kRow) + eps).sqrt()) {}

    Expr offset;
    Expr c;
    Expr r;
  };

  static void forward(const Tensor& y, const Tensor& x, const Tensor& weight, const Tensor& bias,
                      Scalar eps) {
    const auto formula = [](Expr values, Expr origin, Expr w, Expr epsilon, Expr b) {
      const Row row(values, origin, epsilon);
      return row.c * row.r * w + b;
    };
    const Scalar zero = 0;
    map_into(Program::cached<5>(formula), x.dtype(), {{argument(y)}},
             {{view_of(x), origins_of(view_of(x), kRow), view_of(weight), eps,
               bias.defined() ? argument(bias) : zero}});
  }

  // dx is not just r times the incoming gradient, since r depends on c too: dr/dc = -r^3 c / n. By
  // the chain rule, that subtracts the component of the gradient that is parallel to c.
  //
  // dx needs sums along each row, while dweight and dbias need sums across the rows. So there are
  // two instructions, and the first passes each row's offset and r to the second. With
  // g = dy weight and u = c r,
  //
  //   dx = r (g - mean(g) - u mean(g u))        dweight = sum(dy u)        dbias = sum(dy)
  static void backward(const std::vector<Tensor>& gradients, const Tensor& dy, const Tensor& x,
                       const Tensor& weight, Scalar eps) {
    const auto along_rows = [](Expr values, Expr origin, Expr w, Expr epsilon, Expr d) {
      const auto [offset, c, r] = Row(values, origin, epsilon);
      const Expr g = d * w;
      const Expr parallel = (g * c).mean_over(kRow) * r;
      return std::array{r * ((kCenters ? g - g.mean_over(kRow) : g) - c * r * parallel), offset, r};
    };
    const auto across_rows = [](Expr values, Expr origin, Expr offset, Expr r, Expr d) {
      const Expr u = (kCenters ? values - origin - offset : values) * r;
      return std::array{weigh(d, u).sum_over(kShared), d.sum_over(kShared)};
    };
    const View origins = origins_of(view_of(x), kRow);
    const Tensor offsets = make_tensor(origins.shape(), compute_type(x.dtype()), x.device());
    const Tensor factors = empty_like(offsets);
    map_into(Program::cached<5>(along_rows), x.dtype(),
             {{view_of(gradients[0]), view_of(offsets), view_of(factors)}},
             {{view_of(x), origins, view_of(weight), eps, view_of(dy)}});
    map_into(Program::cached<5>(across_rows), x.dtype(),
             {{with_rank_of(gradients[1], x), with_rank_of(gradients[2], x)}},
             {{view_of(x), origins, view_of(offsets), view_of(factors), view_of(dy)}});
  }
};

// Layer norm is in every block of a transformer, on rows so short that the interpreter's overhead
// is significant. So a backend may have a hand-written kernel for it, as the CPU does.
template <DimSet kRow, DimSet kShared, bool kCenters>
Tensor fused_norm(const char* name, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  double eps) {
  using Formulas = NormFormulas<kRow, kShared, kCenters>;
  const Op op(name, x, weight, bias);
  const bool use_kernel =
      kRow == kLastDim && x.size(-1) <= kMaxNormFeatures && has_kernel(Opcode::layer_norm, x);
  const Tensor y = make_tensor(x.shape(), accumulated_type(x.dtype()), x.device());
  if (use_kernel) {
    emit_fused(Opcode::layer_norm, {view_of(y)},
               {view_of(x), view_of(weight), Scalar(eps), Scalar(kCenters)}, bias);
  } else {
    Formulas::forward(y, x, weight, bias, eps);
  }

  const auto backward = [=](const BackwardContext& context, const Tensor& x, const Tensor& weight) {
    if (is_grad_enabled()) {
      return recorded_gradients(context, {x, weight, placeholder_bias(weight, x)},
                                [&](const std::vector<Tensor>& in) {
                                  return plain_norm(in[0], x.all_dims().last(std::popcount(kRow)),
                                                    in[1], in[2], eps, kCenters);
                                });
    }
    const Tensor dy = context.grad_output();
    std::vector d = {make_tensor(x.shape(), x.dtype(), x.device()), new_wide(weight, x),
                     new_wide(weight, x)};
    if (use_kernel) {
      emit_fused(Opcode::layer_norm_backward, {view_of(d[0]), view_of(d[1]), view_of(d[2])},
                 {view_of(x), view_of(weight), Scalar(eps), Scalar(kCenters), view_of(dy)});
    } else {
      Formulas::backward(d, dy, x, weight, eps);
    }
    return d;
  };
  return op.record(y, wrt_all({x, weight, bias}, backward, x, weight));
}

// Layer norm if kCenters, and otherwise RMS norm.
template <bool kCenters>
Tensor normalize_trailing(const Tensor& x, const Dims& shape, const Tensor& weight,
                          const Tensor& bias, double eps) {
  require_floating(x);
  if (shape.empty() || shape.size() > x.dim() || x.shape().last(shape.size()) != shape) {
    fail<ShapeError>("the input {} does not end in the shape to normalise, {}.", x.shape(), shape);
  }
  require_shape("weight", weight, shape);
  require_shape("bias", bias, shape);
  const int64_t rank = shape.size();
  if (!suits_formula(x, {weight, bias})) {
    return narrowed(plain_norm(x, x.all_dims().last(rank), weight, bias, eps, kCenters), x.dtype());
  }
  const auto as_rows = [rank](const Tensor& t) {
    return rank > 1 && t.defined() ? t.flatten(-rank) : t;
  };
  const Tensor y = fused_norm<kLastDim, kAllButLast, kCenters>(
      kCenters ? "layer_norm" : "rms_norm", as_rows(x),
      ones_unless_given(as_rows(weight), shape.product(), x), as_rows(bias), eps);
  return rank > 1 ? y.view(x.shape()) : y;
}

}  // namespace

Tensor plain_norm(const Tensor& x, const Dims& dims, const Tensor& weight, const Tensor& bias,
                  double eps, bool centers) {
  const Tensor c = centers ? centered(widened(x), dims) : widened(x);
  Tensor y = c / (c.square().mean(dims, true) + eps).sqrt();
  if (weight.defined()) y = y * weight;
  return bias.defined() ? y + bias : y;
}

Tensor layer_norm(const Tensor& x, const Dims& shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Op op("layer_norm", x, weight, bias);
  return op.result(normalize_trailing<true>(x, shape, weight, bias, eps));
}

Tensor rms_norm(const Tensor& x, const Dims& shape, const Tensor& weight,
                std::optional<double> eps) {
  const Op op("rms_norm", x, weight);
  const double epsilon = x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                     : std::numeric_limits<float>::epsilon();
  return op.result(normalize_trailing<false>(x, shape, weight, {}, eps.value_or(epsilon)));
}

// With x viewed as [batch, groups, channels in a group, length], group norm is layer norm over the
// last two dimensions, with a weight for each channel.
Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Op op("group_norm", x, weight, bias);
  require_floating(x);
  if (x.dim() < 2 || x.shape().last(x.dim() - 1).product() == 0 || num_groups < 1 ||
      x.size(1) % num_groups != 0) {
    fail<ShapeError>("{} is not [batch, channels, ...] with channels for {} equal groups.",
                     x.shape(), num_groups);
  }
  require_shape("weight", weight, x.size(1));
  require_shape("bias", bias, x.size(1));
  const Dims each{num_groups, x.size(1) / num_groups, 1};
  const Tensor groups =
      x.reshape({x.size(0), each[0], each[1], x.shape().last(x.dim() - 2).product()});
  const Tensor w = ones_unless_given(weight, each, x).reshape(each);
  const Tensor b = bias.defined() ? bias.reshape(each) : bias;
  const Tensor y = suits_formula(x, {w, b})
                       ? fused_norm<0b0011, 0b1001, true>("group_norm", groups, w, b, eps)
                       : narrowed(plain_norm(groups, {2, 3}, w, b, eps), x.dtype());
  return op.result(y.reshape(x.shape()));
}

}  // namespace wick::nn
