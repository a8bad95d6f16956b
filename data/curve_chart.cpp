// Drawing a curve, as text or as SVG. A stretch is drawn from its low to its high, and one that
// holds a NaN or an infinity is marked.
#include <algorithm>
#include <cmath>
#include <ostream>
#include <wick/curve.hpp>

#include "file.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

using Stretch = Curve::Stretch;

// The vertical axis: the range of the finite values.
struct Axis {
  explicit Axis(const std::vector<Stretch>& stretches) {
    for (const Stretch& stretch : stretches) {
      low = std::fmin(low, stretch.low);
      high = std::fmax(high, stretch.high);
    }
  }

  // 0 at the top and 1 at the bottom. Halving first keeps the differences finite.
  double depth(double value) const {
    const double half_range = high / 2 - low / 2;
    return half_range > 0 ? (high / 2 - value / 2) / half_range : 1;
  }
  double value_at(double depth) const { return std::lerp(high, low, depth); }

  double low = NAN;  // fmin and fmax prefer any number to NaN
  double high = NAN;
};

// Joins neighbours, so that there are at most `count` stretches.
std::vector<Stretch> squeeze(const std::vector<Stretch>& stretches, size_t count) {
  std::vector<Stretch> joined(std::min(count, stretches.size()), {NAN, NAN, {}});
  for (size_t i = 0; i < stretches.size(); ++i) {
    Stretch& into = joined[i * joined.size() / stretches.size()];
    into.low = std::fmin(into.low, stretches[i].low);
    into.high = std::fmax(into.high, stretches[i].high);
    if (stretches[i].non_finite) into.non_finite = stretches[i].non_finite;
  }
  return joined;
}

std::string to_xml(std::string_view text) {
  if (!is_utf8(text)) fail<ValueError>("cannot save {}: it is not UTF-8 text.", quote(text));
  std::string xml;
  for (const unsigned char c : text) {
    if (c == '&' || c == '<' || c == '>') {
      xml += fmt::format("&#{};", int{c});
    } else {
      xml += static_cast<char>(c < ' ' ? ' ' : c);  // XML has no way to write a control character
    }
  }
  return xml;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Curve& curve) {
  constexpr int kRows = 8;
  const std::vector<Stretch> columns = squeeze(curve.stretches(), 60);
  const Axis axis(columns);
  if (std::isnan(axis.low)) return out << curve.name() << ": nothing finite to draw\n";
  const auto row_of = [&](double value) { return std::lround(axis.depth(value) * (kRows - 1)); };

  out << fmt::format("{} over {} steps\n", curve.name(), curve.steps());
  for (int row = 0; row < kRows; ++row) {
    std::string line = fmt::format("{:>10.3g} |", axis.value_at(row / (kRows - 1.0)));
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

void Curve::save_svg(const std::string& path) const {
  constexpr double kLeft = 80, kTop = 40, kWidth = 520, kHeight = 280;
  const std::vector<Stretch> all = stretches();
  const Axis axis(all);

  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" )"
      R"(font-size="13"><rect width="640" height="360" fill="white"/>)"
      "\n";
  const auto label = [&](double x, double y, const char* anchor, const std::string& text) {
    svg +=
        fmt::format("<text x='{}' y='{}' text-anchor='{}'>{}</text>\n", x, y, anchor, to_xml(text));
  };
  label(kLeft + kWidth / 2, kTop - 16, "middle", name_);
  label(kLeft, kTop + kHeight + 22, "start", "0");
  label(kLeft + kWidth, kTop + kHeight + 22, "end", fmt::format("{} steps", steps_));
  for (const double depth : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    const double y = kTop + kHeight * depth;
    svg += fmt::format("<path d='M{} {}h{}' stroke='#ddd'/>\n", kLeft, y, kWidth);
    label(kLeft - 8, y + 4, "end", fmt::format("{:.3g}", axis.value_at(depth)));
  }

  std::string line;
  std::string marks;
  const auto is_drawn = [&](size_t i) { return i < all.size() && !std::isnan(all[i].low); };
  const double spacing = kWidth * static_cast<double>(stride()) / static_cast<double>(steps_);
  for (size_t i = 0; i < all.size(); ++i) {
    const double x = kLeft + spacing * static_cast<double>(i);
    if (all[i].non_finite) marks += fmt::format("M{:.1f} {}v{}", x, kTop, kHeight);
    if (!is_drawn(i)) continue;
    const double top = kTop + kHeight * axis.depth(all[i].high);
    const double bottom = kTop + kHeight * axis.depth(all[i].low);
    const bool starts = i == 0 || !is_drawn(i - 1);
    line += fmt::format("{}{:.1f} {:.1f}", starts ? 'M' : 'L', x, top);
    if (bottom > top) line += fmt::format("V{:.1f}", bottom);
    if (starts && !is_drawn(i + 1)) {  // a line of one point would be invisible
      svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='2' fill='#c2410c'/>\n", x, top);
    }
  }
  if (!marks.empty()) {
    svg += fmt::format("<path stroke='#7c3aed' stroke-dasharray='4' d='{}'/>\n", marks);
    label(kLeft + kWidth / 2, kTop + kHeight + 22, "middle", "dashes mark NaN or infinity");
  }
  svg += fmt::format("<path fill='none' stroke='#c2410c' stroke-width='1.5' d='{}'/>\n", line);
  save_text(path, svg + "</svg>\n");
}

}  // namespace wick::data
