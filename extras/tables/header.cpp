// Finding the header, and checking that it is one. Many published tables have none, and taking
// their first row for the names would lose that row without a word.
#include <algorithm>

#include "cell.hpp"
#include "evidence.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

using Record = Grid::Record;

// The first cell always counts, since a header leaves it blank above row numbers.
size_t filled_cells(const Grid& grid, const Record& record) {
  return record.width - std::ranges::count(grid.cells_of(record) | std::views::drop(1), "");
}

enum class CellKind { word, number, amount, date };

CellKind kind_of(std::string_view cell) {
  if (looks_numeric(cell)) return CellKind::number;
  if (amount_in(cell)) return CellKind::amount;
  const bool is_date = cell.find_first_of("0123456789") == 0 &&
                       cell.find_first_not_of("0123456789-+/:. TZ") == cell.npos;
  return is_date ? CellKind::date : CellKind::word;
}

// If the record above the supposed header is one cell short, it may be the real header. This is the
// advice for that case, for the end of an error.
std::string hint_if_line_above_is_short(const Grid& grid, size_t index) {
  if (index == 0) return "";
  const Record& above = grid.records[index - 1];
  if (above.width + 1 != grid.records[index].width) return "";
  const bool may_be_one_column = above.width == 1 && grid.separator == ',';
  return fmt::format(
      " If line {} names every column but the first, as R writes it, read it with .row_names.{}",
      above.line,
      may_be_one_column ? " If the commas are decimal marks, give \";\" with .separator." : "");
}

}  // namespace

// A title or a note fills fewer cells than a row of the table does. So the header is the first
// record that fills as many as the median one.
size_t find_header(const Grid& grid) {
  std::vector<size_t> filled;
  for (const Record& record : grid.records) {
    if (!grid.is_empty(record)) filled.push_back(filled_cells(grid, record));
    if (filled.size() == kSampleRecords) break;
  }
  std::ranges::sort(filled);
  const auto is_full = [&](const Record& record) {
    return filled_cells(grid, record) >= filled[filled.size() / 2];
  };
  return std::ranges::find_if(grid.records, is_full) - grid.records.begin();
}

// A name is unlike the cells below it. So 1.5 above 2.5, or "red" above another "red", suggests
// data, while a word above a number shows a header.
std::optional<std::string> pending_for_header(const Grid& grid, size_t index) {
  const Record& header = grid.records[index];
  std::vector<CellKind> kinds(header.width);
  for (size_t column = 0; column < header.width; ++column) {
    const std::string_view name = grid.cell(header, column);
    const bool is_gap = looks_missing(name) && name != "Na";  // "Na" is sodium
    kinds[column] = is_gap ? CellKind::number : kind_of(name);
  }

  bool has_word_above_number = false;
  for (const Record& row : Rows(grid.records).subspan(index + 1)) {
    for (size_t column = 0; column < std::min(row.width, header.width); ++column) {
      const std::string_view name = grid.cell(header, column);
      const std::string_view cell = grid.cell(row, column);
      if (name.empty()) continue;
      const bool is_word = kinds[column] == CellKind::word;
      if (cell == name || (!is_word && kind_of(cell) == kinds[column])) {
        return fmt::format(
            "line {} should name the columns, but its {} in column {} is like the {} on line {}. "
            "If it is data, read the file with .no_header; if it has the names, give the header "
            "line with .header_line.{}",
            header.line, quote(name), column + 1, quote(cell), row.line,
            hint_if_line_above_is_short(grid, index));
      }
      has_word_above_number = has_word_above_number || (is_word && looks_numeric(cell));
    }
  }
  if (has_word_above_number) return {};

  // Among words alone, a line that is half full may as well be a header that lacks a name.
  for (const Record& above : Rows(grid.records).first(index)) {
    if (grid.is_empty(above) || 2 * filled_cells(grid, above) < header.width) continue;
    return fmt::format(
        "line {} may be a title, or may name the columns. If there is a header, give the header "
        "line with .header_line; if not, read the file with .no_header.{}",
        above.line, hint_if_line_above_is_short(grid, index));
  }
  return {};
}

bool starts_with_row_numbers(const Grid& grid, Rows rows) {
  int64_t number = grid.cell(rows.front(), 0) == "1" ? 1 : 0;
  const auto is_next = [&](auto& row) { return grid.cell(row, 0) == std::to_string(number++); };
  return std::all_of(rows.begin(), rows.end(), is_next);
}

}  // namespace wick::data
