// Normalisation. Layer, RMS and batch norm are one computation over different dimensions:
//
//   c = x - mean(x)            (RMS norm skips this: c = x)
//   r = 1 / sqrt(mean(c^2) + eps)
//   y = c r weight + bias
#include <limits>
#include <wick/functional.hpp>

#include "reduce.hpp"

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

void require_shape(const char* what, const Tensor& x, const Dims& shape) {
  if (x.defined() && x.shape() != shape)
    fail<ShapeError>("the {} is {} but should be {}.", what, x.shape(), shape);
}

Dims trailing_dims(const Tensor& x, const Dims& shape) {
  require_floating(x);
  if (shape.empty() || shape.size() > x.dim() || x.shape().last(shape.size()) != shape) {
    fail<ShapeError>("the input {} does not end in the shape to normalise, {}.", x.shape(), shape);
  }
  return x.all_dims().last(shape.size());
}

void update_running(const Tensor& running, const Tensor& batch, double momentum) {
  if (running.defined()) running.copy_((1 - momentum) * widened(running) + momentum * batch);
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Dims& shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Op op("layer_norm", x, weight, bias);
  const Dims dims = trailing_dims(x, shape);
  require_shape("weight", weight, shape);
  require_shape("bias", bias, shape);
  const Tensor unit = scaled_to_unit(centered(widened(x), dims), dims, eps);
  return op.result(narrowed(affine(unit, weight, bias), x.dtype()));
}

Tensor rms_norm(const Tensor& x, const Dims& shape, const Tensor& weight,
                std::optional<double> eps) {
  const Op op("rms_norm", x, weight);
  const Dims dims = trailing_dims(x, shape);
  require_shape("weight", weight, shape);
  const double epsilon = x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                     : std::numeric_limits<float>::epsilon();
  const Tensor unit = scaled_to_unit(widened(x), dims, eps.value_or(epsilon));
  return op.result(narrowed(affine(unit, weight, {}), x.dtype()));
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

  Dims column = Dims::filled(x.dim() - 1, 1);
  column[0] = channels;
  const auto per_channel = [&](const Tensor& values) {
    return values.defined() ? values.reshape(column) : values;
  };
  Dims dims = x.all_dims();
  dims.erase(1);

  Tensor unit;
  if (training) {
    const int64_t count = ReducedShape(x, dims, true).count;
    if (count == 1)
      fail<ShapeError>("training needs more than one value in each channel of {}.", x.shape());
    const Tensor c = centered(widened(x), dims);
    unit = scaled_to_unit(c, dims, eps);
    if (count > 0) {
      const NoGradGuard no_grad;
      update_running(running_mean, widened(x).mean(dims), momentum);
      // The batch is a sample, so the estimate for later use divides by n - 1.
      update_running(running_var, c.square().sum(dims) / (count - 1), momentum);
    }
  } else {
    if (!running_mean.defined() || !running_var.defined()) {
      fail<ValueError>("outside training it needs a running mean and variance.");
    }
    unit = (widened(x) - per_channel(running_mean)) *
           per_channel((widened(running_var) + eps).rsqrt());
  }
  return op.result(narrowed(affine(unit, per_channel(weight), per_channel(bias)), x.dtype()));
}

}  // namespace wick::nn
