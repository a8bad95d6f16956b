// Fitting and applying an Encoder. Both work a column at a time, in doubles, since float32 would
// blur a timestamp before it was scaled. Throughout, NaN stands for a gap.
//
// Read next: column_kind.cpp, for how a column's kind is chosen and how ids are found.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>
#include <unordered_map>
#include <wick/encoder.hpp>

#include "cell.hpp"
#include "check.hpp"
#include "column_kind.hpp"
#include "spaces.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

using Feature = Encoder::Feature;
using Kind = Encoder::Kind;
using Values = std::vector<double>;

constexpr std::string_view kKindNames[] = {"number", "boolean", "date", "category"};
constexpr double kPeriods[] = {365.2425, 7, 1};  // in days

size_t inputs_of(const Feature& feature) {
  if (feature.kind == Kind::category) return 0;
  return 1 + (feature.kind == Kind::date ? 2 * std::size(kPeriods) : 0) + feature.marks_gaps;
}

Values read_values(const Table& table, const Feature& feature) {
  if (feature.kind == Kind::number) return table.values(feature.name);
  if (feature.kind == Kind::date) return table.dates(feature.name, feature.day_first);
  Values values;
  for (const std::string& cell : table.text(feature.name)) {
    values.push_back(cell == "1" ? 1 : cell == "0" ? 0 : parse_boolean(cell).value_or(NAN));
  }
  return values;
}

// The inputs that a column gives, before scaling. The first is the column's own values.
std::vector<Values> read_inputs(const Table& table, const Feature& feature) {
  const Values values = read_values(table, feature);
  std::vector<Values> inputs{values};
  const auto derive = [&](const auto& function) {
    std::ranges::transform(values, inputs.emplace_back(values.size()).begin(), function);
  };
  for (const double period : kPeriods) {
    if (feature.kind != Kind::date) break;
    const auto angle = [&](double day) {
      return 2 * std::numbers::pi * std::fmod(day / period, 1);
    };
    derive([&](double day) { return std::sin(angle(day)); });
    derive([&](double day) { return std::cos(angle(day)); });
  }
  if (feature.marks_gaps) derive([](double value) { return std::isnan(value) ? 1 : 0; });
  return inputs;
}

// The mean and the standard deviation of the values that are there.
std::pair<double, double> moments(Values values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  const auto n = static_cast<double>(values.size());
  // Summing the differences from the first value gives a constant column a deviation of exactly 0.
  double shift = 0;
  for (const double value : values) shift += (value - values[0]) / n;
  const double mean = values[0] + shift;
  double variance = 0;
  for (const double value : values) variance += (value - mean) * (value - mean) / n;
  return {mean, std::sqrt(variance)};
}

// The column's cells, with "" for every kind of gap.
std::vector<std::string> read_categories(const Table& table, const std::string& name) {
  std::vector<std::string> cells = table.text(name);
  const std::vector<bool> gaps = table.gaps(name);
  for (size_t row = 0; row < cells.size(); ++row) {
    cells[row] = gaps[row] ? "" : plain_spaces(cells[row]);
  }
  return cells;
}

// Each row's category, counted from `first`, or 0. "Male" is "MALE" unless both were seen.
std::vector<int64_t> read_indices(const Table& table, const Feature& feature, int64_t first) {
  std::unordered_map<std::string, int64_t> exact;
  std::unordered_map<std::string, int64_t> similar;
  for (const std::string& category : feature.categories) {
    similar.emplace(fold(category), first);
    exact.emplace(category, first++);
  }
  std::vector<int64_t> indices;
  for (const std::string& cell : read_categories(table, feature.name)) {
    const auto found = exact.find(cell);
    indices.push_back(found != exact.end() ? found->second : similar[fold(cell)]);
  }
  return indices;
}

// `is_unknown(row)` says whether the encoder has nothing for that row's cell.
void note_gaps_and_unseen(const Table& table, const Feature& feature, const auto& is_unknown,
                          std::vector<std::string>& notes) {
  const std::vector<bool> gaps = table.gaps(feature.name);
  if (const auto count = std::count(gaps.begin(), gaps.end(), true); count > 0) {
    notes.push_back(fmt::format(
        "filled {} gap{} in {} with {}.", count, count == 1 ? "" : "s", quote(feature.name),
        feature.kind == Kind::category ? "a category for gaps" : "the mean"));
  }
  std::vector<size_t> unseen;
  for (size_t row = 0; row < gaps.size(); ++row) {
    if (!gaps[row] && is_unknown(row)) unseen.push_back(row);
  }
  if (unseen.empty()) return;
  notes.push_back(fmt::format("in {} row{}, {} has a value never seen in training, such as {}.",
                              unseen.size(), unseen.size() == 1 ? "" : "s", quote(feature.name),
                              quote(table.text(feature.name)[unseen[0]])));
}

}  // namespace

Encoded Encoded::rows(const Tensor& index) const {
  return {numbers.index_select(0, index), categories.index_select(0, index)};
}

Encoder Encoder::fit(const Table& table, const std::vector<std::string>& names,
                     const std::vector<std::string>& keep) {
  // Sorted, so that the order of the columns in the file does not change the model.
  std::set<std::pair<std::string, std::string>> sorted;
  for (const std::string& name : names) sorted.emplace(fold(name), table.column(name));
  std::set<std::string> kept;
  for (const std::string& name : keep) kept.insert(table.column(name));

  Encoder encoder;
  const auto note = [&](std::string_view verb, const std::string& name, const std::string& rest) {
    encoder.notes_.push_back(fmt::format("{} {}{}.", verb, quote(name), rest));
  };
  for (const auto& [folded, name] : sorted) {
    std::vector<std::string> cells = read_categories(table, name);
    const bool has_gaps = std::erase(cells, "") > 0;
    if (cells.empty()) {
      note("leaving out", name, ", which is empty");
      continue;
    }
    Feature feature{name, kind_of_column(cells)};
    const auto sign = sign_of_id(name, feature.kind, cells, sorted.size() == 1);
    if (sign && !kept.contains(name)) {
      note("leaving out", name, ", which " + *sign + ". To learn from it, name it in .keep");
      continue;
    }

    if (feature.kind == Kind::category) {
      std::map<std::string, int64_t> rows;
      for (const std::string& cell : cells) ++rows[cell];
      std::string text =
          fmt::format(" as {} categor{}", rows.size(), rows.size() == 1 ? "y" : "ies");
      const auto rare = std::ranges::find(rows, 1, &decltype(rows)::value_type::second);
      if (rare != rows.end())
        text += fmt::format(". {} has one training row: check its spelling", quote(rare->first));
      note("reading", name, text);
      if (has_gaps) feature.categories.emplace_back();
      for (const auto& [category, count] : rows) feature.categories.push_back(category);
      encoder.features_.push_back(std::move(feature));
      continue;
    }
    // What is left of a sample's index looks like any measurement, but may give away a sorted
    // target.
    if (name == "column 1" && table.columns().size() > 1 && table.columns()[1] != "column 2") {
      note("learning from", name, ", which has no name. If it numbers the rows, leave it out");
    }
    if (feature.kind == Kind::boolean) note("reading", name, " as True or False");
    if (feature.kind == Kind::date) {
      note("reading", name, " as dates");
      feature.day_first = table.is_day_first(name);
    }
    feature.marks_gaps = has_gaps;
    const std::vector<Values> inputs = read_inputs(table, feature);
    for (const Values& input : inputs) {
      const auto [mean, deviation] = moments(input);
      if (!std::isfinite(deviation)) {
        fail<ValueError>("Encoder: {} holds values too large to square.", quote(name));
      }
      // An input that never varied taught the network nothing, so an infinite scale holds it at 0.
      // Sines and marks are small already, and dividing a rare mark by its deviation would make it
      // huge.
      encoder.mean_.push_back(mean);
      encoder.scale_.push_back(deviation == 0 ? HUGE_VAL : &input == inputs.data() ? deviation : 1);
    }
    encoder.features_.push_back(std::move(feature));
  }
  return encoder;
}

Encoded Encoder::operator()(const Table& table) const {
  const int64_t rows = table.rows();
  const int64_t width = std::ranges::count(features_, Kind::category, &Feature::kind);
  std::vector<float> scaled(rows * numbers());
  std::vector<int64_t> indices(rows * width);
  std::vector<std::string> notes;

  int64_t number_column = 0;
  int64_t category_column = 0;
  int64_t first_index = 1;
  for (const Feature& feature : features_) {
    if (feature.kind == Kind::category) {
      const std::vector<int64_t> column = read_indices(table, feature, first_index);
      note_gaps_and_unseen(table, feature, [&](size_t row) { return column[row] == 0; }, notes);
      for (int64_t row = 0; row < rows; ++row) indices[row * width + category_column] = column[row];
      first_index += std::ssize(feature.categories);
      ++category_column;
      continue;
    }
    const std::vector<Values> inputs = read_inputs(table, feature);
    const auto is_unknown = [&](size_t row) { return std::isnan(inputs[0][row]); };
    note_gaps_and_unseen(table, feature, is_unknown, notes);
    for (const Values& input : inputs) {
      for (int64_t row = 0; row < rows; ++row) {
        const double z = (input[row] - mean_[number_column]) / scale_[number_column];
        scaled[row * numbers() + number_column] = std::isnan(z) ? 0 : static_cast<float>(z);
      }
      ++number_column;
    }
  }
  return {from_vector(scaled, {rows, numbers()}), from_vector(indices, {rows, width}), notes};
}

int64_t Encoder::categories() const {
  int64_t count = 1;
  for (const Feature& feature : features_) count += std::ssize(feature.categories);
  return count;
}

// "feature.3" in the metadata is a column's name, and "feature.3.kind" and the like describe it. A
// column of numbers with no gaps needs its name alone.
StateDict Encoder::state_dict() const {
  const TensorOptions options{.dtype = DType::float64, .device = Device::cpu()};
  StateDict state{{"mean", from_vector(mean_, {numbers()}, options)},
                  {"scale", from_vector(scale_, {numbers()}, options)}};
  for (size_t i = 0; i < features_.size(); ++i) {
    const auto& [name, kind, marks_gaps, day_first, categories] = features_[i];
    const std::string key = fmt::format("feature.{}", i);
    state.metadata[key] = name;
    if (kind != Kind::number) state.metadata[key + ".kind"] = kKindNames[static_cast<int>(kind)];
    if (marks_gaps) state.metadata[key + ".marks_gaps"] = "1";
    if (day_first) state.metadata[key + ".day_first"] = *day_first ? "1" : "0";
    for (size_t j = 0; j < categories.size(); ++j) {
      state.metadata[fmt::format("{}.{}", key, j)] = categories[j];
    }
  }
  return state;
}

void Encoder::check_state_dict(const StateDict& state) const { Encoder().load_state_dict(state); }

void Encoder::load_state_dict(const StateDict& state) {
  const auto find = [&](const std::string& key) -> std::optional<std::string> {
    const auto found = state.metadata.find(key);
    return found == state.metadata.end() ? std::nullopt : std::optional(found->second);
  };
  Encoder loaded;
  int64_t inputs = 0;
  for (std::string key;
       const auto name = find(key = fmt::format("feature.{}", loaded.features_.size()));) {
    const std::string kind = find(key + ".kind").value_or("number");
    const auto* known = std::ranges::find(kKindNames, kind);
    if (known == std::end(kKindNames)) {
      fail<ValueError>("Encoder: {} is of the unknown kind {}.", quote(*name), quote(kind));
    }
    Feature feature{*name, static_cast<Kind>(known - kKindNames), find(key + ".marks_gaps") == "1"};
    if (const auto day_first = find(key + ".day_first")) feature.day_first = day_first == "1";
    while (const auto category = find(fmt::format("{}.{}", key, feature.categories.size()))) {
      feature.categories.push_back(*category);
    }
    inputs += inputs_of(feature);
    loaded.features_.push_back(std::move(feature));
  }
  const Tensor each = empty({inputs}, {.dtype = DType::float64, .device = Device::cpu()});
  state.require_same_layout({{"mean", each}, {"scale", each}});
  loaded.mean_ = state["mean"].to_vector<double>();
  loaded.scale_ = state["scale"].to_vector<double>();
  *this = std::move(loaded);
}

}  // namespace wick::data
