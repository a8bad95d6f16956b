// Choosing round tick values. Cutting 0.31..2.27 into quarters gives 0.31, 0.8, 1.29, ..., which
// make a chart hard to read. So the step is rounded up to 1, 2 or 5 times a power of ten, and the
// ticks are its multiples: 0.5, 1, 1.5, 2. On a log scale, the ticks are powers of ten.
#include "axis.hpp"

#include <algorithm>

namespace wick::data {
namespace {

constexpr int kMostSteps = 8;

// The multiples of a round step that lie in low..high.
std::vector<double> round_values(double low, double high, double smallest_step = 0) {
  const double rough = std::max(high / kMostSteps - low / kMostSteps, smallest_step);
  // A curve that is flat, or flat except for rounding error, has no range to divide.
  if (!std::isnormal(rough) || rough < std::abs(high) * 1e-9) return {low};
  const double power = std::pow(10.0, std::floor(std::log10(rough)));
  const double digit = rough / power;
  const double step = power * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);

  constexpr double kSlack = 1e-6;  // 0.3 / 0.1 is 2.9999999999999996, but 0.3 still needs a tick
  std::vector<double> values;
  for (auto n = std::llround(std::ceil(low / step - kSlack));
       static_cast<double>(n) <= high / step + kSlack; ++n) {
    values.push_back(static_cast<double>(n) * step);
  }
  return values;
}

}  // namespace

void Axis::cover(const std::vector<Curve::Stretch>& stretches) {
  for (const Curve::Stretch& stretch : stretches) {
    misses_non_finite |= stretch.non_finite.has_value();
    for (const double value : {stretch.low, stretch.high}) {
      if (is_log && value <= 0) {
        misses_non_positive = true;
      } else {
        low = std::fmin(low, value);  // fmin and fmax prefer any number to NaN
        high = std::fmax(high, value);
      }
    }
  }
}

double Axis::depth(double value) const {
  if (is_log && value <= 0) return 1;
  // Halving keeps the differences finite, even from -1e308 to 1e308.
  const auto place = [&](double x) { return is_log ? std::log10(x) : x / 2; };
  const double range = place(high) - place(low);
  return range > 0 ? (place(high) - place(value)) / range : 1;
}

std::vector<double> Axis::ticks() const {
  if (std::isnan(low)) return {};
  if (!is_log || high / 10 < low) return round_values(low, high);

  // A range of under three decades has too few powers of ten, so add 2 and 5 times each power.
  std::vector<double> values;
  const bool is_wide = high / 1000 >= low;
  for (const double exponent : round_values(std::floor(std::log10(low)), std::log10(high), 1)) {
    for (const double digit : {1, 2, 5}) {
      const double value = digit * std::pow(10.0, exponent);
      if ((digit == 1 || !is_wide) && low <= value && value <= high) values.push_back(value);
    }
  }
  return values;
}

}  // namespace wick::data
