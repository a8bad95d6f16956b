// The formulas of the two distributions, in ordinary ops.
#include <cfloat>
#include <wick/distributions.hpp>
#include <wick/random.hpp>

#include "pointwise.hpp"

namespace wick::distributions {

namespace {

void require_classes(const Tensor& x) {
  require_floating(x);
  if (x.dim() == 0 || x.size(-1) == 0) fail<ShapeError>("{} has no classes.", x.shape());
}

constexpr double kLogRootTwoPi = 0.91893853320467274178;  // ln sqrt(2π)

}  // namespace

// As in multinomial, one check finds both a negative weight and a row of zeros.
Categorical::Categorical(const Tensor& probs) {
  const Op op("Categorical", probs);
  require_classes(probs);
  const Tensor p = probs / probs.abs().sum(-1, true);
  check_range(Opcode::check_value, p, 0.0, 1.0, p);
  // The derivative of ln p is 1 / p, which overflows where a softmax has underflowed. Multiplied by
  // that softmax's derivative of 0, it would give NaN. So a p that small gets no gradient.
  const double least = p.dtype() == DType::float16 ? 0x1p-14 : 1e-30;
  log_probs_ = op.result(where(p >= least, p, p.detach()).log());
}

Categorical Categorical::from_logits(const Tensor& logits) {
  const Op op("Categorical", logits);
  require_classes(logits);
  Categorical distribution;
  distribution.log_probs_ = op.result(logits.log_softmax(-1));
  // One check finds NaN, +inf and a row that is all -inf, since each makes the softmax NaN.
  const Tensor& log_probs = distribution.log_probs_;
  check_range(Opcode::check_value, log_probs.detach().exp(), 0.0, 1.0, log_probs);
  return distribution;
}

Tensor Categorical::sample(const Dims& sample_shape) const {
  const Tensor rows = log_probs_.detach().exp().reshape({-1, log_probs_.size(-1)});
  const Tensor draws = multinomial(rows, sample_shape.product(), /*replacement=*/true);
  return draws.t().reshape(
      concatenated(sample_shape, log_probs_.shape().first(log_probs_.dim() - 1)));
}

Tensor Categorical::log_prob(const Tensor& classes) const {
  const Op op("log_prob", classes);
  const Dims batch =
      broadcast_shapes(classes.shape(), log_probs_.shape().first(log_probs_.dim() - 1));
  const Tensor rows = log_probs_.expand(concatenated(batch, log_probs_.size(-1)));
  return op.result(rows.gather(-1, classes.expand(batch).unsqueeze(-1)).squeeze(-1));
}

// -sum p ln p. A class of probability 0 adds 0, though its logarithm is -inf.
Tensor Categorical::entropy() const { return -weigh(probs(), log_probs_).sum(-1); }

Normal::Normal(const Operand& loc, const Operand& scale) {
  const Op op("Normal", loc, scale);
  const DType dtype = at_least_float(result_type_of(loc, scale));
  const Device device = common_device(std::array{argument(loc), argument(scale)});
  const auto as_float = [&](const Operand& x) {
    return x.is_tensor() ? x.tensor().to(dtype) : full({}, x.scalar(), {dtype, device});
  };
  loc_ = copy_if_check_is_late(as_float(loc));
  scale_ = copy_if_check_is_late(as_float(scale));
  {
    const ErrorOrigin of_the_mean("Normal's loc");
    check_range(Opcode::check_value, loc_, -INFINITY, INFINITY, loc_);  // only NaN is outside
    const ErrorOrigin of_the_deviation("Normal's scale");
    check_range(Opcode::check_value, scale_, dtype == DType::float64 ? DBL_MIN : FLT_MIN, INFINITY,
                scale_);
  }
  const Dims shape = broadcast_shapes(loc_.shape(), scale_.shape());
  loc_ = loc_.expand(shape);
  scale_ = scale_.expand(shape);
}

Tensor Normal::rsample(const Dims& sample_shape) const {
  return loc_ + scale_ * randn(concatenated(sample_shape, loc_.shape()), options_of(loc_));
}

// The density is e^(-z^2 / 2) / (scale sqrt(2π)), where z = (value - loc) / scale.
Tensor Normal::log_prob(const Tensor& value) const {
  return -0.5 * ((value - loc_) / scale_).square() - scale_.log() - kLogRootTwoPi;
}

// The entropy is the expected value of -log_prob, and the expected value of z^2 is 1.
Tensor Normal::entropy() const { return 0.5 + kLogRootTwoPi + scale_.log(); }

}  // namespace wick::distributions
