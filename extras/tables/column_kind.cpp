// Telling numbers from categories, and either from ids.
//
// An id does harm. In a table sorted by its target, "id < 50" predicts the class of every test row,
// since those lie between the training rows, and of no new row, since those are numbered on from
// the last. No rule can tell every id from every measurement, so the caller says what it left out.
#include "column_kind.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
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

// Such as 02139. But beside 71.3, an 065 is a measurement.
bool is_code(std::string_view cell) {
  return cell.size() > 1 && cell[0] == '0' && cell.find_first_not_of("0123456789") == cell.npos;
}
bool has_decimal_mark(std::string_view cell) { return cell.find_first_of(".,") != cell.npos; }

// In lower case: "id" for "order_id", "Order ID" and "OrderId".
std::string last_word(std::string_view name) {
  name = name.substr(0, name.find_last_not_of(".#") + 1);
  size_t start = name.size();
  while (start > 0 && name[start - 1] >= 'a' && name[start - 1] <= 'z') --start;
  while (start > 0 && name[start - 1] >= 'A' && name[start - 1] <= 'Z') --start;
  return fold(name.substr(start));
}

constexpr std::string_view kIdWords[] = {"id",  "no",  "nr",  "key", "row",
                                         "idx", "pid", "uid", "uuid"};
constexpr std::string_view kNotIds[] = {"acid",   "paid",  "fluid", "lipid",
                                        "liquid", "solid", "humid", "oid"};
constexpr std::string_view kTimes[] = {"year", "month", "week", "day", "hour", "time", "age"};

// Among the names are "patientid", and pandas' "Unnamed: 0", but not "uric_acid" or "uv_index".
bool is_named_like_id(const std::string& name) {
  const std::string word = last_word(name);
  const auto ends_it = [&](std::string_view end) { return word.ends_with(end); };
  if (('_' + fold(name)).find("_id_") != name.npos) return true;
  if (word.size() > 4 && ends_it("id")) return std::ranges::none_of(kNotIds, ends_it);
  return std::ranges::count(kIdWords, word) > 0 || name == "Unnamed: 0" || fold(name) == "index";
}

// Whether these whole numbers came from a counter, which may run either way, in steps, in blocks,
// and with some missing. Measurements that lay as densely would repeat: two of them are equal half
// as often as they are one step apart. With 12 such neighbours, 6 repeats are expected, and the
// chance of none is 1 in 400. A row may have been entered twice, so each repeat asks for 12 more.
//
// But an experiment's settings run in steps too. Those start at 0, or are few, as in 5, 10, 15.
bool are_running_numbers(const std::set<int64_t>& values, size_t repeats) {
  const int64_t low = *values.begin();
  int64_t step = 0;
  for (const int64_t value : values) step = std::gcd(step, value - low);
  if (step > 1 && low <= (values.size() < 100 ? 5 * step : 0)) return false;
  const size_t neighbours =
      std::ranges::count_if(values, [&](int64_t x) { return values.contains(x + step); });
  return neighbours >= 12 * (1 + repeats);
}

}  // namespace

std::optional<double> parse_boolean(std::string_view cell) {
  const std::string word = fold(cell);
  if (word == "true" || word == "yes") return 1;
  if (word == "false" || word == "no") return 0;
  return {};
}

// A few odd cells among numbers or dates do not change the kind. They are reported when read.
std::pair<Encoder::Kind, const char*> kind_of_column(const std::vector<std::string>& cells) {
  using enum Encoder::Kind;
  const Counts counts = count_each(cells);
  size_t booleans = 0, dates = 0, words = 0;  // distinct values
  size_t odd_cells = 0;                       // that are no plain number
  for (const auto& [cell, count] : counts) {
    const bool is_date =
        !parse_number(cell, '.') && (parse_date(cell, true) || parse_date(cell, false));
    if (!is_date && looks_numeric(cell)) continue;
    odd_cells += count;
    dates += is_date ? 1 : 0;
    words += !is_date && !amount_in(cell) ? 1 : 0;
    booleans += parse_boolean(cell) ? 1 : 0;
  }
  if (booleans == counts.size()) return {boolean, "it holds only True and False, or yes and no"};
  if (10 * dates >= 9 * counts.size()) return {date, "its cells are spelt as dates"};
  if (std::ranges::any_of(cells, is_code) && std::ranges::none_of(cells, has_decimal_mark))
    return {category, "it has digits with a leading 0. For a quantity, name it in .numbers"};
  // 0, 1, 2 and 3+, or 2WD and 4WD. But one odd cell is a slip, and one word among many numbers,
  // however often it comes, is somebody's way of marking a gap.
  const bool has_few_values = counts.size() <= 20 && 4 * counts.size() <= cells.size();
  const bool has_many_words =
      words == counts.size() || (words > 1 && 10 * (words + dates) >= counts.size());
  if (has_many_words || (odd_cells > 1 && has_few_values)) return {category, "it holds text"};
  return {number,
          "its cells are numbers. If they are codes, name it in .categories; if ids, leave it out"};
}

const char* sign_of_id(const std::string& name, Encoder::Kind kind,
                       const std::vector<std::string>& cells, bool is_only_column) {
  const Counts counts = count_each(cells);
  if (counts.size() <= cells.size() / 10) return nullptr;
  const bool has_id_name = is_named_like_id(name) && counts.size() > 10;
  const char* by_name = has_id_name ? "is named like an id, and has many values" : nullptr;
  if (kind == Encoder::Kind::category) {
    // The share of rows whose value occurs once is the chance that a new row has a value never seen
    // (the Good-Turing estimate). Over a half, most new rows would gain nothing from the column.
    const size_t once = std::ranges::count(counts, 1U, &Counts::value_type::second);
    return 2 * once > cells.size() ? "seldom repeats, like names or ids" : by_name;
  }
  std::set<int64_t> values;
  for (const std::string& cell : cells) {
    const std::optional<double> value = parse_number(cell, '.');
    if (!value || *value != std::floor(*value)) return nullptr;
    values.insert(static_cast<int64_t>(std::clamp(*value, -1e18, 1e18)));
  }
  // One row for each year is a table over time, and x = 1, 2, 3, ... alone is a function's graph.
  const std::string word = last_word(name);
  const bool is_time =
      std::ranges::count(kTimes, word.substr(0, word.find_last_not_of('s') + 1)) > 0;
  const bool is_counter = are_running_numbers(values, cells.size() - values.size());
  return is_counter && !is_time && !is_only_column ? "numbers the rows" : by_name;
}

}  // namespace wick::data
