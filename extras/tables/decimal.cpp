// Finding each column's decimal mark. Each column is judged alone: the "3,5" of a column that
// lists ages must not turn the "52,300" of a column of incomes into 52.3.
#include <algorithm>

#include "cell.hpp"
#include "evidence.hpp"

namespace wick::data {
namespace {

// The decimal mark that a cell shows beyond doubt: the comma of 1,5 and of 1.234,5, but neither
// mark of 1,234 or of the date 1.2.2024. With a unit only a comma counts: "2.0 TDI" is the name
// of an engine in any language.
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

// What the cells of one column say about the mark.
struct Evidence {
  int64_t points = 0;
  int64_t commas = 0;
  bool has_integer = false;    // a number such as 950
  bool has_thousands = false;  // a number such as 1.234
};

std::vector<Evidence> gather_evidence(const Grid& grid, Rows rows, size_t width) {
  std::vector<Evidence> columns(width);
  for (const Grid::Record& row : rows) {
    for (size_t column = 0; column < std::min<size_t>(row.width, width); ++column) {
      const std::string_view cell = grid.cell(row, column);
      Evidence& evidence = columns[column];
      if (const auto mark = mark_shown_by(cell)) {
        ++(mark == '.' ? evidence.points : evidence.commas);
      } else if (could_be_thousands(cell)) {
        evidence.has_thousands = evidence.has_thousands || looks_numeric(cell);
      } else {
        evidence.has_integer = evidence.has_integer || parse_number(cell, '.');
      }
    }
  }
  return columns;
}

}  // namespace

// A column that shows no mark has only a convention to go by: where commas divide the cells, the
// mark is the point. Any other separator may have been chosen because the comma was taken. In a
// file that shows no point at all, two things cast doubt on the convention: a decimal comma in any
// column, and 1.234 beside 950, since a program that wrote the fraction 1.234 would write 950.000.
std::vector<DecimalMark> find_decimal_marks(const Grid& grid, Rows rows, size_t columns) {
  const std::vector<Evidence> evidence = gather_evidence(grid, rows, columns);
  const bool has_points = std::ranges::any_of(evidence, &Evidence::points);
  const bool has_commas = std::ranges::any_of(evidence, &Evidence::commas);

  std::vector<DecimalMark> marks;
  for (const auto& [points, commas, has_integer, has_thousands] : evidence) {
    const bool is_in_doubt = !has_points && (has_commas || (has_integer && has_thousands));
    const bool is_conventional = grid.separator == ',' && !is_in_doubt;
    marks.push_back({commas > points ? ',' : '.', points + commas > 0 || is_conventional});
  }
  return marks;
}

}  // namespace wick::data
