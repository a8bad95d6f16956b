// Finding the rows that sum up a table. Taken as data, a Total would be its wildest outlier.
//
// A word alone proves little, since "average" may be a grade and "Max" a person. So a row's place
// and its arithmetic are heard as well:
//
//   its word             its place               its numbers                verdict
//   Total, Mean, ...     the foot of the table   sums or means of the rest  certain
//   Total, Mean, ...     the foot of the table   anything else              in doubt
//   Total                the first row           sums of the rest           in doubt
//   Total                anywhere                sums of the group above    in doubt
//   none that we know    the last row            sums of the rest           in doubt
//
// A word that is used twice in a column is a label like any other, and does not make a foot.
#include <algorithm>
#include <cmath>
#include <map>

#include "cell.hpp"
#include "guess.hpp"

namespace wick::data {
namespace {

using Record = Grid::Record;

constexpr size_t kLongestCaption = 40;
constexpr size_t kTallestFoot = 16;  // each of its rows costs a pass over the table

// A cell that might name a summary.
struct Caption {
  size_t row;
  size_t column;
  std::string_view text;
  bool is_total;  // and not another statistic
};

// "Total", "Grand total:", "North Total" and "Total (kg)" all start or end with such a word.
std::optional<Caption> find_caption(const Grid& grid, Rows rows, size_t row) {
  constexpr std::string_view kTotals[] = {"total",  "totals", "subtotal",       "sum",
                                          "summe",  "gesamt", "gesamtergebnis", "zwischensumme",
                                          "totale", "totaal"};
  constexpr std::string_view kStatistics[] = {
      "average", "averages", "avg",   "mean", "median", "min",        "max",
      "minimum", "maximum",  "count", "std",  "stdev",  "mittelwert", "moyenne"};
  for (size_t column = 0; column < rows[row].width; ++column) {
    const std::string_view text = grid.cell(rows[row], column);
    const bool may_have_letters = std::ranges::any_of(text, [](char c) { return c >= 'A'; });
    if (!may_have_letters || text.size() > kLongestCaption) continue;
    std::string words = fold(text);
    words.erase(words.find_last_not_of(":._") + 1);
    for (const std::string& word :
         {words.substr(0, words.find('_')), words.substr(words.rfind('_') + 1)}) {
      if (std::ranges::count(kTotals, word) > 0) return Caption{row, column, text, true};
    }
    if (std::ranges::count(kStatistics, words) > 0) return Caption{row, column, text, false};
  }
  return {};
}

// Checks one row's numbers against other rows. Columns with no name hold row numbers at most.
struct Arithmetic {
  std::optional<double> number(const Record& row, size_t column) const {
    if (column >= std::min(row.width, header.width) || grid.cell(header, column).empty()) return {};
    return parse_number(grid.cell(row, column), decimal);
  }

  // Whether `row` has a number, and each that it has is the sum of its column in `others`, or
  // else the mean. They need agree only to the last digit that is shown.
  bool adds_up(const Record& row, Rows others, bool as_mean = false) const {
    bool has_number = false;
    for (size_t column = 0; column < row.width && !others.empty(); ++column) {
      const std::optional<double> shown = number(row, column);
      if (!shown) continue;
      double expected = 0;
      for (const Record& other : others) expected += number(other, column).value_or(0);
      if (as_mean) expected /= static_cast<double>(others.size());

      const std::string_view text = grid.cell(row, column);
      const size_t places = text.size() - std::min(text.find(decimal), text.size() - 1) - 1;
      const double rounding = 0.5 * std::pow(0.1, places) + 1e-9 * std::abs(*shown);
      if (!(std::abs(*shown - expected) <= rounding)) return false;
      has_number = true;
    }
    return has_number;
  }

  // A column where `row` is more than twice as large as any of `others`. Without one, sums may be
  // chance: 0, 1, 2 is followed by 3.
  std::optional<size_t> outlier(const Record& row, Rows others) const {
    for (size_t column = 0; column < row.width; ++column) {
      const double half = std::abs(number(row, column).value_or(0)) / 2;
      const auto is_smaller = [&](const Record& other) {
        return std::abs(number(other, column).value_or(0)) < half;
      };
      if (std::ranges::all_of(others, is_smaller)) return column;
    }
    return {};
  }

  const Grid& grid;
  const Record& header;
  char decimal;
};

}  // namespace

std::vector<Summary> find_summaries(const Grid& grid, const Record& header, Rows rows,
                                    char decimal) {
  std::vector<Caption> captions;
  std::map<std::pair<size_t, std::string_view>, int64_t> uses;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (const auto caption = find_caption(grid, rows, row)) {
      captions.push_back(*caption);
      ++uses[{caption->column, caption->text}];
    }
  }

  size_t foot = rows.size();  // where it starts
  for (auto caption = captions.rbegin(); caption != captions.rend(); ++caption) {
    if (caption->row + 1 != foot || uses[{caption->column, caption->text}] > 1) break;
    if (foot == 1 || rows.size() - foot == kTallestFoot) break;
    --foot;
  }
  const Rows body = rows.first(foot);

  const Arithmetic arithmetic{grid, header, decimal};
  std::vector<Summary> found;
  size_t group = 0;  // where the rows since the last total start
  for (const auto& [row, column, text, is_total] : captions) {
    if (row >= foot) {
      found.push_back({row, column, arithmetic.adds_up(rows[row], body, !is_total)});
    } else if (is_total) {
      const Rows summed = row == 0 ? body.subspan(1) : rows.subspan(group, row - group);
      if (arithmetic.adds_up(rows[row], summed)) found.push_back({row, column, false});
      group = row + 1;
    }
  }

  const Rows above = rows.first(rows.size() - 1);
  if (found.empty() && arithmetic.adds_up(rows.back(), above)) {
    if (const auto column = arithmetic.outlier(rows.back(), above)) {
      found.push_back({above.size(), *column, false});
    }
  }
  return found;
}

}  // namespace wick::data
