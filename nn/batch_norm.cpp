// Batch norm, which normalises each channel by its *moments*, the mean and the variance, over the
// whole batch. norms.hpp has the formulas.
//
// In training mode it also updates running averages of the moments. In evaluation mode it uses
// those averages instead, and is then only a shift and a scale for each channel.
#include <wick/functional.hpp>

#include "norms.hpp"
#include "reduce.hpp"
#include "write.hpp"

namespace wick::nn {

namespace {

// The mean and the variance of each channel. This is the biased variance, which divides by n.
struct Moments {
  Tensor mean;
  Tensor variance;
  Tensor remainder{};  // the rounding error of `mean`; only the fused formula sets it
};

Dims dims_but_channels(const Tensor& x) {
  Dims dims = x.all_dims();
  dims.erase(1);
  return dims;
}

Tensor plain_batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  return plain_norm(x, dims_but_channels(x), per_channel(weight, x), per_channel(bias, x), eps);
}

// A view of x with the channels last, so that a weight [channels] broadcasts in the formulas.
View channels_last(const Tensor& x) {
  return view_of(x).with(layout_of(x).transposed(1, x.dim() - 1));
}

// A new tensor of x's shape. If x has the channels-last memory layout, so has the result.
Tensor new_images(const Tensor& x, DType dtype) {
  if (x.is_contiguous() || x.dim() != 4 || !layout_of(x).permuted({0, 2, 3, 1}).is_contiguous()) {
    return make_tensor(x.shape(), dtype, x.device());
  }
  return make_tensor(
      view_of(make_tensor(x.shape(), dtype, x.device())).with({x.shape(), layout_of(x).strides}));
}

// The forward pass in training mode. A variance accumulates in float64. For float32 inputs, that is
// precise enough to find both moments in one pass. For float64 inputs it is not, so the variance
// takes a second pass, over values from which the mean has been subtracted.
template <bool kIsDouble>
const Program& training_formula() {
  return Program::cached<5>([](Expr x, Expr origin, Expr weight, Expr bias, Expr eps) {
    const Expr offset = (x - origin).mean_over(kAllButLast);
    const Expr c = x - origin - offset;
    const Expr variance = (kIsDouble ? c : x - origin).variance_over(kAllButLast);
    const Expr mean = origin + offset;
    return std::array{c * (weight / (variance + eps).sqrt()) + bias, mean, variance,
                      origin - mean + offset};
  });
}

// The weight is constant within a channel. So, unlike in layer norm, the two sums that dx needs are
// the gradients of the weight and the bias. With c and r as in norms.hpp,
//
//   dbias = sum(dy)      dweight = sum(dy c r)      dx = weight r (dy - (dbias + c r dweight) / n)
const Program& backward_formula() {
  return Program::cached<8>([](Expr x, Expr weight, Expr dy, Expr eps, Expr mean, Expr variance,
                               Expr remainder, Expr count) {
    const Expr c = x - mean - remainder;
    const Expr r = 1 / (variance + eps).sqrt();
    const Expr dbias = dy.sum_over(kAllButLast);
    const Expr dweight = weigh(weigh(dy, c).sum_over(kAllButLast), r);
    return std::array{weight * r * (dy - dbias / count - c * (dweight * r / count)), dweight,
                      dbias};
  });
}

Tensor fused_batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps,
                        Moments& moments) {
  const Op op("batch_norm", x, weight, bias);
  const Tensor y = new_images(x, accumulated_type(x.dtype()));
  moments = {new_wide(weight, x), new_wide(weight, x), new_wide(weight, x)};
  const Scalar zero = 0;
  map_into(x.dtype() == DType::float64 ? training_formula<true>() : training_formula<false>(),
           x.dtype(),
           {{channels_last(y), with_rank_of(moments.mean, x), with_rank_of(moments.variance, x),
             with_rank_of(moments.remainder, x)}},
           {{channels_last(x), origins_of(channels_last(x), kAllButLast), view_of(weight),
             bias.defined() ? argument(bias) : zero, Scalar(eps)}});

  const auto backward = [eps](const BackwardContext& context, const Tensor& x, const Tensor& weight,
                              const Tensor& mean, const Tensor& variance, const Tensor& remainder) {
    if (is_grad_enabled()) {
      return recorded_gradients(context, {x, weight, placeholder_bias(weight, x)},
                                [&](const std::vector<Tensor>& in) {
                                  return plain_batch_norm(in[0], in[1], in[2], eps);
                                });
    }
    std::vector d = {new_images(x, x.dtype()), new_wide(weight, x), new_wide(weight, x)};
    map_into(
        backward_formula(), x.dtype(),
        {{channels_last(d[0]), with_rank_of(d[1], x), with_rank_of(d[2], x)}},
        {{channels_last(x), view_of(weight), channels_last(context.grad_output()), Scalar(eps),
          view_of(mean), view_of(variance), view_of(remainder), Scalar(x.numel() / x.size(1))}});
    return d;
  };
  return op.record(y, wrt_all({x, weight, bias}, backward, x, weight, moments.mean,
                              moments.variance, moments.remainder));
}

// Evaluation mode: y = (x - mean) scale + bias. Folding the mean into the bias would save a
// subtraction, but would lose precision when x is close to a large mean.
Tensor by_running_moments(const Tensor& x, const BatchNormArguments& given) {
  const auto scale_of =
      fused([](auto variance, auto eps, auto weight) { return weight / (variance + eps).sqrt(); });
  const Operand weight = given.weight.defined() ? Operand(given.weight) : 1;
  const Tensor scale =
      per_channel(scale_of(widened(given.running_var), Operand(given.eps), weight), x);
  // A training step may update the running mean before this op's backward pass, so save a copy.
  const Tensor mean =
      per_channel(detail::is_tracked(scale) ? given.running_mean.clone() : given.running_mean, x);
  const Operand bias = given.bias.defined() ? Operand(per_channel(given.bias, x)) : 0;

  const Op op("batch_norm", x, mean, scale, bias);
  const Tensor y = new_images(x, accumulated_type(x.dtype()));
  const auto formula = [](Expr value, Expr m, Expr s, Expr b) { return (value - m) * s + b; };
  map_into(Program::cached<4>(formula), x.dtype(), {{argument(y)}},
           {{argument(x), argument(mean), argument(scale), argument(bias)}});
  const auto grad_x = fused([](auto dy, auto s) { return weigh(dy, s); });
  const auto grad_mean = fused([](auto dy, auto s) { return -weigh(dy, s); });
  const auto grad_scale = fused([](auto dy, auto value, auto m) { return weigh(dy, value - m); });
  return op.record(y, wrt(x, grad_x, scale), wrt(mean, grad_mean, scale),
                   wrt(scale, grad_scale, x, mean), wrt(bias, kUnchanged));
}

// running = (1 - momentum) running + momentum batch. Usually one instruction updates both.
void update_running(const BatchNormArguments& arguments, const Moments& batch, int64_t count) {
  const NoGradGuard no_grad;
  const Tensor& mean = arguments.running_mean;
  const Tensor& variance = arguments.running_var;
  const Operand keep = 1 - arguments.momentum;
  const Operand mean_share = arguments.momentum;
  // The batch is only a sample, so the running variance is unbiased: it divides by n - 1.
  const auto n = static_cast<double>(count);
  const Operand variance_share = arguments.momentum * n / (n - 1);

  static constexpr auto blend = [](auto old, auto kept, auto fresh, auto share) {
    return kept * old + share * fresh;
  };
  const auto is_plain = [&](const Tensor& running) {
    return running.defined() && running.dtype() == batch.mean.dtype();
  };
  if (is_plain(mean) && is_plain(variance) && !view_of(mean).may_overlap(view_of(variance))) {
    const auto both = [](Expr m, Expr v, Expr new_m, Expr new_v, Expr kept, Expr a, Expr b) {
      return std::array{blend(m, kept, new_m, a), blend(v, kept, new_v, b)};
    };
    begin_write(mean);
    begin_write(variance);
    return map_into(Program::cached<7>(both), mean.dtype(),
                    std::array{argument(mean), argument(variance)},
                    std::array{argument(mean), argument(variance), argument(batch.mean),
                               argument(batch.variance), argument(keep), argument(mean_share),
                               argument(variance_share)});
  }
  if (mean.defined()) mean.copy_(fused(blend)(mean, keep, batch.mean, mean_share));
  if (variance.defined()) {
    variance.copy_(fused(blend)(variance, keep, batch.variance, variance_share));
  }
}

}  // namespace

Tensor batch_norm(const Tensor& x, const BatchNormArguments& arguments) {
  const auto& [running_mean, running_var, weight, bias, training, momentum, eps] = arguments;
  const Op op("batch_norm", x, weight, bias);
  require_floating(x);
  if (x.shape() == Dims{0}) return op.result(x.clone());  // an empty list passes, as in PyTorch
  if (x.dim() < 2) fail<ShapeError>("the input must be [batch, channels, ...], not {}.", x.shape());
  const int64_t channels = x.size(1);
  require_shape("running mean", running_mean, channels);
  require_shape("running variance", running_var, channels);
  require_shape("weight", weight, channels);
  require_shape("bias", bias, channels);
  for (const Tensor& other : {running_mean, running_var, weight, bias}) {
    if (other.defined()) common_device(std::array{argument(x), argument(other)});
  }

  const int64_t count = ReducedShape(x, dims_but_channels(x), true).count;
  if (training && count == 1) {
    fail<ShapeError>("training needs more than one value in each channel of {}.", x.shape());
  }
  if (!training && (!running_mean.defined() || !running_var.defined())) {
    fail<ValueError>("outside training it needs a running mean and variance.");
  }

  if (!training) return op.result(by_running_moments(x, arguments));

  Moments moments;
  Tensor y;
  if (suits_formula(x, {weight, bias})) {
    y = fused_batch_norm(x, ones_unless_given(weight, channels, x), bias, eps, moments);
  } else {
    y = narrowed(plain_batch_norm(x, weight, bias, eps), x.dtype());
    const Tensor values = widened(x.detach());
    moments = {values.mean(dims_but_channels(x)),
               values.var(dims_but_channels(x), {.correction = 0})};
  }
  if (count > 0) update_running(arguments, moments, count);
  return op.result(y);
}

}  // namespace wick::nn
