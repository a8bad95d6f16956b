// Curve: a value over the steps of a run, such as the loss, to print or to save as a picture.
//
//   data::Curve curve("loss");
//   for (auto [x, y] : batches) curve.add(step(x, y));
//   std::cout << curve;
//
// The values stay on their device until the curve is drawn, so `add` never waits. Its memory is
// fixed: when that is full it drops every other point, and from then on keeps half as many.
#pragma once

#include <wick/state_dict.hpp>

namespace wick::data {

class Curve {
 public:
  explicit Curve(std::string name);

  void add(const Tensor& value);  // one element

  const std::string& name() const { return name_; }
  int64_t steps() const { return steps_; }
  int64_t stride() const;              // steps from one kept value to the next
  std::vector<double> values() const;  // those of steps 0, stride, 2 * stride, ...

  void save_svg(const std::string& path) const;

  // So that it can be part of a Checkpoint.
  StateDict state_dict() const;
  void check_state_dict(const StateDict& state) const;
  void load_state_dict(const StateDict& state);

 private:
  std::string name_;
  Tensor kept_;
  int64_t steps_ = 0;
};

std::ostream& operator<<(std::ostream& out, const Curve& curve);  // a small chart, in text

}  // namespace wick::data
