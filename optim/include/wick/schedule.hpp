// Schedules: learning rates that change as training goes on.
//
//   optim::CosineAnnealingLR schedule(adam, {.T_max = epochs});
//   for (...) { train_one_epoch(); schedule.step(); }
//
// As in PyTorch, a schedule computes each rate from the previous one, so several can act on one
// optimizer, such as a warm-up times a decay. The optimizer must outlive its schedules.
#pragma once

#include <wick/optim.hpp>

namespace wick::optim {
class Schedule;
}  // namespace wick::optim

namespace wick::detail {
bool is_own_schedule(const optim::Schedule& schedule);  // it calls no function of the user's
}  // namespace wick::detail

namespace wick::optim {

// Sets the learning rate of each of an optimizer's groups by a Rule: your own, or a subclass's.
class Schedule {
 public:
  // Returns the rate at step t, counted from 0. It is given the present rate, and the initial rate
  // from before any schedule was made.
  using Rule = std::function<double(int64_t t, double present, double initial)>;

  Schedule(Optimizer& optimizer, Rule rule);  // sets the rates of step 0 at once

  void step();  // moves to the next rate; call it after the optimizer's step
  int64_t steps() const { return steps_; }  // how often `step` has been called

  // The rates themselves are in the optimizer's state. The optimizer may be loaded before or after
  // the schedule is made, and before or after the schedule is loaded.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;
  void load_state_dict(const StateDict& state);

 private:
  friend bool detail::is_own_schedule(const Schedule& schedule);

  Optimizer* optimizer_;
  Rule rule_;
  std::vector<double> initial_;
  int64_t steps_ = 0;
};

// {.step_size = 30, .gamma = 0.1} leaves a tenth of the rate after every 30 steps.
struct StepLROptions {
  int64_t step_size = 0;  // must be given
  double gamma = 0.1;
};

// Multiplies the rate by gamma every step_size steps.
struct StepLR : Schedule {
  StepLR(Optimizer& optimizer, StepLROptions options);
};

// After t steps, the rate is gamma^t times the initial rate.
struct ExponentialLROptions {
  double gamma = -1;  // must be given
};

// Multiplies the rate by gamma at every step.
struct ExponentialLR : Schedule {
  ExponentialLR(Optimizer& optimizer, ExponentialLROptions options);
};

// The factor goes from start to end in total_iters steps. From a small start, that is a warm-up.
struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};

// Scales the rate by a factor that changes linearly, and then stays constant.
struct LinearLR : Schedule {
  explicit LinearLR(Optimizer& optimizer, LinearLROptions options = {});
};

// T_max is usually the length of the run, in calls of `step`.
struct CosineAnnealingLROptions {
  int64_t T_max = 0;  // must be given
  double eta_min = 0;
};

// The rate follows half a cosine, down to eta_min at step T_max. After that it rises again.
struct CosineAnnealingLR : Schedule {
  CosineAnnealingLR(Optimizer& optimizer, CosineAnnealingLROptions options);
};

// The initial rate times factor(t). Unlike the others, it overrides what another schedule did.
struct LambdaLR : Schedule {
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t t)> factor);
};

// The shape of OneCycleLR's rise, and of its fall.
enum class AnnealStrategy : std::uint8_t { cos, linear };

// It is usually stepped after every batch, so total_steps is the epochs times their batches.
struct OneCycleLROptions {
  double max_lr = 0;        // must be given
  int64_t total_steps = 0;  // must be given; a step past these is an error
  double pct_start = 0.3;   // the fraction of the steps in which the rate rises
  AnnealStrategy anneal_strategy = AnnealStrategy::cos;
  double div_factor = 25;         // the rate starts at max_lr / div_factor
  double final_div_factor = 1e4;  // and ends at that start / final_div_factor
};

// The rate rises to max_lr, and then falls far below its start. This overrides the optimizer's rate
// and any other schedule. Unlike PyTorch's, it does not change the momentum.
struct OneCycleLR : Schedule {
  OneCycleLR(Optimizer& optimizer, OneCycleLROptions options);
};

enum class PlateauMode : std::uint8_t { min, max };  // min for a loss, max for an accuracy

// Whether the threshold is relative to the best metric's magnitude, or absolute.
enum class ThresholdMode : std::uint8_t { rel, abs };

// What counts as a plateau, and how far the rate then falls.
struct ReduceLROnPlateauOptions {
  PlateauMode mode = PlateauMode::min;  // whether a lower metric is better, or a higher
  double factor = 0.1;
  int64_t patience = 10;    // how many steps without improvement are tolerated
  double threshold = 1e-4;  // a smaller improvement does not count
  ThresholdMode threshold_mode = ThresholdMode::rel;
  int64_t cooldown = 0;  // steps after a reduction that are not counted
  double min_lr = 0;
  double eps = 1e-8;  // a smaller reduction is not made
};

// Multiplies the rate by a factor whenever a metric, such as the validation loss, stops improving.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, ReduceLROnPlateauOptions options = {});

  void step(double metric);  // NaN is no improvement
  void step(const Tensor& metric) { step(metric.item<double>()); }

  // For a Checkpoint: the best metric so far, and the counts of steps since.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;
  void load_state_dict(const StateDict& state);

 private:
  Optimizer* optimizer_;
  ReduceLROnPlateauOptions options_;
  double best_;
  int64_t bad_steps_ = 0;
  int64_t cooling_ = 0;  // steps of the cooldown that are left
};

}  // namespace wick::optim
