// Finding the header row, and checking that it really is a header. Many published tables have none,
// and taking their first row for the column names would silently lose that row.
#include <algorithm>

#include "cell.hpp"
#include "csv_dialect.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

using Record = CsvCells::Record;

// Counts the non-empty cells. The first cell always counts, since a header leaves it blank above a
// column of row numbers.
size_t filled_cells(const CsvCells& csv, const Record& record) {
  return record.width - std::ranges::count(csv.cells_of(record) | std::views::drop(1), "");
}

enum class CellKind { word, number, amount, date };

CellKind kind_of(std::string_view cell) {
  if (looks_numeric(cell)) return CellKind::number;
  if (amount_in(cell)) return CellKind::amount;
  const bool is_date = cell.find_first_of("0123456789") == 0 &&
                       cell.find_first_not_of("0123456789-+/:. TZ") == cell.npos;
  return is_date ? CellKind::date : CellKind::word;
}

// If the record above the supposed header is one cell shorter, it may be the real header. Returns
// the hint for that case, to append to an error.
std::string hint_if_line_above_is_short(const CsvCells& csv, size_t index) {
  if (index == 0) return "";
  const Record& above = csv.records[index - 1];
  if (above.width + 1 != csv.records[index].width) return "";
  const bool may_be_one_column = above.width == 1 && csv.separator == ',';
  return fmt::format(
      " If line {} names every column but the first, as R writes it, read it with .row_names.{}",
      above.line,
      may_be_one_column ? " If the commas are decimal marks, give \";\" with .separator." : "");
}

}  // namespace

// A title or a note fills fewer cells than a row of the table does. So the header is the first
// record that fills at least as many cells as the median record.
size_t find_header(const CsvCells& csv) {
  std::vector<size_t> filled;
  for (const Record& record : csv.records) {
    if (!csv.is_empty(record)) filled.push_back(filled_cells(csv, record));
    if (filled.size() == kSampleRecords) break;
  }
  std::ranges::sort(filled);
  const auto is_full = [&](const Record& record) {
    return filled_cells(csv, record) >= filled[filled.size() / 2];
  };
  return std::ranges::find_if(csv.records, is_full) - csv.records.begin();
}

// A column's name differs in kind from its cells. So 1.5 above 2.5, or "red" above "red", suggests
// data, while a word above a number shows a header.
std::optional<std::string> header_ambiguity(const CsvCells& csv, size_t index) {
  const Record& header = csv.records[index];
  std::vector<CellKind> kinds(header.width);
  for (size_t column = 0; column < header.width; ++column) {
    const std::string_view name = csv.cell(header, column);
    const bool is_gap = looks_missing(name) && name != "Na";  // "Na" is sodium
    kinds[column] = is_gap ? CellKind::number : kind_of(name);
  }

  bool has_word_above_number = false;
  for (const Record& row : Rows(csv.records).subspan(index + 1)) {
    for (size_t column = 0; column < std::min(row.width, header.width); ++column) {
      const std::string_view name = csv.cell(header, column);
      const std::string_view cell = csv.cell(row, column);
      if (name.empty()) continue;
      const bool is_word = kinds[column] == CellKind::word;
      if (cell == name || (!is_word && kind_of(cell) == kinds[column])) {
        return fmt::format(
            "line {} should name the columns, but its {} in column {} is like the {} on line {}. "
            "If it is data, read the file with .no_header; if it has the names, give the header "
            "line with .header_line.{}",
            header.line, quote(name), column + 1, quote(cell), row.line,
            hint_if_line_above_is_short(csv, index));
      }
      has_word_above_number = has_word_above_number || (is_word && looks_numeric(cell));
    }
  }
  if (has_word_above_number) return {};

  // If all the cells are words, an earlier half-full line may be a header with some names missing.
  for (const Record& above : Rows(csv.records).first(index)) {
    if (csv.is_empty(above) || 2 * filled_cells(csv, above) < header.width) continue;
    return fmt::format(
        "line {} may be a title, or may name the columns. If there is a header, give the header "
        "line with .header_line; if not, read the file with .no_header.{}",
        above.line, hint_if_line_above_is_short(csv, index));
  }
  return {};
}

bool starts_with_row_numbers(const CsvCells& csv, Rows rows) {
  int64_t number = csv.cell(rows.front(), 0) == "1" ? 1 : 0;
  const auto is_next = [&](auto& row) { return csv.cell(row, 0) == std::to_string(number++); };
  return std::all_of(rows.begin(), rows.end(), is_next);
}

}  // namespace wick::data
