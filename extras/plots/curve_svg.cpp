// Drawing curves as SVG. A stretch is drawn from its low to its high, and one that holds a NaN or
// an infinity is marked with a dashed line. SVG's y grows downwards, as an axis's depth does.
#include <algorithm>
#include <array>
#include <cmath>
#include <wick/curve.hpp>

#include "axis.hpp"
#include "file.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

constexpr double kLeft = 80, kTop = 40, kWidth = 520, kHeight = 280;
constexpr double kBase = kTop + kHeight + 8;  // the horizontal axis, clear of the lowest value
constexpr double kLegendTop = kBase + 60, kLineHeight = 18;
constexpr std::array kColours = {"#c2410c", "#0369a1", "#15803d", "#a21caf",
                                 "#ca8a04", "#334155", "#06b6d4", "#f472b6"};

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

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     to_xml(text));
}

// Grid lines at round values, and marks at round numbers of steps.
std::string draw_axes(const Axis& axis, double steps) {
  std::string svg;
  for (const double tick : axis.ticks()) {
    const double y = kTop + kHeight * axis.depth(tick);
    svg += fmt::format("<path d='M{} {:.1f}h{}' stroke='#ddd'/>\n", kLeft, y, kWidth);
    svg += label(kLeft - 8, y + 4, "end", fmt::format("{:.10g}", tick));
  }
  svg += fmt::format("<path d='M{} {}h{}' stroke='#888'/>\n", kLeft, kBase, kWidth);
  for (const double tick : Axis{.low = 0, .high = steps}.ticks()) {
    if (tick != std::floor(tick)) continue;  // there is no step 0.5
    const double x = kLeft + kWidth * tick / steps;
    svg += fmt::format("<path d='M{:.1f} {}v4' stroke='#888'/>\n", x, kBase);
    svg += label(x, kBase + 18, "middle", fmt::format("{:.8g}", tick));
  }
  return svg;
}

// A stretch is drawn at its last step, counting from 1, so a loss that is recorded once an epoch
// appears where that epoch ends.
std::string draw_series(const Series& series, const std::vector<Curve::Stretch>& all,
                        const Axis& axis, double steps, const char* colour) {
  std::string svg;
  std::string line;
  std::string marks;
  const auto is_drawn = [&](size_t i) { return i < all.size() && !std::isnan(all[i].low); };
  const double spacing = kWidth * static_cast<double>(series.every) / steps;
  for (size_t i = 0; i < all.size(); ++i) {
    const int64_t last =
        std::min(static_cast<int64_t>(i + 1) * series.curve->stride(), series.curve->steps());
    const double x = kLeft + spacing * static_cast<double>(last);
    if (all[i].non_finite) marks += fmt::format("M{:.1f} {}v{}", x, kTop, kHeight);
    if (!is_drawn(i)) continue;
    const double top = kTop + kHeight * axis.depth(all[i].high);
    const double bottom = kTop + kHeight * axis.depth(all[i].low);
    const bool starts = i == 0 || !is_drawn(i - 1);
    line += fmt::format("{}{:.1f} {:.1f}", starts ? 'M' : 'L', x, top);
    if (bottom > top) line += fmt::format("V{:.1f}", bottom);
    if (starts && !is_drawn(i + 1)) {  // a line of one point would be invisible
      svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='2' fill='{}'/>\n", x, top, colour);
    }
  }
  if (!marks.empty()) {
    svg += fmt::format("<path stroke='{}' stroke-dasharray='4' d='{}'/>\n", colour, marks);
  }
  return svg +
         fmt::format("<path fill='none' stroke='{}' stroke-width='1.5' d='{}'/>\n", colour, line);
}

}  // namespace

void save_svg(const std::string& path, const std::vector<Series>& series,
              const ChartOptions& options) {
  if (series.empty() || series.size() > kColours.size()) {
    fail<ValueError>("{}: a chart holds 1 to {} curves, not {}.", path, kColours.size(),
                     series.size());
  }
  Axis axis{.is_log = options.log_scale};
  double steps = 1;
  std::vector<std::vector<Curve::Stretch>> stretches;
  for (const auto& [curve, every] : series) {
    if (every < 1) {
      fail<ValueError>("{}: {} cannot have a value every {} steps.", path, curve->name(), every);
    }
    axis.cover(stretches.emplace_back(curve->stretches()));
    steps = std::max(steps, static_cast<double>(curve->steps()) * static_cast<double>(every));
  }

  const std::string& first_name = series[0].curve->name();
  const std::string& title =
      series.size() == 1 && options.title.empty() ? first_name : options.title;
  std::string body = label(kLeft + kWidth / 2, kTop - 16, "middle", title) +
                     draw_axes(axis, steps) +
                     label(kLeft + kWidth / 2, kBase + 38, "middle", options.x_label);

  // The legend and any notes go under the chart, one per line, where they cannot hide a curve.
  double y = kLegendTop;
  const auto add_line = [&](const std::string& text) {
    body += label(kLeft + 28, y, "start", text);
    y += kLineHeight;
  };
  for (size_t i = 0; i < series.size(); ++i) {
    body += draw_series(series[i], stretches[i], axis, steps, kColours[i]);
    if (series.size() == 1 && title == first_name) continue;
    body += fmt::format("<path d='M{} {}h20' stroke='{}' stroke-width='3'/>\n", kLeft, y - 4,
                        kColours[i]);
    add_line(series[i].curve->name());
  }
  if (axis.misses_non_finite) add_line("dashes mark NaN or infinity");
  if (axis.misses_non_positive) add_line("values of 0 or less are drawn at the bottom");

  save_text(path, fmt::format(R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 {0}" )"
                              R"(font-family="sans-serif" font-size="13">)"
                              R"(<rect width="640" height="{0}" fill="white"/>)"
                              "\n{1}</svg>\n",
                              y - 8, body));
}

void Curve::save_svg(const std::string& path, const ChartOptions& options) const {
  data::save_svg(path, {*this}, options);
}

}  // namespace wick::data
