// Inferring each column's decimal mark. Columns are judged separately: the "3,5" of a column that
// lists ages must not turn the "52,300" of a column of incomes into 52.3.
#include <algorithm>

#include "cell.hpp"
#include "csv_dialect.hpp"

namespace wick::data {
namespace {

// The decimal mark that a cell shows unambiguously: the comma of 1,5 and of 1.234,5, but no mark of
// 1,234 or of the date 1.2.2024. In a cell with a unit only a comma counts, since "2.0 TDI" is the
// name of an engine in any language.
std::optional<char> mark_shown_by(std::string_view cell) {
  if (cell.find_first_of(".,") == cell.npos) return {};
  const bool is_plain = looks_numeric(cell);
  const std::string_view number = is_plain ? cell : amount_in(cell).value_or("");
  const size_t at = number.find_last_of(".,");
  if (at == number.npos || could_be_thousands(number)) return {};
  const char mark = number[at];
  const bool is_list = number.find(mark) != at || number.substr(at + 1).starts_with(' ');
  if (is_list || (!is_plain && mark == '.')) return {};
  return mark;
}

// How many cells of one column show each decimal mark, and what its other numbers look like.
struct MarkCounts {
  void add(std::string_view cell) {
    if (const auto mark = mark_shown_by(cell)) {
      ++(mark == '.' ? points : commas);
    } else if (could_be_thousands(cell)) {
      has_thousands = has_thousands || looks_numeric(cell);
    } else {
      has_integer = has_integer || parse_number(cell, '.');
    }
  }

  int64_t points = 0;
  int64_t commas = 0;
  bool has_integer = false;    // a number such as 950
  bool has_thousands = false;  // a number such as 1.234
};

}  // namespace

// If no cell of a column shows its decimal mark, only convention is left: in a comma-separated
// file, the mark is the point. Any other separator may have been chosen because the comma is the
// decimal mark. In a file with no decimal point at all, two things make the convention unreliable:
// a decimal comma in any column, and 1.234 beside 950, since a program that wrote the fraction
// 1.234 would have written 950.000.
std::vector<DecimalMark> find_decimal_marks(const CsvCells& csv, Rows rows, size_t columns) {
  std::vector<MarkCounts> counts(columns);
  for (const CsvCells::Record& row : rows) {
    for (size_t i = 0; i < std::min<size_t>(row.width, columns); ++i)
      counts[i].add(csv.cell(row, i));
  }
  const bool has_points = std::ranges::any_of(counts, &MarkCounts::points);
  const bool has_commas = std::ranges::any_of(counts, &MarkCounts::commas);

  std::vector<DecimalMark> marks;
  for (const auto& [points, commas, has_integer, has_thousands] : counts) {
    const bool is_ambiguous = !has_points && (has_commas || (has_integer && has_thousands));
    const bool is_conventional = csv.separator == ',' && !is_ambiguous;
    marks.push_back({commas > points ? ',' : '.', points + commas > 0 || is_conventional});
  }
  return marks;
}

}  // namespace wick::data
