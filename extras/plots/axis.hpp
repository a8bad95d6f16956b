// The axis of a chart: the range that it covers, where a value lies on it, and where its ticks go.
#pragma once

#include <cmath>
#include <wick/curve.hpp>

namespace wick::data {

struct Axis {
  void cover(const std::vector<Curve::Stretch>& stretches);  // widens the range to include these
  double depth(double value) const;                          // 0 at the top and 1 at the bottom
  std::vector<double> ticks() const;                         // round values within the range

  double low = NAN;  // NaN until `cover` sees a value
  double high = NAN;
  bool is_log = false;
  bool misses_non_finite = false;    // `cover` saw a NaN or an infinity
  bool misses_non_positive = false;  // `cover` saw a value of 0 or less, on a log scale
};

}  // namespace wick::data
