// Schedules: learning rates that change as training goes on.
//
//   optim::CosineAnnealingLR schedule(adam, {.T_max = epochs});
//   for (...) { train_one_epoch(); schedule.step(); }
//
// As in PyTorch, a schedule works out each rate from the one before, so several can act on one
// optimizer: a warm-up times a decay, say. The optimizer must outlive its schedules.
#pragma once

#include <wick/optim.hpp>

namespace wick::optim {

class Schedule {
 public:
  // The rate at step t, from 0, given the present one and the one before any schedule was made.
  using Rule = std::function<double(int64_t t, double present, double initial)>;

  Schedule(Optimizer& optimizer, Rule rule);  // sets the rates of step 0 at once

  void step();
  int64_t steps() const { return steps_; }

  // The rates themselves are in the optimizer's state. That may be loaded before or after the
  // schedule is made, and before or after the schedule's own.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;
  void load_state_dict(const StateDict& state);

 private:
  Optimizer* optimizer_;
  Rule rule_;
  std::vector<double> initial_;
  int64_t steps_ = 0;
};

struct StepLROptions {
  int64_t step_size = 0;  // must be given
  double gamma = 0.1;
};

// Multiplies the rate by gamma every step_size steps.
struct StepLR : Schedule {
  StepLR(Optimizer& optimizer, StepLROptions options);
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};

// Scales the rate by a factor that moves in a straight line, and then stays.
struct LinearLR : Schedule {
  explicit LinearLR(Optimizer& optimizer, LinearLROptions options = {});
};

struct CosineAnnealingLROptions {
  int64_t T_max = 0;  // must be given
  double eta_min = 0;
};

// Half a cosine, down to eta_min at step T_max. Past that it rises again.
struct CosineAnnealingLR : Schedule {
  CosineAnnealingLR(Optimizer& optimizer, CosineAnnealingLROptions options);
};

// The initial rate times factor(t). Unlike the others, it overrides what another schedule did.
struct LambdaLR : Schedule {
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t t)> factor);
};

}  // namespace wick::optim
