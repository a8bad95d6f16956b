// Standardising columns, in ordinary ops, so that it runs on any device.
#include <cfloat>
#include <wick/dataset.hpp>
#include <wick/modes.hpp>
#include <wick/ops.hpp>

#include "check.hpp"

namespace wick::data {

// 0.1 + 0.2 and 0.3 differ in their last bit. Dividing by so small a deviation would amplify
// rounding error into signal, so a column counts as constant if its range is within a few rounding
// errors of its magnitude. Columns are mapped to [0, 1] before their variance is taken, so that
// the squares neither underflow nor overflow.
std::pair<Tensor, Tensor> detail::moments(const Tensor& x) {
  const NoGradGuard no_grad;
  const Tensor low = x.amin(0);
  const Tensor range = x.amax(0) - low;
  if (!range.isfinite().all().item<bool>()) {
    fail<ValueError>(
        "cannot standardize data that holds NaN, or values too far apart to subtract.");
  }
  // Spreadsheets write doubles with 15 digits.
  const double rounding = x.dtype() == DType::float64 ? 1e-14 : 2 * FLT_EPSILON;
  const Tensor unit = (x - low) / where(range == 0, 1, range);
  return {low + range * unit.mean(0),
          where(range <= rounding * low.abs(), 0, range * unit.std(0, {.correction = 0}))};
}

Standardizer Standardizer::fit(const Tensor& x) {
  if (x.dim() == 0 || x.size(0) == 0) {
    fail<ShapeError>("Standardizer: a tensor of shape {} has no rows to fit.", x.shape());
  }
  const auto [mean, deviation] = detail::moments(x);
  return {mean, where(deviation == 0, 1, deviation)};
}

Tensor Standardizer::operator()(const Tensor& x) const { return (x - mean) / scale; }

Tensor Standardizer::invert(const Tensor& z) const { return z * scale + mean; }

}  // namespace wick::data
