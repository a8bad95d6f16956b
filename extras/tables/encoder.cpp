// Fitting and applying an Encoder. Both work a column at a time, in doubles, since float32 would
// round off a timestamp before it was scaled. Throughout, NaN stands for a gap: a missing value.
//
// Read next: column_kind.cpp, for how a column's kind is chosen and how ids are found.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>
#include <unordered_map>
#include <wick/dataset.hpp>
#include <wick/encoder.hpp>

#include "cell.hpp"
#include "check.hpp"
#include "column_kind.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

using Feature = Encoder::Feature;
using Kind = Encoder::Kind;
using Values = std::vector<double>;

constexpr std::string_view kKindNames[] = {"number", "boolean", "date", "category"};
constexpr TensorOptions kDoubles{.dtype = DType::float64, .device = Device::cpu()};
constexpr double kPeriods[] = {365.2425, 7, 1};  // in days

size_t inputs_of(const Feature& feature) {
  if (feature.kind == Kind::category) return 0;
  return 1 + (feature.kind == Kind::date ? 2 * std::size(kPeriods) : 0) + feature.marks_gaps;
}

Values read_values(const Table& table, const Feature& feature) {
  if (feature.kind == Kind::number) return table.values(feature.name);
  if (feature.kind == Kind::date)
    return table.dates(feature.name, feature.day_first, feature.latest_year);
  Values values;
  for (const std::string& cell : table.text(feature.name)) {
    values.push_back(cell == "1" ? 1 : cell == "0" ? 0 : parse_boolean(cell).value_or(NAN));
  }
  return values;
}

// The network inputs that a column produces, before scaling. The first is the column's values.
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

// The index of each row's category, counted from `first`, or 0 for an unseen category. "Male"
// matches "MALE" unless training saw both. Likewise, any spelling of a missing value matches the
// others unless training saw that exact spelling, since NA may be North America.
std::vector<int64_t> read_indices(const Table& table, const Feature& feature, int64_t first) {
  std::unordered_map<std::string, int64_t> exact;
  std::unordered_map<std::string, int64_t> similar;
  for (const std::string& category : feature.categories) {
    similar.emplace(fold(category), first);
    const bool is_kept = std::ranges::count(table.options().keep_labels, category) > 0;
    if (looks_missing(category) && !is_kept) similar.emplace("", first);
    exact.emplace(category, first++);
  }
  std::vector<int64_t> indices;
  const std::vector<bool> gaps = table.gaps(feature.name);
  for (const std::string& cell : table.text(feature.name)) {
    const auto found = exact.find(plain_spaces(cell));
    const bool is_gap = gaps[indices.size()];
    indices.push_back(found != exact.end() ? found->second : similar[is_gap ? "" : fold(cell)]);
  }
  return indices;
}

// Adds notes that count the rows for which `is_unknown(row)` is true: gaps that were filled with
// the mean, and values never seen in training.
void note_unknown(const Table& table, const Feature& feature, const auto& is_unknown,
                  std::vector<std::string>& notes) {
  const std::vector<bool> gaps = table.gaps(feature.name);
  std::vector<size_t> filled, unseen;
  for (size_t row = 0; row < gaps.size(); ++row) {
    if (is_unknown(row))
      (gaps[row] && feature.kind != Kind::category ? filled : unseen).push_back(row);
  }
  if (const size_t n = filled.size(); n > 0) {
    notes.push_back(fmt::format("filled {} gap{} in {} with the mean.", n, n == 1 ? "" : "s",
                                quote(feature.name)));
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

Encoder Encoder::fit(const Table& table, const Names& names, const Names& keep,
                     const Names& categories, const Names& numbers) {
  // Sorted, so that the order of the columns in the file does not change the model.
  std::set<std::pair<std::string, std::string>> sorted;
  for (const std::string& name : names) sorted.emplace(fold(name), table.column(name));
  std::map<std::string, std::optional<Kind>> chosen;  // the columns that the user has overridden
  for (const std::string& name : keep) chosen[table.column(name)];
  for (const std::string& name : categories) chosen[table.column(name)] = Kind::category;
  for (const std::string& name : numbers) chosen[table.column(name)] = Kind::number;

  Encoder encoder;
  for (const auto& [folded, name] : sorted) {
    const std::vector<bool> gaps = table.gaps(name);
    const size_t filled = std::ranges::count(gaps, false);
    Spellings spellings;
    std::map<std::string, int64_t> rows;  // how many rows have each spelling, gaps included
    for (size_t row = 0; const std::string& cell : table.text(name)) {
      ++rows[plain_spaces(cell)];
      if (!gaps[row]) spellings[plain_spaces(cell)].push_back(table.line(row));
      ++row;
    }
    std::string& note = encoder.notes_.emplace_back("leaving out " + quote(name) + ", which ");
    if (filled == 0) {
      note += fmt::format("holds only gaps, such as {}.", quote(rows.rbegin()->first));
      continue;
    }
    auto [kind, reason] = kind_of_column(spellings, filled);
    const char* sign = why_id_like(name, kind, spellings, filled, sorted.size() == 1);
    if (sign != nullptr && !chosen.contains(name)) {
      note += fmt::format("{}{}. To learn from it, name it in .keep, .categories or .numbers.",
                          sign, kind == Kind::category ? fmt::format(" ({})", reason) : "");
      continue;
    }
    if (chosen[name]) std::tie(kind, reason) = std::pair(*chosen[name], "that was asked for");
    Feature& feature = encoder.features_.emplace_back(Feature{name, kind});
    std::string what = fmt::format("{}s", kKindNames[static_cast<int>(kind)]);
    if (kind == Kind::category) what = fmt::format("{} categories", rows.size());
    note = fmt::format("reading {} as {}, since {}.", quote(name), what, reason);
    if (rows.contains("NA")) note += " NA may stand for a gap, unless .keep_labels names it.";

    if (kind == Kind::category) {
      for (const auto& [category, count] : rows) feature.categories.push_back(category);
      if (10 * rows.size() > filled) note += " If they are ids, leave it out.";
      const auto rare = std::ranges::find(rows, 1, &decltype(rows)::value_type::second);
      if (rare != rows.end())
        note += fmt::format(" {} has one training row: check its spelling.", quote(rare->first));
      continue;
    }
    if (kind == Kind::date) feature.day_first = table.is_day_first(name);
    if (kind == Kind::date) feature.latest_year = table.options().latest_year;
    feature.marks_gaps = filled < gaps.size();
    std::vector<Values> inputs = read_inputs(table, feature);
    for (Values& input : inputs) {
      std::erase_if(input, [](double value) { return std::isnan(value); });
      const auto [mean, deviation] =
          detail::moments(from_vector(input, {std::ssize(input)}, kDoubles));
      // An input that was constant in training taught the network nothing, so an infinite scale
      // holds it at 0. Sines, cosines and missing-value indicators keep a scale of 1: they are
      // small already, and dividing a rare indicator by its deviation would make it huge.
      const double scale = deviation.item<double>();
      encoder.mean_.push_back(mean.item<double>());
      encoder.scale_.push_back(scale == 0 ? HUGE_VAL : &input == inputs.data() ? scale : 1);
    }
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
      note_unknown(table, feature, [&](size_t row) { return column[row] == 0; }, notes);
      for (int64_t row = 0; row < rows; ++row) indices[row * width + category_column] = column[row];
      first_index += std::ssize(feature.categories);
      ++category_column;
      continue;
    }
    const std::vector<Values> inputs = read_inputs(table, feature);
    note_unknown(table, feature, [&](size_t row) { return std::isnan(inputs[0][row]); }, notes);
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
  StateDict state{{"mean", from_vector(mean_, {numbers()}, kDoubles)},
                  {"scale", from_vector(scale_, {numbers()}, kDoubles)}};
  for (size_t i = 0; i < features_.size(); ++i) {
    const auto& [name, kind, marks_gaps, day_first, categories, latest_year] = features_[i];
    const std::string key = fmt::format("feature.{}", i);
    state.metadata[key] = name;
    if (kind != Kind::number) state.metadata[key + ".kind"] = kKindNames[static_cast<int>(kind)];
    if (marks_gaps) state.metadata[key + ".marks_gaps"] = "1";
    if (day_first) state.metadata[key + ".day_first"] = *day_first ? "1" : "0";
    if (latest_year) state.metadata[key + ".latest_year"] = std::to_string(*latest_year);
    for (size_t j = 0; j < categories.size(); ++j) {
      state.metadata[fmt::format("{}.{}", key, j)] = categories[j];
    }
  }
  return state;
}

void Encoder::check_state_dict(const StateDict& state) const { Encoder().load_state_dict(state); }

void Encoder::load_state_dict(const StateDict& state) {
  const auto find = [&](const std::string& key) {
    return state.metadata.contains(key) ? std::optional(state.metadata.at(key)) : std::nullopt;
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
    if (const auto year = find(key + ".latest_year"))
      feature.latest_year = static_cast<int>(std::strtol(year->c_str(), nullptr, 10));
    while (const auto category = find(fmt::format("{}.{}", key, feature.categories.size()))) {
      feature.categories.push_back(*category);
    }
    inputs += inputs_of(feature);
    loaded.features_.push_back(std::move(feature));
  }
  const Tensor each = empty({inputs}, kDoubles);
  state.require_same_layout({{"mean", each}, {"scale", each}});
  loaded.mean_ = state["mean"].to_vector<double>();
  loaded.scale_ = state["scale"].to_vector<double>();
  *this = std::move(loaded);
}

}  // namespace wick::data
