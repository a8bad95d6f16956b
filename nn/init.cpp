// The initialisers. init.hpp has the reasoning.
#include <cmath>
#include <wick/init.hpp>

#include "pointwise.hpp"
#include "random.hpp"

namespace wick::nn::init {

namespace {

Tensor overwrite(const Tensor& x, const Operand& values) {
  const NoGradGuard no_grad;
  return x.copy_(values);
}

// The fan-in or the fan-out. For a convolution, that is the channels times the kernel's size.
double fan(const Tensor& weight, Fan mode) {
  if (weight.dim() < 2)
    fail<ShapeError>("a weight of shape {} has no fan-in and fan-out.", weight.shape());
  const int64_t positions = weight.shape().last(weight.dim() - 2).product();
  return static_cast<double>(
      std::max<int64_t>(weight.size(mode == Fan::in ? 1 : 0) * positions, 1));
}

double xavier_deviation(const Tensor& weight, double gain) {
  return gain * std::sqrt(2 / (fan(weight, Fan::in) + fan(weight, Fan::out)));
}

double kaiming_deviation(const Tensor& weight, KaimingOptions options) {
  return std::sqrt(2 / (1 + options.a * options.a) / fan(weight, options.mode));
}

// A uniform draw from [-b, b] has the variance b^2 / 3.
Tensor uniform_with_deviation(const Tensor& weight, double deviation) {
  return uniform_(weight, -std::sqrt(3.0) * deviation, std::sqrt(3.0) * deviation);
}

// Gram-Schmidt, done recursively so that the work is in matmuls: orthonormalize the top half of the
// rows, subtract from the bottom half its projection onto them, and orthonormalize the bottom half.
// The projection is subtracted twice, to remove what rounding left the first time.
void orthonormalize_(const Tensor& rows) {
  const int64_t count = rows.size(0);
  if (count == 1) rows /= rows.norm();
  if (count <= 1) return;
  const Tensor top = rows.narrow(0, 0, count / 2);
  const Tensor bottom = rows.narrow(0, count / 2, count - count / 2);
  orthonormalize_(top);
  for (int pass = 0; pass < 2; ++pass) bottom -= matmul(matmul(bottom, top.t()), top);
  orthonormalize_(bottom);
}

}  // namespace

Tensor constant_(const Tensor& x, Scalar value) { return overwrite(x, value); }

Tensor uniform_(const Tensor& x, double low, double high) {
  const Op op("uniform_", x);
  require_floating(x, "Make the tensor with a floating dtype.");
  if (!(low <= high && std::isfinite(high - low))) {
    fail<ValueError>("[{}, {}) is no finite range.", low, high);
  }
  const DType math = compute_type(x.dtype());
  for (const double bound : {low, high}) require_fits(bound, x.dtype());
  require_fits(high - low, math);

  const auto [least, greatest] =
      low < high ? representable_within(low, high, x.dtype()) : std::pair(low, low);
  const auto formula = [](auto offset, auto start, auto lower, auto upper) {
    return minimum(maximum(start + offset, lower), upper);
  };
  const Tensor offsets = (high - low) * rand_like(x, {math});
  return op.result(
      overwrite(x, evaluate(formula, math, offsets, Scalar(low), Scalar(least), Scalar(greatest))));
}

Tensor normal_(const Tensor& x, double mean, double std) {
  const Op op("normal_", x);
  require_floating(x, "Make the tensor with a floating dtype.");
  if (!(std >= 0)) fail<ValueError>("a deviation cannot be {}.", std);
  return op.result(overwrite(x, mean + std * randn_like(x, {compute_type(x.dtype())})));
}

Tensor xavier_uniform_(const Tensor& weight, double gain) {
  return uniform_with_deviation(weight, xavier_deviation(weight, gain));
}

Tensor xavier_normal_(const Tensor& weight, double gain) {
  return normal_(weight, 0, xavier_deviation(weight, gain));
}

Tensor kaiming_uniform_(const Tensor& weight, KaimingOptions options) {
  return uniform_with_deviation(weight, kaiming_deviation(weight, options));
}

Tensor kaiming_normal_(const Tensor& weight, KaimingOptions options) {
  return normal_(weight, 0, kaiming_deviation(weight, options));
}

Tensor orthogonal_(const Tensor& weight, double gain) {
  const Op op("orthogonal_", weight);
  require_floating(weight, "Make the weight with a floating dtype.");
  if (weight.dim() < 2) fail<ShapeError>("a weight of shape {} is no matrix.", weight.shape());
  const int64_t rows = weight.size(0);
  const int64_t columns = weight.shape().last(weight.dim() - 1).product();
  const Tensor q =
      randn({std::min(rows, columns), std::max(rows, columns)}, {DType::float64, weight.device()});
  orthonormalize_(q);
  return op.result(overwrite(weight, gain * (rows > columns ? q.t() : q).reshape(weight.shape())));
}

}  // namespace wick::nn::init
