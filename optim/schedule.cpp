// The built-in schedules. Each curve f(t) is applied as the ratio f(t) / f(t - 1).
//
// For a single schedule, the ratios multiply out to lr f(t). Setting the rate to lr f(t) directly
// would undo any other schedule, whereas two sets of ratios give lr f(t) g(t), in either order.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <wick/creation.hpp>
#include <wick/schedule.hpp>

#include "check.hpp"

namespace wick::optim {

namespace {

// Marks a Rule as one of the built-in ones below, which call no user code.
struct OwnRule : Schedule::Rule {};

void require_positive(const char* name, int64_t value) {
  if (value < 1) fail<ValueError>("a schedule's {} must be at least 1, not {}.", name, value);
}

Schedule::Rule step_rule(StepLROptions o) {
  require_positive("step_size", o.step_size);
  if (!(o.gamma >= 0)) fail<ValueError>("a schedule's gamma cannot be {}.", o.gamma);
  return [o](int64_t t, double present, double) {
    return t > 0 && t % o.step_size == 0 ? present * o.gamma : present;
  };
}

Schedule::Rule linear_rule(LinearLROptions o) {
  require_positive("total_iters", o.total_iters);
  if (!(o.start_factor > 0 && o.start_factor <= 1 && o.end_factor >= 0 && o.end_factor <= 1)) {
    fail<ValueError>(
        "LinearLR needs a start_factor in (0, 1] and an end_factor in [0, 1], not {} and {}.",
        o.start_factor, o.end_factor);
  }
  return [o](int64_t t, double present, double) {
    const auto factor = [&](int64_t at) {
      return std::lerp(o.start_factor, o.end_factor,
                       static_cast<double>(at) / static_cast<double>(o.total_iters));
    };
    if (t > o.total_iters) return present;
    return present * factor(t) / (t == 0 ? 1 : factor(t - 1));
  };
}

Schedule::Rule cosine_rule(CosineAnnealingLROptions o) {
  require_positive("T_max", o.T_max);
  if (!(o.eta_min >= 0)) fail<ValueError>("a schedule's eta_min cannot be {}.", o.eta_min);
  return [o](int64_t t, double present, double initial) {
    // (1 + cos a) / 2 = cos(a / 2)^2, which keeps its precision near the bottom.
    const auto height = [&](int64_t at) {
      return std::pow(
          std::cos(std::numbers::pi / 2 * static_cast<double>(at) / static_cast<double>(o.T_max)),
          2);
    };
    if (t == 0) return present;
    // At the minimum the height is 0, so a ratio would divide by 0. Add the increase instead.
    if (((t - 1) / o.T_max) % 2 == 1 && (t - 1) % o.T_max == 0)
      return present + (initial - o.eta_min) * height(t);
    return std::max(0.0, o.eta_min + (present - o.eta_min) * height(t) / height(t - 1));
  };
}

Schedule::Rule one_cycle_rule(OneCycleLROptions o) {
  require_positive("total_steps", o.total_steps);
  if (!(o.pct_start >= 0 && o.pct_start <= 1 && o.max_lr > 0 && o.div_factor > 0 &&
        o.final_div_factor > 0)) {
    fail<ValueError>(
        "OneCycleLR needs a pct_start from 0 to 1, and a positive max_lr and factors.");
  }
  return [o](int64_t t, double, double) {
    if (t > o.total_steps)
      fail<ValueError>("OneCycleLR was made for only {} steps.", o.total_steps);
    const auto anneal = [&](double from, double to, double done, double length) {
      const double part = length > 0 ? done / length : 1;
      const double eased = (1 - std::cos(std::numbers::pi * part)) / 2;
      return std::lerp(from, to, o.anneal_strategy == AnnealStrategy::cos ? eased : part);
    };
    const auto now = static_cast<double>(t);
    const auto last = static_cast<double>(o.total_steps - 1);
    const double peak = o.pct_start * (last + 1) - 1;
    const double first_lr = o.max_lr / o.div_factor;
    if (now <= peak) return anneal(first_lr, o.max_lr, now, peak);
    // The call after the last step goes past the end, where a straight line would be below 0.
    return std::max(anneal(o.max_lr, first_lr / o.final_div_factor, now - peak, last - peak), 0.0);
  };
}

}  // namespace

Schedule::Schedule(Optimizer& optimizer, Rule rule)
    : optimizer_(&optimizer), rule_(std::move(rule)) {
  for (size_t g = 0; g < optimizer.group_count(); ++g) {
    initial_.push_back(optimizer.initial_lr(g));
    const std::optional<double> resume_lr = optimizer.groups_[g].resume_lr;
    optimizer.set_lr(rule_(0, optimizer.lr(g), initial_[g]), g);
    optimizer.groups_[g].resume_lr = resume_lr;  // so that load_state_dict can undo step 0
  }
}

void Schedule::step() {
  if (optimizer_->group_count() != initial_.size()) {
    fail<ValueError>(
        "the optimizer got a new group after its schedule was made. Add the groups first.");
  }
  for (size_t g = 0; g < initial_.size(); ++g)
    optimizer_->set_lr(rule_(steps_ + 1, optimizer_->lr(g), initial_[g]), g);
  ++steps_;
}

StateDict Schedule::state_dict() const {
  StateDict state = {{"step", full({}, steps_, {DType::int64, Device::cpu()})}};
  for (size_t g = 0; g < initial_.size(); ++g) {
    state.set(optimizer_->group_name(g) + ".initial_lr",
              full({}, initial_[g], {DType::float64, Device::cpu()}));
  }
  return state;
}

void Schedule::check_state_dict(const StateDict& state) const {
  state.require_same_layout(state_dict());
  for (const auto& [name, value] : state) {
    const auto number = value.item<double>();
    if (!(number >= 0 && number < 1e15))
      fail<ValueError>("a schedule's '{}' cannot be {}.", name, number);
  }
}

// A resumed schedule took its step 0 in the earlier run, and the saved rate includes that step. If
// the optimizer was loaded first, constructing the schedule has applied step 0 again: a warm-up
// from 0.1 has turned a saved 0.55 into 0.055. So the rate is reset to the loaded one. A rate from
// set_lr is left alone, since only a rate from the optimizer's saved state is known to include
// step 0.
void Schedule::load_state_dict(const StateDict& state) {
  check_state_dict(state);
  steps_ = state["step"].item<int64_t>();
  for (size_t g = 0; g < initial_.size(); ++g) {
    initial_[g] = state[optimizer_->group_name(g) + ".initial_lr"].item<double>();
    detail::OptimizerGroup& group = optimizer_->groups_[g];
    group.initial_lr = initial_[g];
    group.lr = group.resume_lr.value_or(group.lr);
  }
}

StepLR::StepLR(Optimizer& optimizer, StepLROptions options)
    : Schedule(optimizer, OwnRule{step_rule(options)}) {}

LinearLR::LinearLR(Optimizer& optimizer, LinearLROptions options)
    : Schedule(optimizer, OwnRule{linear_rule(options)}) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, CosineAnnealingLROptions options)
    : Schedule(optimizer, OwnRule{cosine_rule(options)}) {}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t t)> factor)
    : Schedule(optimizer, [factor = std::move(factor)](int64_t t, double, double initial) {
        return initial * factor(t);
      }) {}

ExponentialLR::ExponentialLR(Optimizer& optimizer, ExponentialLROptions options)
    : Schedule(optimizer, OwnRule{step_rule({.step_size = 1, .gamma = options.gamma})}) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, OneCycleLROptions options)
    : Schedule(optimizer, OwnRule{one_cycle_rule(options)}) {}

}  // namespace wick::optim

bool wick::detail::is_own_schedule(const optim::Schedule& schedule) {
  return schedule.rule_.target<optim::OwnRule>() != nullptr;
}
