// The one schedule that follows a metric and not the count of steps.
//
// With a fixed rate, the noise of the batches keeps the parameters bouncing around a minimum, and
// the loss levels off above it. That plateau is the sign that a smaller rate would get closer.
#include <algorithm>
#include <cmath>
#include <wick/creation.hpp>
#include <wick/schedule.hpp>

#include "check.hpp"

namespace wick::optim {

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options)
    : optimizer_(&optimizer),
      options_(options),
      best_(options.mode == PlateauMode::min ? INFINITY : -INFINITY) {
  if (!(options.factor >= 0 && options.factor < 1)) {
    fail<ValueError>("ReduceLROnPlateau needs a factor in [0, 1), not {}.", options.factor);
  }
}

void ReduceLROnPlateau::step(double metric) {
  // A relative margin uses |best|, so that it is positive for a negative metric too.
  const bool is_relative = options_.threshold_mode == ThresholdMode::rel && std::isfinite(best_);
  const double margin = options_.threshold * (is_relative ? std::fabs(best_) : 1);
  const bool improves =
      options_.mode == PlateauMode::min ? metric < best_ - margin : metric > best_ + margin;
  if (improves) best_ = metric;
  bad_steps_ = improves || cooling_ > 0 ? 0 : bad_steps_ + 1;
  cooling_ = std::max<int64_t>(cooling_ - 1, 0);
  if (bad_steps_ <= options_.patience) return;

  for (size_t g = 0; g < optimizer_->group_count(); ++g) {
    const double lower = std::max(optimizer_->lr(g) * options_.factor, options_.min_lr);
    if (optimizer_->lr(g) - lower > options_.eps) optimizer_->set_lr(lower, g);
  }
  bad_steps_ = 0;
  cooling_ = options_.cooldown;
}

StateDict ReduceLROnPlateau::state_dict() const {
  return {{"best", full({}, best_, {DType::float64, Device::cpu()})},
          {"num_bad_epochs", full({}, bad_steps_, {DType::int64, Device::cpu()})},
          {"cooldown_counter", full({}, cooling_, {DType::int64, Device::cpu()})}};
}

void ReduceLROnPlateau::check_state_dict(const StateDict& state) const {
  state.require_same_layout(state_dict());
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  check_state_dict(state);
  best_ = state["best"].item<double>();
  bad_steps_ = std::min(state["num_bad_epochs"].item<int64_t>(), options_.patience);
  cooling_ = std::max<int64_t>(state["cooldown_counter"].item<int64_t>(), 0);
}

}  // namespace wick::optim
