// Normalisation. Layer, RMS and batch norm are one computation over different dimensions:
//
//   c = x - mean(x)            (RMS norm skips this: c = x)
//   r = 1 / sqrt(mean(c^2) + eps)
//   y = c r weight + bias
//
// Each is a fused op. Its definition comes first, and then the way to its kernels, which are in
// cpu/kernels/norms/layer_norm.cpp, cpu/kernels/norms/batch_norm.cpp and cuda/lower/norms.cpp.
#include <algorithm>
#include <limits>
#include <wick/functional.hpp>

#include "fused_layer.hpp"
#include "reduce.hpp"
#include "write.hpp"

namespace wick::nn {

namespace {

// y = c r. The gradient with respect to c is not just r dy, since r depends on c too:
// dr/dc = -r^3 c / n. By the chain rule, that subtracts the component of dy that is parallel to y:
//
//   dc = r (dy - y mean(dy y))
//
// Composed of ordinary ops, the backward pass would take twice as many trips through memory.
// Centring and the weights are left to autograd.
Tensor scaled_to_unit(const Tensor& c, const Dims& dims, double eps) {
  const auto inverse_rms = [dims, eps](const Tensor& values) {
    return (values.square().mean(dims, true) + eps).rsqrt();
  };
  const auto rule = [dims, inverse_rms](const Tensor& dy, const Tensor& y, const Tensor& input,
                                        const Tensor& saved_r) {
    // For a second derivative, the tape has to see that r depends on c.
    const Tensor r = is_grad_enabled() ? inverse_rms(input) : saved_r;
    return fused([](auto g, auto unit, auto along, auto scale) {
      return scale * (g - unit * along);
    })(dy, y, (dy * y).mean(dims, true), r);
  };
  const Op op("normalize", c);
  const Tensor r = inverse_rms(c.detach());
  return op.record(c.detach() * r, wrt(c, rule, saved_result, c, r));
}

Tensor affine(Tensor y, const Tensor& weight, const Tensor& bias) {
  if (weight.defined()) y = y * weight;
  return bias.defined() ? y + bias : y;
}

// Layer norm over the last `rank` dimensions, or RMS norm unless it `centers`.
Tensor plain_layer_norm(const Tensor& x, int64_t rank, const Tensor& weight, const Tensor& bias,
                        double eps, bool centers) {
  const Dims dims = x.all_dims().last(rank);
  const Tensor c = centers ? centered(widened(x), dims) : widened(x);
  return narrowed(affine(scaled_to_unit(c, dims, eps), weight, bias), x.dtype());
}

// The mean and the variance of each channel. The variance of a batch divides by its count.
struct Moments {
  Tensor mean;
  Tensor variance;
  Tensor remainder{};  // from the kernel: what the mean lost when it was rounded
};

Dims dims_but_channels(const Tensor& x) {
  Dims dims = x.all_dims();
  dims.erase(1);
  return dims;
}

// Outside training it uses `moments`. In training it uses x's own, which replace any that are
// defined.
Tensor plain_batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps,
                        bool training, Moments& moments) {
  Tensor unit;
  if (training) {
    const Dims dims = dims_but_channels(x);
    const Tensor c = centered(widened(x), dims);
    unit = scaled_to_unit(c, dims, eps);
    const NoGradGuard no_grad;
    if (moments.mean.defined()) moments.mean = widened(x).mean(dims);
    if (moments.variance.defined()) moments.variance = c.square().mean(dims);
  } else {
    unit = (widened(x) - per_channel(moments.mean, x)) *
           per_channel((widened(moments.variance) + eps).rsqrt(), x);
  }
  return affine(unit, per_channel(weight, x), per_channel(bias, x));
}

// ---- The way to the kernels ----

// `others` have an element for each of x's `features`, or are undefined.
bool suits_kernel(Opcode opcode, const Tensor& x, int64_t features,
                  std::initializer_list<Tensor> others) {
  const auto suits = [&](const Tensor& other) {
    return !other.defined() || (is_floating(other.dtype()) && other.device() == x.device());
  };
  return x.numel() > 0 && features <= kMostNormFeatures && std::ranges::all_of(others, suits) &&
         has_kernel(opcode, x);
}

Tensor given_or(double value, const Tensor& given, int64_t features, const Tensor& x) {
  return given.defined() ? given : full({features}, value, options_of(x));
}

Tensor new_per_feature(int64_t features, const Tensor& x) {
  return make_tensor({features}, compute_type(x.dtype()), x.device());
}

// No gradient depends on the bias's value, so it is not saved, and a rule uses zeros instead.
Tensor stand_in_bias(const Tensor& x, const Tensor& weight) {
  return zeros_like(weight, {.dtype = compute_type(x.dtype()), .requires_grad = true});
}

// Along the last dimension. Only the bias may be undefined.
Tensor layer_norm_by_kernel(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps,
                            bool centers) {
  const Op op(centers ? "layer_norm" : "rms_norm", x, weight, bias);
  const Tensor y = make_tensor(x.shape(), accumulated_type(x.dtype()), x.device());
  emit_fused(Opcode::layer_norm, {view_of(y)},
             {view_of(x), view_of(weight), Scalar(eps), Scalar(centers)}, bias);

  const auto rule = [eps, centers](const BackwardContext& context, const Tensor& x,
                                   const Tensor& weight) {
    if (is_grad_enabled()) {
      const Tensor bias = stand_in_bias(x, weight);
      return recorded_gradients(context, {x, weight, bias}, [&](const std::vector<Tensor>& in) {
        return plain_layer_norm(widened(in[0]), 1, in[1], in[2], eps, centers);
      });
    }
    const Tensor dy = context.grad_output();
    const Tensor dx = make_tensor(x.shape(), x.dtype(), x.device());
    const Tensor dweight = new_per_feature(x.size(-1), x);
    const Tensor dbias = new_per_feature(x.size(-1), x);
    emit_fused(Opcode::layer_norm_backward, {view_of(dx), view_of(dweight), view_of(dbias)},
               {view_of(x), view_of(weight), Scalar(eps), Scalar(centers), view_of(dy)});
    return std::vector{dx, dweight, dbias};
  };
  return op.record(y, wrt_all({x, weight, bias}, rule, x, weight));
}

// A contiguous x as [batch, channels, length].
View as_channels(const Tensor& x) {
  const int64_t length = x.shape().last(x.dim() - 2).product();
  Layout layout = Layout::contiguous({x.size(0), x.size(1), length});
  layout.offset = layout_of(x).offset;
  return view_of(x).with(layout);
}

// x is contiguous, and float32 or float64. In training, `moments` are replaced by its own.
Tensor batch_norm_by_kernel(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps,
                            bool training, Moments& moments) {
  const Op op("batch_norm", x, weight, bias);
  const Tensor y = make_tensor(x.shape(), x.dtype(), x.device());
  if (training) {
    const int64_t channels = x.size(1);
    moments = {new_per_feature(channels, x), new_per_feature(channels, x),
               new_per_feature(channels, x)};
    emit_fused(Opcode::batch_norm_training,
               {as_channels(y), view_of(moments.mean), view_of(moments.variance),
                view_of(moments.remainder)},
               {as_channels(x), view_of(weight), view_of(bias), Scalar(eps)});
  } else {
    emit_fused(Opcode::batch_norm, {as_channels(y)},
               {as_channels(x), view_of(weight), view_of(bias), Scalar(eps), view_of(moments.mean),
                view_of(moments.variance)});
  }

  const auto rule = [eps, training](const BackwardContext& context, const Tensor& x,
                                    const Tensor& weight, const Tensor& mean,
                                    const Tensor& variance, const Tensor& remainder) {
    if (is_grad_enabled()) {
      const Tensor bias = stand_in_bias(x, weight);
      return recorded_gradients(context, {x, weight, bias}, [&](const std::vector<Tensor>& in) {
        Moments moments{mean, variance};
        return plain_batch_norm(in[0], in[1], in[2], eps, training, moments);
      });
    }
    const Tensor dy = context.grad_output().contiguous();
    const Tensor dx = make_tensor(x.shape(), x.dtype(), x.device());
    const Tensor dweight = new_per_feature(x.size(1), x);
    const Tensor dbias = new_per_feature(x.size(1), x);
    emit_fused(Opcode::batch_norm_backward, {as_channels(dx), view_of(dweight), view_of(dbias)},
               {as_channels(x), view_of(weight), as_channels(dy), Scalar(eps), Scalar(training),
                view_of(mean), view_of(variance)},
               remainder);
    return std::vector{dx, dweight, dbias};
  };
  return op.record(y, wrt_all({x, weight, bias}, rule, x, weight, moments.mean, moments.variance,
                              moments.remainder));
}

// ---- Checks, and the choice between the two ----

// Layer norm, or RMS norm unless it `centers`.
Tensor normalize_trailing(const Tensor& x, const Dims& shape, const Tensor& weight,
                          const Tensor& bias, double eps, bool centers) {
  require_floating(x);
  if (shape.empty() || shape.size() > x.dim() || x.shape().last(shape.size()) != shape) {
    fail<ShapeError>("the input {} does not end in the shape to normalise, {}.", x.shape(), shape);
  }
  require_shape("weight", weight, shape);
  require_shape("bias", bias, shape);
  const int64_t rank = shape.size();
  const int64_t features = shape.product();
  if (!suits_kernel(Opcode::layer_norm, x, features, {weight, bias})) {
    return plain_layer_norm(x, rank, weight, bias, eps, centers);
  }
  const auto as_rows = [rank](const Tensor& t) {
    return rank > 1 && t.defined() ? t.flatten(-rank) : t;
  };
  const Tensor y = layer_norm_by_kernel(as_rows(x), given_or(1, as_rows(weight), features, x),
                                        as_rows(bias), eps, centers);
  return rank > 1 ? y.view(x.shape()) : y;
}

// running = (1 - momentum) running + momentum batch. Usually one instruction updates both.
void update_running(const BatchNormArguments& arguments, const Moments& batch, int64_t count) {
  const NoGradGuard no_grad;
  const Tensor& mean = arguments.running_mean;
  const Tensor& variance = arguments.running_var;
  const Operand keep = 1 - arguments.momentum;
  const Operand mean_share = arguments.momentum;
  // The batch is a sample, so the estimate for later use divides by n - 1.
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

// x is float32 or float64, and has `count` elements in each channel.
Tensor fused_batch_norm(const Tensor& x, const BatchNormArguments& arguments, int64_t count) {
  const auto& [running_mean, running_var, weight, bias, training, momentum, eps] = arguments;
  const int64_t channels = x.size(1);
  if (!x.is_contiguous()) {
    // An image with its channels last in memory is a matrix [pixels, channels], and stays so.
    if (x.dim() != 4 || !layout_of(x).permuted({0, 2, 3, 1}).is_contiguous()) {
      return fused_batch_norm(x.contiguous(), arguments, count);
    }
    const Tensor pixels = x.permute({0, 2, 3, 1});
    const Tensor y = fused_batch_norm(pixels.view({count, channels}), arguments, count);
    return y.view(pixels.shape()).permute({0, 3, 1, 2});
  }

  Moments moments{running_mean, running_var};
  const bool is_tracked =
      detail::is_tracked(x) || detail::is_tracked(weight) || detail::is_tracked(bias);
  if (!training && is_tracked) {
    moments = {running_mean.clone(), running_var.clone()};  // training may yet change the originals
  }
  Tensor y = batch_norm_by_kernel(x, given_or(1, weight, channels, x),
                                  given_or(0, bias, channels, x), eps, training, moments);
  if (training) update_running(arguments, moments, count);
  return y;
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Dims& shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Op op("layer_norm", x, weight, bias);
  return op.result(normalize_trailing(x, shape, weight, bias, eps, /*centers=*/true));
}

Tensor rms_norm(const Tensor& x, const Dims& shape, const Tensor& weight,
                std::optional<double> eps) {
  const Op op("rms_norm", x, weight);
  const double epsilon = x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                     : std::numeric_limits<float>::epsilon();
  return op.result(
      normalize_trailing(x, shape, weight, {}, eps.value_or(epsilon), /*centers=*/false));
}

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

  // The kernel gives no gradient with respect to the running moments.
  if (suits_kernel(Opcode::batch_norm, x, channels, {running_mean, running_var, weight, bias}) &&
      !detail::is_tracked(running_mean) && !detail::is_tracked(running_var)) {
    return op.result(narrowed(fused_batch_norm(widened(x), arguments, count), x.dtype()));
  }
  Moments moments{running_mean, running_var};
  const Tensor y = plain_batch_norm(x, weight, bias, eps, training, moments);
  if (training && count > 0) update_running(arguments, moments, count);
  return op.result(narrowed(y, x.dtype()));
}

}  // namespace wick::nn
