// Standardising columns, in ordinary ops, so that it runs on any device.
#include <wick/dataset.hpp>
#include <wick/modes.hpp>
#include <wick/ops.hpp>

#include "check.hpp"

namespace wick::data {

Standardizer Standardizer::fit(const Tensor& x) {
  if (x.dim() == 0 || x.size(0) == 0) {
    fail<ShapeError>("Standardizer: a tensor of shape {} has no rows to fit.", x.shape());
  }
  const NoGradGuard no_grad;
  // Rounding can give a constant column a tiny deviation, and dividing by it would make noise.
  const Tensor scale = where(x.amax(0) == x.amin(0), 1, x.std(0, {.correction = 0}));
  const Tensor mean = x.mean(0);
  if (!logical_and(mean.isfinite(), (scale + 1 / scale).isfinite()).all().item<bool>()) {
    fail<ValueError>("Standardizer: the data holds NaN, or values too large or small to square.");
  }
  return {mean, scale};
}

Tensor Standardizer::operator()(const Tensor& x) const { return (x - mean) / scale; }

Tensor Standardizer::invert(const Tensor& z) const { return z * scale + mean; }

}  // namespace wick::data
