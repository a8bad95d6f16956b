// Finding the header, row numbers and the decimal mark. guess.hpp has the idea.
#include "guess.hpp"

#include <algorithm>

#include "cell.hpp"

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
  bool has_whole = false;      // the likes of 950
  bool has_thousands = false;  // the likes of 1.234
};

std::vector<Evidence> gather_evidence(const Grid& grid, Rows rows, uint32_t width) {
  std::vector<Evidence> columns(width);
  for (const Grid::Record& row : rows) {
    for (size_t column = 0; column < std::min(row.width, width); ++column) {
      const std::string_view cell = grid.cell(row, column);
      Evidence& evidence = columns[column];
      if (const auto mark = mark_shown_by(cell)) {
        ++(mark == '.' ? evidence.points : evidence.commas);
      } else if (could_be_thousands(cell)) {
        evidence.has_thousands = evidence.has_thousands || looks_numeric(cell);
      } else {
        evidence.has_whole = evidence.has_whole || parse_number(cell, '.');
      }
    }
  }
  return columns;
}

}  // namespace

// A title or a note fills fewer cells than a row of the table does. So the header is the first
// record that fills as many as the median one. Its first cell may be blank, above row numbers.
size_t find_header(const Grid& grid) {
  std::vector<size_t> filled(std::min(grid.records.size(), kSampleRecords), 1);
  for (size_t i = 0; i < filled.size(); ++i) {
    for (size_t column = 1; column < grid.records[i].width; ++column) {
      filled[i] += grid.cell(grid.records[i], column).empty() ? 0 : 1;
    }
  }
  std::vector<size_t> sorted = filled;
  std::ranges::sort(sorted);
  const size_t median = sorted[sorted.size() / 2];
  return std::ranges::find_if(filled, [&](size_t n) { return n >= median; }) - filled.begin();
}

// An index starts as 0, 1, 2, ... Shuffling and filtering keep its numbers whole and distinct, and
// seldom leave fewer than one in twenty. Measurements are rarely all three.
bool has_only_row_numbers_first(const Grid& grid, Rows rows) {
  constexpr size_t kSparsest = 20;
  const auto is_empty = [&](const Grid::Record& row) { return grid.cell(row, 0).empty(); };
  if (std::ranges::all_of(rows, is_empty)) return true;

  std::vector<bool> seen(kSparsest * rows.size());
  for (const Grid::Record& row : rows) {
    const std::string_view cell = grid.cell(row, 0);
    const auto number = parse_number(cell, '.');
    if (!number || cell.find_first_not_of("0123456789") != cell.npos) return false;
    if (*number >= static_cast<double>(seen.size())) return false;
    const auto index = static_cast<size_t>(*number);
    if (seen[index]) return false;
    seen[index] = true;
  }
  return true;
}

// The mark is the one that more cells show. That settles a 1.234 too, but for these cases:
//
//   No cell shows a mark.  Where commas divide the cells, the point is the convention. Any other
//       separator may have been chosen because the comma was taken. Nor is the convention trusted
//       if a column mixes 1.234 with 950: what writes a fraction so would write 950.000.
//   Cells show both marks, and commas do not divide them.  The columns may have come from
//       different places, so each has to speak for itself.
DecimalMark find_decimal(const Grid& grid, const Grid::Record& header, Rows rows) {
  const std::vector<Evidence> columns = gather_evidence(grid, rows, header.width);
  int64_t points = 0;
  int64_t commas = 0;
  bool mixes = false;
  for (const Evidence& column : columns) {
    points += column.points;
    commas += column.commas;
    mixes = mixes || (column.has_whole && column.has_thousands);
  }
  const bool by_commas = grid.separator == ',';
  const bool shows_none = points + commas == 0;
  const bool shows_both = points > 0 && commas > 0;
  const bool is_settled = shows_none ? by_commas && !mixes : by_commas || !shows_both;

  DecimalMark decimal{commas > points ? ',' : '.', {}};
  for (const Evidence& column : columns) {
    const int64_t shown = decimal.mark == '.' ? column.points : column.commas;
    decimal.in_doubt.push_back(!is_settled && shown == 0);
  }
  return decimal;
}

}  // namespace wick::data
