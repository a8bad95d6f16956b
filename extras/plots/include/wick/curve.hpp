// Curve: a value over the steps of a run, such as the loss, to print or to save as a picture.
//
//   data::Curve curve("loss");
//   for (auto [x, y] : batches) curve.add(step(x, y));
//   std::cout << curve;
//
// The values stay on their device until the curve is drawn, so `add` never waits. A curve's memory
// is fixed: when it is full, neighbouring steps are merged into *stretches*. A stretch keeps its
// minimum, its maximum and any NaN, so one bad step in a million still shows.
#pragma once

#include <wick/state_dict.hpp>

namespace wick::data {

// How `save_svg` draws.
struct ChartOptions {
  std::string title{};            // by default, the name of a curve that is drawn alone
  std::string x_label = "steps";  // what the horizontal axis counts
  bool log_scale = false;         // for the values; any of 0 or less are drawn at the bottom
};

// A named series of values. The name is the title of its chart, or its entry in a legend.
class Curve {
 public:
  explicit Curve(std::string name);

  void add(const Tensor& value);  // one element
  void add(double value);         // a number that is on the host already

  const std::string& name() const { return name_; }  // as given to the constructor
  int64_t steps() const { return steps_; }           // how many values were added
  int64_t stride() const;                            // steps in a stretch

  // The summary of `stride` consecutive steps.
  struct Stretch {
    double low;  // the least finite value; NaN if there is none
    double high;
    std::optional<double> non_finite;  // a NaN or an infinity that it holds
  };

  std::vector<Stretch> stretches() const;  // at most 512, from steps 0, stride, 2 * stride, ...

  // The most extreme value of each stretch: a NaN or an infinity if it has one, or else the value
  // that lies furthest from the curve's median.
  std::vector<double> values() const;

  // Draws this curve alone, with each stretch's range, and a mark for any NaN or infinity.
  void save_svg(const std::string& path, const ChartOptions& options = {}) const;

  // These let a Curve be part of a Checkpoint.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;
  void load_state_dict(const StateDict& state);

 private:
  Tensor extremes() const;  // of all the steps, the recent ones included
  void finish_step();

  std::string name_;
  Tensor extremes_;  // a row for each stretch of the first `folded_` steps
  Tensor recent_;    // the values of the later steps
  int64_t folded_ = 0;
  int64_t steps_ = 0;
};

std::ostream& operator<<(std::ostream& out, const Curve& curve);  // a small chart, in text

// One of the curves of a chart. A validation loss that is added once in an epoch of 469 steps lines
// up with the loss of each step as {validation, 469}.
struct Series {
  Series(const Curve& its_curve, int64_t steps_per_value = 1)
      : curve(&its_curve), every(steps_per_value) {}

  const Curve* curve;
  int64_t every;
};

// Draws up to 8 curves on the same axes, with their names as the legend:
//
//   data::save_svg("loss.svg", {training, validation}, {.x_label = "epochs", .log_scale = true});
void save_svg(const std::string& path, const std::vector<Series>& series,
              const ChartOptions& options = {});

}  // namespace wick::data
