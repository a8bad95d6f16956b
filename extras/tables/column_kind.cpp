// Heuristics that infer a column's kind, and that detect columns of ids.
//
// An id column can leak the target. In a table sorted by its target, "id < 50" predicts the class
// of every test row, because test rows lie between the training rows. It fails on new rows, whose
// ids continue from the last one. No heuristic can tell every id from every measurement, so the
// caller reports which columns it left out.
#include "column_kind.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "cell.hpp"
#include "date.hpp"

namespace wick::data {
namespace {

// A name in lower case, with an underscore on each side of every word: "_order_id_" for "order_id",
// "Order ID", "OrderId" and "orderID2".
std::string words_of(const std::string& name) {
  const auto is_lower = [&](size_t i) { return name[i] >= 'a' && name[i] <= 'z'; };
  std::string words = "_";
  for (size_t i = 0; i <= name.size(); ++i) {
    const bool is_upper = name[i] >= 'A' && name[i] <= 'Z';
    const bool starts_word = is_upper && i > 0 && (is_lower(i - 1) || is_lower(i + 1));
    if ((starts_word || !(is_upper || is_lower(i))) && words.back() != '_') words += '_';
    if (is_upper || is_lower(i)) words += name[i];
  }
  return fold(words);
}

constexpr int64_t kMostLines = 12;  // over which the rows of one id may be spread

// These suffixes match "patientid" and "row_index", but also "covid" and "uv_index". So they count
// only if nearly every value has its rows close together, and never with a suffix of the second
// list.
constexpr std::string_view kIdEndings[] = {"id_",   "idx_",    "index_",      "number_",
                                           "_num_", "_no_",    "_nr_",        "_key_",
                                           "_row_", "rownum_", "identifier_", "_unnamed_"};
constexpr std::string_view kNotIds[] = {"acid_",  "paid_", "fluid_", "lipid_", "liquid_", "solid_",
                                        "humid_", "roid_", "noid_",  "valid_", "_bid_"};
constexpr std::string_view kTimes[] = {"_year", "_month",  "_week",   "_day",  "_hour",
                                       "_age",  "_minute", "_second", "_time", "_timestamp"};

bool is_named_like_id(const std::string& words, const Spellings& spellings) {
  if (words.find("_id_") != words.npos || words.find("_ids_") != words.npos) return true;
  const auto ends_it = [&](std::string_view end) { return words.ends_with(end); };
  const auto lie_together = [](auto& lines) {
    return std::ranges::max(lines) - std::ranges::min(lines) < kMostLines;
  };
  const size_t together = std::ranges::count_if(std::views::values(spellings), lie_together);
  return std::ranges::any_of(kIdEndings, ends_it) && std::ranges::none_of(kNotIds, ends_it) &&
         10 * together >= 9 * spellings.size();
}

// Whether these integers came from a counter, which may count up or down, in steps or in blocks,
// and with some values missing. `lines` has the file's lines for each value.
//
// A counter gives many neighbours, values one step apart, and no repeats. Measurements that were as
// dense would repeat: two of them are equal about half as often as they are one step apart. So with
// 12 pairs of neighbours, 6 repeats are expected, and the chance of none is e^-6, or 1 in 400. A
// row may have been entered twice, so a repeat does not rule out a counter, but each requires 12
// more pairs.
//
// A counter may also give each value to k rows in turn, as in 7 7 7 8 8 8 9 9 9. Then
// line - k (value - low) / step takes only |k| values, where k is negative if the counter falls. In
// sorted measurements it would drift, since their runs have unequal lengths.
//
// An experiment's settings also go in steps. They are recognized by being few, and by starting
// within a few steps of 0, as in 5, 10, 15.
bool is_counter(const std::map<int64_t, std::vector<int64_t>>& lines, size_t repeats) {
  const int64_t low = lines.begin()->first;
  int64_t step = 0;
  for (const auto& [value, at] : lines) step = std::gcd(step, value - low);
  if (step > 1 && lines.size() < 100 && low <= 5 * step) return false;
  const size_t neighbours =
      std::ranges::count_if(lines, [&](auto& entry) { return lines.contains(entry.first + step); });
  if (neighbours >= 12 * (1 + repeats)) return true;
  for (int64_t k = -kMostLines; k <= kMostLines && neighbours >= 16; ++k) {
    std::vector<int64_t> offsets;
    for (const auto& [value, at] : lines) {
      for (const int64_t line : at) offsets.push_back(line - k * ((value - low) / step));
    }
    if (std::ranges::max(offsets) - std::ranges::min(offsets) < std::abs(k)) return true;
  }
  return false;
}

}  // namespace

std::optional<double> parse_boolean(std::string_view cell) {
  const std::string word = fold(cell);
  if (word == "true" || word == "yes") return 1;
  if (word == "false" || word == "no") return 0;
  return {};
}

// A few malformed cells among numbers or dates do not change the kind. Reading them is an error.
std::pair<Encoder::Kind, const char*> kind_of_column(const Spellings& spellings, size_t rows) {
  using enum Encoder::Kind;
  size_t booleans = 0, dates = 0, words = 0, codes = 0, decimals = 0;  // counts of spellings
  size_t odd_cells = 0;  // cells that are not plain numbers
  for (const auto& [cell, lines] : spellings) {
    const bool is_digits = cell.find_first_not_of("0123456789") == cell.npos;
    codes += is_digits && cell.size() > 1 && cell[0] == '0' ? 1 : 0;
    decimals += cell.find_first_of(".,") != cell.npos ? 1 : 0;
    const bool is_date =
        !parse_number(cell, '.') && (parse_date(cell, true) || parse_date(cell, false));
    if (!is_date && looks_numeric(cell)) continue;
    odd_cells += lines.size();
    dates += is_date ? 1 : 0;
    words += !is_date && !amount_in(cell) ? 1 : 0;
    booleans += parse_boolean(cell) ? 1 : 0;
  }
  const size_t all = spellings.size();
  if (booleans == all) return {boolean, "it holds only True and False, or yes and no"};
  if (10 * dates >= 9 * all) return {date, "its cells are spelt as dates"};
  // 02139 is a postcode. But in a column that also holds 71.3, 065 is a measurement.
  if (codes > 0 && decimals == 0)
    return {category, "it has digits with a leading 0. For a quantity, name it in .numbers"};
  // Categories may look partly numeric: 0, 1, 2 and 3+, or 2WD and 4WD. But a single odd cell is a
  // typo, and a single word among many numbers, however often it occurs, marks a missing value.
  const bool has_few_values = all <= 20 && 4 * all <= rows;
  const bool has_many_words = words == all || (words > 1 && 10 * (words + dates) >= all);
  if (has_many_words || (odd_cells > 1 && has_few_values)) return {category, "it holds text"};
  return {number,
          "its cells are numbers. If they are codes, name it in .categories; if ids, leave it out"};
}

const char* why_id_like(const std::string& name, Encoder::Kind kind, const Spellings& spellings,
                        size_t rows, bool is_only_column) {
  if (spellings.size() <= rows / 10) return nullptr;
  const std::string words = words_of(name);
  const bool has_id_name = spellings.size() > 10 && is_named_like_id(words, spellings);
  const char* by_name = has_id_name ? "is named like an id, and has many values" : nullptr;
  if (kind == Encoder::Kind::category) {
    // The fraction of rows whose value occurs once estimates the chance that a new row has an
    // unseen value (Good-Turing). Above one half, most new rows would gain nothing from the column.
    const size_t once = std::ranges::count(std::views::values(spellings), 1U, std::ranges::size);
    return 2 * once > rows ? "seldom repeats, like names or ids" : by_name;
  }
  std::map<int64_t, std::vector<int64_t>> lines;
  for (const auto& [cell, at] : spellings) {
    const std::optional<double> value = parse_number(cell, '.');
    if (!value || *value != std::floor(*value)) return nullptr;
    lines.emplace(std::clamp(*value, -1e17, 1e17), at);
  }
  // Two kinds of counter are real features: the year of a time series, and a table's only input
  // column, as when x = 1, 2, 3, ... samples a function.
  const std::string_view singular(words.data(), words.find_last_not_of("s_") + 1);
  const auto ends_it = [&](std::string_view end) { return singular.ends_with(end); };
  if (std::ranges::any_of(kTimes, ends_it) || is_only_column) return by_name;
  return is_counter(lines, rows - lines.size()) ? "numbers the rows" : by_name;
}

}  // namespace wick::data
