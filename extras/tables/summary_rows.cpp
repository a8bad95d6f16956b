// Detecting summary rows, such as a Total. Taken as data, such a row would be an extreme outlier.
//
// No sign of a summary is proof: Total is also a company, and 1, 2, 3 may be followed by 6. So the
// rows that are found here are left out only if the user asks for that.
#include <algorithm>
#include <cmath>

#include "cell.hpp"
#include "csv_dialect.hpp"

namespace wick::data {
namespace {

using Record = CsvCells::Record;
using Words = std::span<const std::string_view>;

constexpr size_t kLongestCaption = 40;

// These captions suggest a summary in any row.
constexpr std::string_view kTotals[] = {"total",     "totals",         "grand_total",  "subtotal",
                                        "sub_total", "sub-total",      "totale",       "totaal",
                                        "gesamt",    "gesamtergebnis", "zwischensumme"};
// These count only in the last rows, since a table of experiments may have a column of them.
constexpr std::string_view kStatistics[] = {"sum", "summe", "mean", "avg", "median", "mittelwert"};
// These are also grades and names, so they normally count only below another summary.
constexpr std::string_view kAverages[] = {"average", "averages", "moyenne"};
constexpr std::string_view kOtherStatistics[] = {"min",   "max", "minimum", "maximum",
                                                 "count", "std", "stdev"};

// The column of a cell that is one of `words`, in any case, as "SUM:" and "Total (kg)" are.
std::optional<size_t> find_caption(const CsvCells& csv, const Record& row, Words words) {
  for (size_t column = 0; column < row.width; ++column) {
    const std::string_view cell = csv.cell(row, column);
    const bool may_have_letters = std::ranges::any_of(cell, [](char c) { return c >= 'A'; });
    if (!may_have_letters || cell.size() > kLongestCaption) continue;
    // A spreadsheet calls the subtotal of a group "North Total".
    std::string word = cell.ends_with(" Total") ? "total" : fold(cell.substr(0, cell.find('(')));
    word.erase(word.find_last_not_of(":._") + 1);
    if (std::ranges::count(words, word) > 0) return column;
  }
  return {};
}

// A Total row may have any caption, or none, so this tests whether each number in the last row is
// the sum of its column. That can happen by chance, as for the 3 of 0, 1, 2, 3. So one of the sums
// must also be over twice the largest number above it. Returns that sum's column.
std::optional<size_t> find_sum(const CsvCells& csv, Rows rows, std::span<const size_t> columns,
                               std::span<const DecimalMark> decimals) {
  std::optional<size_t> found;
  for (const size_t column : columns) {
    const auto number = [&](const Record& row) {
      return parse_number(csv.cell(row, column), decimals[column].mark);
    };
    const std::optional<double> last = number(rows.back());
    if (!last) continue;
    double sum = 0;
    double largest = 0;
    for (const Record& row : rows.first(rows.size() - 1)) {
      const double value = number(row).value_or(0);
      sum += value;
      largest = std::max(largest, std::abs(value));
    }
    if (std::abs(*last - sum) > 1e-3 * std::abs(sum)) return {};  // cells are shown rounded
    if (!found && std::abs(*last) > 2 * largest) found = column;
  }
  return found;
}

}  // namespace

std::vector<Summary> find_summaries(const CsvCells& csv, Rows rows, std::span<const size_t> columns,
                                    std::span<const DecimalMark> decimals,
                                    bool user_skips_summaries) {
  if (rows.size() < 2) return {};
  const auto caption = [&](size_t row, std::initializer_list<Words> lists) {
    std::optional<size_t> column;
    for (const Words words : lists) column = column ? column : find_caption(csv, rows[row], words);
    return column;
  };
  const auto any_caption = [&](size_t row) {
    return caption(row, {kTotals, kStatistics, kAverages, kOtherStatistics});
  };
  size_t footer_start = rows.size();  // the first of the last rows that all have a caption
  while (footer_start > 1 && any_caption(footer_start - 1)) --footer_start;

  std::vector<Summary> found;
  for (size_t row = 0; row < footer_start; ++row) {
    if (const auto column = caption(row, {kTotals})) found.push_back({row, *column});
  }

  // In a footer of Max, Total, Average, the summary starts at Total, since Max may be a name. If
  // the user expects a summary and there is no other candidate, it starts at Average.
  size_t start = footer_start;
  while (start < rows.size() && !caption(start, {kTotals, kStatistics})) ++start;
  if (start == rows.size() && found.empty()) {
    if (const auto column = find_sum(csv, rows, columns, decimals)) return {{start - 1, *column}};
    if (user_skips_summaries) start = footer_start;
    while (start < rows.size() && !caption(start, {kAverages})) ++start;
  }
  for (size_t row = start; row < rows.size(); ++row) found.push_back({row, *any_caption(row)});
  return found;
}

}  // namespace wick::data
