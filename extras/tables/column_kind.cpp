// Telling numbers from categories, and either from ids.
//
// An id does harm. In a table sorted by its target, "id < 50" predicts the class of every test row,
// since those lie between the training rows, and of no new row, since those are numbered on from
// the last. No rule can tell every id from every measurement, so the caller says what it left out.
#include "column_kind.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "cell.hpp"
#include "date.hpp"

namespace wick::data {
namespace {

using Counts = std::unordered_map<std::string_view, size_t>;

Counts count_each(const std::vector<std::string>& cells) {
  Counts counts;
  for (const std::string& cell : cells) ++counts[cell];
  return counts;
}

// Whether one of `words` ends the name, as "id" ends "order_id", "Order ID" and "OrderId".
bool ends_with_word(std::string_view name, std::initializer_list<std::string_view> words) {
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  const auto is_upper = [](char c) { return c >= 'A' && c <= 'Z'; };
  name = name.substr(0, name.find_last_not_of('.') + 1);
  size_t start = name.size();
  while (start > 0 && is_lower(name[start - 1])) --start;
  while (start > 0 && is_upper(name[start - 1])) --start;
  return std::ranges::count(words, fold(name.substr(start))) > 0;
}

// Whether these distinct whole numbers were handed out by a counter, though some may be missing and
// the rest shuffled. Measurements that lay as densely would repeat: n draws from a span of values
// give about n^2 / (2 span) equal pairs (the birthday problem), and where 6 are expected, the
// chance of none is 1 in 400. If they also rise from row to row, the counter may skip by any
// amount. But steps that share a factor and start from 0, as in 0, 5, 10, are an experiment's
// settings.
bool are_running_numbers(const std::vector<int64_t>& values) {
  const auto [low, high] = std::ranges::minmax(values);
  int64_t step = 0;
  for (const int64_t value : values) step = std::gcd(step, value - low);
  const int64_t n = std::ssize(values);
  const int64_t span = (high - low) / std::max<int64_t>(step, 1) + 1;
  if (n * n / 12 < span) return false;
  return std::ranges::is_sorted(values) ? step == 1 || low > step : step == 1 && span <= 4 * n;
}

}  // namespace

std::optional<double> parse_boolean(std::string_view cell) {
  const std::string word = fold(cell);
  if (word == "true" || word == "yes") return 1;
  if (word == "false" || word == "no") return 0;
  return {};
}

// A few odd cells among numbers or dates do not change the kind. They are reported when read.
Encoder::Kind kind_of_column(const std::vector<std::string>& cells) {
  const Counts counts = count_each(cells);
  size_t booleans = 0, dates = 0, words = 0;  // distinct values
  size_t odd_cells = 0;                       // that are no plain number
  for (const auto& [cell, count] : counts) {
    if (parse_number(cell, '.')) continue;
    const bool is_date = parse_date(cell, true) || parse_date(cell, false);
    if (!is_date && looks_numeric(cell)) continue;
    odd_cells += count;
    dates += is_date ? 1 : 0;
    words += !is_date && !amount_in(cell) ? 1 : 0;
    booleans += parse_boolean(cell) ? 1 : 0;
  }
  using enum Encoder::Kind;
  if (booleans == counts.size()) return boolean;
  if (10 * dates >= 9 * counts.size()) return date;
  if (odd_cells == 1 && cells.size() > 1) return number;
  // 0, 1, 2 and 3+, or 2WD and 4WD.
  const bool has_few_values = counts.size() <= 20 && 4 * counts.size() <= cells.size();
  if (odd_cells > 0 && has_few_values) return category;
  // One word among many numbers, however often it comes, is somebody's way of marking a gap.
  const bool has_many_words = words > 1 && 10 * (words + dates) >= counts.size();
  return has_many_words || words == counts.size() ? category : number;
}

std::optional<std::string> sign_of_id(const std::string& name, Encoder::Kind kind,
                                      const std::vector<std::string>& cells, bool is_only_column) {
  const Counts counts = count_each(cells);
  if (kind == Encoder::Kind::category) {
    // The share of rows whose value occurs once is the chance that a new row has a value never seen
    // (the Good-Turing estimate). Over a half, most new rows would gain nothing from the column.
    const size_t once = std::ranges::count(counts, 1U, &Counts::value_type::second);
    if (2 * once > cells.size()) return "is text that seldom repeats, like names or ids";
  }
  if (kind != Encoder::Kind::number || 10 * counts.size() < 9 * cells.size()) return {};

  std::vector<int64_t> values;
  for (const std::string& cell : cells) {
    const std::optional<double> value = parse_number(cell, '.');
    if (!value || *value != std::floor(*value)) return {};
    values.push_back(static_cast<int64_t>(std::clamp(*value, -1e18, 1e18)));
  }
  // pandas calls an index with no name "Unnamed: 0".
  if (name == "Unnamed: 0" || ends_with_word(name, {"id", "no", "nr", "key", "row", "idx"})) {
    return "is named like an id, and seldom repeats";
  }
  // One row for each year is a table over time, and x = 1, 2, 3, ... alone is a function's graph.
  const bool is_time = ends_with_word(name, {"year", "month", "week", "day", "days", "hour", "time",
                                             "age", "years", "months", "weeks", "hours"});
  if (is_time || is_only_column || counts.size() < cells.size()) return {};
  if (are_running_numbers(values)) return "numbers the rows";
  return {};
}

}  // namespace wick::data
