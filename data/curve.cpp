// Keeping a curve in fixed memory, and drawing it. NaN and infinity are drawn as gaps.
//
// With room for four, the steps kept would be 0 1 2 3, then 0 2 4 6, then 0 4 8 12. They are always
// evenly spaced, and the count of steps alone says which they are.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ostream>
#include <wick/creation.hpp>
#include <wick/curve.hpp>

#include "file.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

constexpr int64_t kCapacity = 512;

// The vertical axis: the range of the finite values.
struct Axis {
  explicit Axis(const std::vector<double>& values) {
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      low = std::fmin(low, value);
      high = std::fmax(high, value);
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

// At most `count` means of neighbouring values, which also smooths the noise of single batches.
std::vector<double> means(const std::vector<double>& values, size_t count) {
  std::vector<double> result(std::min(count, values.size()));
  for (size_t i = 0; i < result.size(); ++i) {
    const double* first = values.data() + i * values.size() / result.size();
    const double* last = values.data() + (i + 1) * values.size() / result.size();
    result[i] = std::accumulate(first, last, 0.0) / static_cast<double>(last - first);
  }
  return result;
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

Curve::Curve(std::string name)
    : name_(std::move(name)), kept_(zeros({kCapacity}, {.dtype = DType::float64})) {}

int64_t Curve::stride() const {
  int64_t stride = 1;
  while ((steps_ - 1) / stride >= kCapacity) stride *= 2;
  return stride;
}

void Curve::add(const Tensor& value) {
  if (value.numel() != 1) {
    fail<ShapeError>("Curve: {} must be one number, but its shape is {}.", name_, value.shape());
  }
  int64_t every = stride();
  if (steps_ % every == 0) {
    kept_ = kept_.to(value.device());
    if (steps_ / every == kCapacity) {
      kept_.narrow(0, 0, kCapacity / 2).copy_(kept_.slice(0, {.step = 2}));
      every *= 2;
    }
    kept_[steps_ / every].copy_(value.detach().reshape({}));
  }
  ++steps_;
}

std::vector<double> Curve::values() const {
  return kept_.narrow(0, 0, (steps_ + stride() - 1) / stride()).to_vector<double>();
}

StateDict Curve::state_dict() const {
  return {{"values", kept_}, {"steps", scalar_tensor(steps_, {.device = Device::cpu()})}};
}

void Curve::check_state_dict(const StateDict& state) const {
  state.require_same_layout(state_dict());
  const Tensor& steps = state["steps"];
  if (state["values"].dtype() != DType::float64 || steps.dtype() != DType::int64) {
    fail<DTypeError>("a curve needs float64 values and an int64 count of steps.");
  }
  if (const auto count = steps.item<int64_t>(); count < 0 || count > int64_t{1} << 60) {
    fail<ValueError>("a curve cannot have {} steps.", count);
  }
}

void Curve::load_state_dict(const StateDict& state) {
  check_state_dict(state);
  kept_ = state["values"].clone();
  steps_ = state["steps"].item<int64_t>();
}

std::ostream& operator<<(std::ostream& out, const Curve& curve) {
  constexpr int kRows = 8;
  const std::vector<double> columns = means(curve.values(), 60);
  const Axis axis(columns);
  if (std::isnan(axis.low)) return out << curve.name() << ": nothing finite to draw\n";

  out << fmt::format("{} over {} steps\n", curve.name(), curve.steps());
  for (int row = 0; row < kRows; ++row) {
    std::string line = fmt::format("{:>10.3g} |", axis.value_at(row / (kRows - 1.0)));
    for (const double value : columns) {
      const bool hit = std::isfinite(value) && std::lround(axis.depth(value) * (kRows - 1)) == row;
      line += hit ? '*' : ' ';
    }
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
  return out << fmt::format("{:>12}{}\n", '+', std::string(columns.size(), '-'));
}

void Curve::save_svg(const std::string& path) const {
  constexpr double kLeft = 80, kTop = 40, kWidth = 520, kHeight = 280;
  const std::vector<double> points = values();
  const Axis axis(points);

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

  svg += "<path fill='none' stroke='#c2410c' stroke-width='1.5' d='";
  const double spacing = kWidth * static_cast<double>(stride()) / static_cast<double>(steps_);
  for (size_t i = 0; i < points.size(); ++i) {
    if (!std::isfinite(points[i])) continue;
    const char move = i > 0 && std::isfinite(points[i - 1]) ? 'L' : 'M';
    svg += fmt::format("{}{:.1f} {:.1f}", move, kLeft + spacing * static_cast<double>(i),
                       kTop + kHeight * axis.depth(points[i]));
  }
  save_text(path, svg + "'/>\n</svg>\n");
}

}  // namespace wick::data
