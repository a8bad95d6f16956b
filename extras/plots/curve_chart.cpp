// Drawing a curve as text. A stretch is drawn from its low to its high, and one that holds a
// NaN or an infinity is marked.
#include <algorithm>
#include <cmath>
#include <ostream>
#include <wick/curve.hpp>

#include "axis.hpp"
#include "check.hpp"

namespace wick::data {
namespace {

using Stretch = Curve::Stretch;

// Merges neighbouring stretches, so that at most `count` remain.
std::vector<Stretch> downsample(const std::vector<Stretch>& stretches, size_t count) {
  std::vector<Stretch> joined(std::min(count, stretches.size()), {NAN, NAN, {}});
  for (size_t i = 0; i < stretches.size(); ++i) {
    Stretch& into = joined[i * joined.size() / stretches.size()];
    into.low = std::fmin(into.low, stretches[i].low);
    into.high = std::fmax(into.high, stretches[i].high);
    if (stretches[i].non_finite) into.non_finite = stretches[i].non_finite;
  }
  return joined;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Curve& curve) {
  constexpr int kRows = 8;
  const std::vector<Stretch> columns = downsample(curve.stretches(), 60);
  Axis axis;
  axis.cover(columns);
  if (std::isnan(axis.low)) return out << curve.name() << ": nothing finite to draw\n";
  const auto row_of = [&](double value) { return std::lround(axis.depth(value) * (kRows - 1)); };

  out << fmt::format("{} over {} steps\n", curve.name(), curve.steps());
  for (int row = 0; row < kRows; ++row) {
    std::string line =
        fmt::format("{:>10.3g} |", std::lerp(axis.high, axis.low, row / (kRows - 1.0)));
    for (const auto& [low, high, non_finite] : columns) {
      const bool hit = !std::isnan(low) && row_of(high) <= row && row <= row_of(low);
      line += hit ? '*' : ' ';
    }
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
  std::string base;
  for (const Stretch& column : columns) base += column.non_finite ? '!' : '-';
  if (base.find('!') != base.npos) base += "  ! is NaN or infinity";
  return out << fmt::format("{:>12}{}\n", '+', base);
}

}  // namespace wick::data
