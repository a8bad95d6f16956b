// Downsampling a curve into fixed memory without losing its spikes.
//
// Keeping every other value would be simplest, but a spike may last only one step. So each stretch
// of consecutive steps keeps its minimum and maximum. With room for four stretches:
//
//   values   3 2 9 2 1 1 2 0
//   highs    3   9   1   2
//   lows     2   2   1   0
//
// A minimum is kept as the maximum of -x, so that a single op, the maximum, merges two stretches. A
// NaN would win that maximum and hide a spike beside it, so the finite values get a second pair of
// columns. A stretch's row is [x, -x, finite x, finite -x], with -infinity for "no value".
//
// Read next: curve_chart.cpp and curve_svg.cpp, which draw the stretches.
#include <algorithm>
#include <cmath>
#include <wick/creation.hpp>
#include <wick/curve.hpp>
#include <wick/ops.hpp>

#include "check.hpp"

namespace wick::data {
namespace {

constexpr int64_t kCapacity = 512;
constexpr int64_t kColumns = 4;

int64_t stride_after(int64_t steps) {
  int64_t stride = 1;
  while ((steps - 1) / stride >= kCapacity) stride *= 2;
  return stride;
}

int64_t stretches_after(int64_t steps) {
  return (steps + stride_after(steps) - 1) / stride_after(steps);
}

Tensor rows_of(const Tensor& values) {  // [n] to [n, kColumns]
  const Tensor both = stack({values, -values}, 1);
  return cat({both, where(both.isfinite(), both, -HUGE_VAL)}, 1);
}

Tensor join(const Tensor& rows, int64_t neighbours) {
  return rows.view({-1, neighbours, kColumns}).amax(1);
}

// Pads `rows` to [kCapacity, kColumns] with "no value", so that they start at row `first`.
Tensor pad_rows(const Tensor& rows, int64_t first) {
  Tensor all = full({kCapacity, kColumns}, -HUGE_VAL, {rows.dtype(), rows.device()});
  all.narrow(0, first, rows.size(0)).copy_(rows);
  return all;
}

}  // namespace

Curve::Curve(std::string name)
    : name_(std::move(name)),
      extremes_(full({kCapacity, kColumns}, -HUGE_VAL, {.dtype = DType::float64})),
      recent_(zeros({kCapacity}, {.dtype = DType::float64})) {}

int64_t Curve::stride() const { return stride_after(steps_); }

// A step costs one copy. The ops that find the extremes run once for a block of kCapacity steps.
void Curve::add(const Tensor& value) {
  if (value.numel() != 1) {
    fail<ShapeError>("Curve: {} must be one number, but its shape is {}.", name_, value.shape());
  }
  recent_ = recent_.to(value.device());
  recent_[steps_ % kCapacity].copy_(value.detach().reshape({}));
  finish_step();
}

void Curve::add(double value) {
  recent_[steps_ % kCapacity].fill_(value);
  finish_step();
}

void Curve::finish_step() {
  if (++steps_ % kCapacity == 0) {
    extremes_ = extremes();
    folded_ = steps_;
  }
}

// The lengths of blocks and stretches are both powers of two, so a block either is a whole number
// of stretches or lies within one stretch. The recent steps start in mid-block only after a load.
Tensor Curve::extremes() const {
  Tensor earlier = extremes_.to(recent_.device());
  if (steps_ == folded_) return earlier;
  if (stride() > stride_after(folded_)) earlier = pad_rows(join(earlier, 2), 0);

  const int64_t offset = folded_ % kCapacity;
  const Tensor block = pad_rows(rows_of(recent_.narrow(0, offset, steps_ - folded_)), offset);
  const Tensor joined = join(block, std::min(stride(), kCapacity));
  return maximum(earlier, pad_rows(joined, (folded_ - offset) / stride()));
}

std::vector<Curve::Stretch> Curve::stretches() const {
  const std::vector<double> rows = extremes().to_vector<double>();
  std::vector<Stretch> all(stretches_after(steps_), {NAN, NAN, {}});
  for (size_t i = 0; i < all.size(); ++i) {
    const double* row = &rows[i * kColumns];
    if (std::isfinite(row[2])) all[i] = {-row[3], row[2], {}};
    if (!std::isfinite(row[1])) all[i].non_finite = -row[1];
    if (!std::isfinite(row[0])) all[i].non_finite = row[0];
  }
  return all;
}

std::vector<double> Curve::values() const {
  const std::vector<Stretch> all = stretches();
  std::vector<double> middles;
  for (const auto& [low, high, non_finite] : all) {
    if (!std::isnan(low)) middles.push_back(low / 2 + high / 2);
  }
  std::ranges::sort(middles);
  const double median = middles.empty() ? 0 : middles[middles.size() / 2];

  std::vector<double> values(all.size());
  std::ranges::transform(all, values.begin(), [&](const Stretch& one) {
    return one.non_finite.value_or(one.high - median > median - one.low ? one.high : one.low);
  });
  return values;
}

StateDict Curve::state_dict() const {
  return {{"extremes", extremes()}, {"steps", scalar_tensor(steps_, {.device = Device::cpu()})}};
}

// A state has a row of "extremes" for each stretch or, in an older format, one of its "values".
void Curve::check_state_dict(const StateDict& state) const {
  const bool has_values = state.contains("values");
  const char* name = has_values ? "values" : "extremes";
  state.require_same_layout({{name, has_values ? recent_ : extremes_},
                             {"steps", scalar_tensor(0, {.device = Device::cpu()})}});
  const Tensor& steps = state["steps"];
  if (state[name].dtype() != DType::float64 || steps.dtype() != DType::int64) {
    fail<DTypeError>("a curve needs float64 values and an int64 count of steps.");
  }
  if (const auto count = steps.item<int64_t>(); count < 0 || count > int64_t{1} << 60) {
    fail<ValueError>("a curve cannot have {} steps.", count);
  }
}

void Curve::load_state_dict(const StateDict& state) {
  check_state_dict(state);
  const auto steps = state["steps"].item<int64_t>();
  const Tensor rows = state.contains("values") ? rows_of(state["values"]) : state["extremes"];
  extremes_ = pad_rows(rows.narrow(0, 0, stretches_after(steps)), 0);
  folded_ = steps_ = steps;
}

}  // namespace wick::data
