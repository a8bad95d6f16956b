// Group norm: layer norm over each group of channels of each sample, and then a weight and a bias
// for each channel. It is a fused op.
//
// Batch norm takes the moments of one channel over the whole batch. But laid out as one sample with
// batch * channels channels, group norm is that too, except that neighbours pool their moments. So
// its kernel is batch norm's (cpu/kernels/norms/batch_norm.cpp).
#include <wick/functional.hpp>

#include "fused_layer.hpp"
#include "reduce.hpp"

namespace wick::nn {

namespace {

// In both of these x is [1, channels, length], and each `pool` channels are a group.
Tensor plain_group_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t pool,
                        double eps) {
  const int64_t length = pool * x.size(2);
  const Tensor unit = layer_norm(x.reshape({x.size(1) / pool, length}), length, {}, {}, eps);
  return unit.view(x.shape()) * per_channel(weight, x) + per_channel(bias, x);
}

Tensor group_norm_by_kernel(const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t pool,
                            double eps) {
  const Op op("group_norm", x, weight, bias);
  const Tensor y = empty_like(x);
  const auto one_for_each = [](const Tensor& like) {
    return empty(like.size(1), options_of(like));
  };
  const Tensor mean = one_for_each(x);
  const Tensor variance = one_for_each(x);
  const Tensor remainder = one_for_each(x);
  emit_fused(Opcode::group_norm, {view_of(y), view_of(mean), view_of(variance), view_of(remainder)},
             {view_of(x), view_of(weight), view_of(bias), Scalar(eps), Scalar(pool)});

  const auto rule = [=](const BackwardContext& context, const Tensor& x, const Tensor& weight,
                        const Tensor& bias, const Tensor& mean, const Tensor& variance,
                        const Tensor& remainder) {
    if (is_grad_enabled()) {
      return recorded_gradients(context, {x, weight, bias}, [&](const std::vector<Tensor>& in) {
        return plain_group_norm(in[0], in[1], in[2], pool, eps);
      });
    }
    const Tensor dy = context.grad_output().contiguous();
    std::vector gradients = {empty_like(x), one_for_each(x), one_for_each(x)};
    emit_fused(Opcode::group_norm_backward,
               {view_of(gradients[0]), view_of(gradients[1]), view_of(gradients[2])},
               {view_of(x), view_of(weight), view_of(dy), Scalar(eps), Scalar(pool), view_of(mean),
                view_of(variance), view_of(remainder)});
    return gradients;
  };
  return op.record(y, wrt_all({x, weight, bias}, rule, x, weight, bias, mean, variance, remainder));
}

}  // namespace

Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Op op("group_norm", x, weight, bias);
  require_floating(x);
  if (x.dim() < 2 || x.shape().last(x.dim() - 1).product() == 0 || num_groups < 1 ||
      x.size(1) % num_groups != 0) {
    fail<ShapeError>("{} is not [batch, channels, ...] with channels for {} equal groups.",
                     x.shape(), num_groups);
  }
  const int64_t channels = x.size(1);
  const int64_t count = x.size(0) * channels;
  const Tensor stacked =
      widened(x).contiguous().view({1, count, x.shape().last(x.dim() - 2).product()});
  const auto for_each_sample = [&](const char* name, const Tensor& given, double otherwise) {
    if (!given.defined()) return full(count, otherwise, options_of(stacked));
    require_shape(name, given, channels);
    require_one_device(x, given);
    return given.to(stacked.dtype()).expand({x.size(0), channels}).flatten();
  };
  const Tensor weights = for_each_sample("weight", weight, 1);
  const Tensor biases = for_each_sample("bias", bias, 0);
  const bool is_fused = count > 0 && count <= kMostNormFeatures &&
                        has_kernel(Opcode::group_norm, x) &&
                        has_kernel(Opcode::group_norm_backward, x);
  const Tensor y = (is_fused ? group_norm_by_kernel : plain_group_norm)(stacked, weights, biases,
                                                                        channels / num_groups, eps);
  return op.result(narrowed(y.view(x.shape()), x.dtype()));
}

}  // namespace wick::nn
