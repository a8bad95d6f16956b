// The implementation of Table: from CSV cells to named columns.
//
// Loading infers the table's structure: its header, its rows and its decimal marks. Cells are
// parsed later, when their column is requested. Most of this file is error reporting, since a wrong
// guess at the structure shows up far from its cause: each message names the line, the value and
// the fix.
//
// Read next: csv_dialect.hpp, for how the structure is inferred from the cells.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "cell.hpp"
#include "csv_dialect.hpp"
#include "date.hpp"
#include "text.hpp"

namespace wick::data {

struct Table::Contents {
  using Record = CsvCells::Record;

  static constexpr size_t kMaxColumns = 1'000'000;

  static std::string numbered_name(size_t column) { return fmt::format("column {}", column + 1); }

  Contents(const InputFile& file, const CsvOptions& given)
      : path(file.path()),
        options(given),
        shared_csv(std::make_shared<CsvCells>(read_cells(file, options))) {
    const size_t header_index = split_header_from_rows();
    name_columns();
    if (!is_header_given()) {
      const std::optional<std::string> ambiguity = header_ambiguity(csv, header_index);
      if (ambiguity) refuse(path, "{}{}", *ambiguity, separator_hint());
    }
    decimals = options.decimal ? std::vector(headings.size(), DecimalMark{*options.decimal, true})
                               : find_decimal_marks(csv, rows, headings.size());
    if (options.summary_rows != SummaryRows::keep) settle_summaries();
    if (rows.empty()) {
      refuse(path,
             "there are no rows below the header on line {}. If that line is data, read the file "
             "with .no_header.",
             header.line);
    }
    for (const Record& row : rows) require_fit(row);
    if (headings[0].empty() && has_cells(0) && !starts_with_row_numbers(csv, rows)) {
      names.insert(names.begin(), numbered_name(0));
      positions.insert(positions.begin(), 0);
    }
    for (size_t i = 0; i < names.size(); ++i) by_folded_name.emplace(fold(names[i]), i);
  }

  bool is_header_given() const {
    return options.header_line || options.no_header || options.row_names;
  }

  // Returns the header's index among the records. With `no_header`, that is the first row of data.
  size_t split_header_from_rows() {
    const auto is_empty = [&](const Record& record) { return csv.is_empty(record); };
    std::vector<Record>& records = csv.records;
    // Empty rows above a header are spacing. With no header, they may be the first rows of data.
    const bool may_be_data = options.no_header && !options.skip_empty_rows;
    if (may_be_data && !records.empty() && is_empty(records[0])) refuse_empty_row(records[0].line);
    records.erase(records.begin(), std::ranges::find_if_not(records, is_empty));
    if (records.empty()) refuse(path, "there is no table in it, only blank lines or a title.");
    const size_t index = is_header_given() ? 0 : find_header(csv);
    header = records[index];
    rows.assign(records.begin() + index + (options.no_header ? 0 : 1), records.end());

    // ",," may be a spreadsheet's spacing, but it is also how pandas writes a row of NaN, so it is
    // kept by default. In a table of one column, a blank line has the same two meanings.
    std::erase_if(rows, [&](const Record& row) {
      return is_empty(row) && (options.skip_empty_rows || (row.width == 1 && header.width > 1));
    });
    const bool has_one_column = std::ranges::max(records, {}, &Record::width).width == 1;
    if (has_one_column && !options.skip_empty_rows && csv.first_blank_line &&
        *csv.first_blank_line < records.back().line) {
      refuse_empty_row(*csv.first_blank_line);
    }
    return index;
  }

  [[noreturn]] void refuse_empty_row(uint32_t line) const {
    refuse(path,
           "line {} is an empty row, whose values may be missing. If it is only spacing, leave "
           "out such rows with .skip_empty_rows.",
           line);
  }

  bool has_cells(size_t column) const {
    return std::ranges::any_of(rows, [&](auto& row) { return !csv.cell(row, column).empty(); });
  }

  // Unnamed columns are left out. Except for the first column, they must be empty, as they are when
  // each line ends with a separator.
  void name_columns() {
    if (header.width > kMaxColumns) {
      refuse(path, "line {} has {} columns; the limit is {}.", header.line, header.width,
             kMaxColumns);
    }
    if (options.row_names) headings.emplace_back();
    for (size_t column = 0; column < header.width; ++column) {
      const std::string cell(csv.cell(header, column));
      headings.push_back(options.no_header ? numbered_name(column) : cell);
    }
    if (options.no_header && !has_cells(header.width - 1)) headings.pop_back();
    for (size_t column = 0; column < headings.size(); ++column) {
      if (headings[column].empty()) continue;
      names.push_back(headings[column]);
      positions.push_back(column);
    }
  }

  void settle_summaries() {
    const bool skips = options.summary_rows == SummaryRows::skip;
    const std::vector<Summary> summaries = find_summaries(csv, rows, positions, decimals, skips);
    std::vector<uint32_t> lines(summaries.size());
    std::ranges::transform(summaries, lines.begin(), [&](auto& one) { return rows[one.row].line; });
    if (!skips && !summaries.empty()) {
      const auto [row, column] = summaries.front();
      const auto others = std::span(lines).subspan(1, std::min<size_t>(lines.size() - 1, 10));
      refuse(path,
             "line {}, column {}: {} suggests that this row sums up others, and is not data.{} "
             "Remove the row, or skip or keep summary rows with .summary_rows.",
             lines.front(), column + 1, quote(csv.cell(rows[row], column)),
             others.empty() ? ""
                            : fmt::format(" The same goes for line {}{}.", fmt::join(others, ", "),
                                          others.size() + 1 < lines.size() ? " and more" : ""));
    }
    std::erase_if(rows, [&](auto& row) { return std::ranges::binary_search(lines, row.line); });
  }

  bool has_numbers(const Record& row) const {
    return std::ranges::any_of(csv.cells_of(row), looks_numeric);
  }

  // A wrong guess at the layout shows only later, as a row that does not fit or a missing name.
  // These two functions return a hint to append to such an error, naming the option to set.
  std::string separator_hint() const {
    for (const std::string_view text : csv.cells_of(csv.records[csv.records.size() / 2])) {
      const size_t at = text.find_first_of("\t;|");
      if (at == text.npos || options.separator) continue;
      return fmt::format(" If {} divides the cells, give the separator with .separator.",
                         quote(text.substr(at, 1)));
    }
    return "";
  }

  std::string title_hint(const Record& row) const {
    if (&row != rows.data() && has_numbers(row)) return "";
    return fmt::format(" If line {} is a title, give the header line with .header_line.",
                       header.line);
  }

  void require_fit(const Record& row) const {
    if (csv.is_empty(row)) return;
    if (row.width <= positions.back()) {
      refuse(path,
             "line {} ends before column {} ({}): it has {} of {} cells, starting with {}.{}{}",
             row.line, *std::ranges::lower_bound(positions, row.width) + 1,
             quote(names[std::ranges::lower_bound(positions, row.width) - positions.begin()]),
             row.width, positions.back() + 1, quote(csv.cell(row, 0)), title_hint(row),
             separator_hint());
    }
    for (size_t column = 1; column < row.width; ++column) {
      const bool is_named = column < headings.size() && !headings[column].empty();
      if (is_named || csv.cell(row, column).empty()) continue;
      if (options.no_header) {
        refuse(path, "line {} has {} cells, but line {} has {}.{}{}", row.line, row.width,
               header.line, header.width, title_hint(row), separator_hint());
      }
      const bool may_have_row_names = &row == rows.data() && column == headings.size();
      refuse(path, "line {}, column {}: {} has no name above it in the header on line {}.{}{}{}",
             row.line, column + 1, quote(csv.cell(row, column)), header.line, title_hint(row),
             may_have_row_names ? " If rows start with a name, read them with .row_names." : "",
             separator_hint());
    }
  }

  // A title can be as wide as the table, and be mistaken for the header. The requested name then
  // appears in a later row.
  std::string lower_header_hint(const std::string& name) const {
    const std::string folded = fold(name);
    for (const Record& row : Rows(rows).first(std::min(rows.size(), kSampleRecords))) {
      if (std::ranges::count(csv.cells_of(row), folded, fold) == 0) continue;
      return fmt::format(
          " Line {} has that name: if it names the columns, give the header line with "
          ".header_line.",
          row.line);
    }
    return "";
  }

  // The index in `names` of the column called `name`. Throws unless there is exactly one.
  size_t find(const std::string& name) const {
    std::vector<size_t> similar;
    std::vector<size_t> exact;
    for (auto [match, end] = by_folded_name.equal_range(fold(name)); match != end; ++match) {
      (names[match->second] == name ? exact : similar).push_back(match->second);
    }
    const std::vector<size_t>& found = exact.empty() ? similar : exact;
    if (found.size() > 1) {
      refuse(path, "columns {} and {} of the header on line {} are both called {}.",
             positions[found[0]] + 1, positions[found[1]] + 1, header.line, quote(name));
    }
    if (found.empty()) {
      std::vector<std::string> some(std::min<size_t>(names.size(), 30));
      std::ranges::transform(std::span(names).first(some.size()), some.begin(), quote);
      refuse(path, "there is no column {}. {} has {}{}.{}{}", quote(name),
             options.no_header ? "The table" : fmt::format("The header on line {}", header.line),
             fmt::join(some, ", "), some.size() < names.size() ? " and more" : "",
             lower_header_hint(name), separator_hint());
    }
    return found[0];
  }

  const Record& row_at(const char* method, int64_t row) const {
    if (row >= 0 && row < std::ssize(rows)) return rows[row];
    fail<IndexError>("{}: there is no row {} among {}.", method, row, rows.size());
  }

  std::string_view cell(const Record& row, size_t name) const {
    return csv.cell(row, positions[name]);
  }

  [[noreturn]] void refuse_cell(const Record& row, size_t name, std::string_view problem) const {
    if (csv.is_empty(row)) refuse_empty_row(row.line);
    const std::string_view text = cell(row, name);
    refuse(path, "line {}, column {} ({}): {}.", row.line, positions[name] + 1, quote(names[name]),
           text.empty() ? "the cell is empty" : fmt::format("{} {}", quote(text), problem));
  }

  double number(const Record& row, size_t name) const {
    const std::string_view text = cell(row, name);
    const DecimalMark decimal = decimals[positions[name]];
    const bool is_ambiguous =
        !decimal.is_certain && could_be_thousands(text) && looks_numeric(text);
    if (const auto value = parse_number(text, decimal.mark); value && !is_ambiguous) return *value;
    if (looks_numeric(text)) {
      const std::string problem = is_ambiguous
                                      ? "ambiguous: its mark may separate thousands or decimals"
                                      : fmt::format("not a number with a decimal {}",
                                                    decimal.mark == ',' ? "comma" : "point");
      refuse_cell(row, name,
                  "is " + problem +
                      ". Remove thousands separators, or give the decimal mark with .decimal");
    }
    if (amount_in(text)) {
      refuse_cell(row, name, "is not a plain number. Remove the sign or unit from it");
    }
    const bool may_be_header = &row == rows.data() && !has_numbers(row) && !looks_missing(text);
    refuse_cell(row, name,
                may_be_header ? "is not a number. If this line holds units, remove it; if it names "
                                "the columns, give the header line with .header_line"
                              : "is not a finite number");
  }

  bool is_missing(std::string_view text) const {
    return looks_missing(text) && std::ranges::count(options.keep_labels, text) == 0;
  }

  // Parses a date. By convention the year 68 is 2068 and 69 is 1969, but a date of birth cannot lie
  // in the future. So a two-digit year that lands in the future is an error without `latest_year`.
  double date(const Record& row, size_t name, std::optional<bool> day_first,
              std::optional<int> latest_year) const {
    const std::string_view text = cell(row, name);
    const auto day = parse_date(text, day_first.value_or(true), latest_year.value_or(2068));
    if (!day) refuse_cell(row, name, "is not a date, or has its day and month the other way round");
    if (!day_first && day != parse_date(text, false, latest_year.value_or(2068))) {
      refuse_cell(row, name, "is ambiguous. Say whether the day comes first with .day_first");
    }
    if (!latest_year && day != parse_date(text, day_first.value_or(true), this_year())) {
      refuse_cell(
          row, name,
          "may be in the future or the past. Give the latest possible year with .latest_year");
    }
    return *day;
  }

  auto for_each_row(const auto& read) const {
    std::vector<decltype(read(header))> values(rows.size());
    std::transform(rows.begin(), rows.end(), values.begin(), read);
    return values;
  }

  // `read(row)` for each row, or NaN where the column has a gap.
  std::vector<double> read_around_gaps(size_t name, const auto& read) const {
    return for_each_row([&](auto& row) { return is_missing(cell(row, name)) ? NAN : read(row); });
  }

  // Two labels are equal only if their text is, since 7.1 and 7.10 may be two sections of a law,
  // and 07 and 7 two codes. A label's numeric value is used only for sorting.
  using LabelKey = std::pair<double, std::string>;
  LabelKey label_key(const Record& row, size_t name) const {
    const std::string_view text = cell(row, name);
    if (is_missing(text)) {
      refuse_cell(row, name,
                  "marks a missing value. If it is a real class, keep it as a label with "
                  ".keep_labels");
    }
    const auto value = parse_number(text, decimals[positions[name]].mark);
    return {value.value_or(HUGE_VAL), plain_spaces(text)};
  }

  std::string path;
  CsvOptions options;
  std::shared_ptr<CsvCells> shared_csv;  // shared with the tables that `select` makes
  CsvCells& csv = *shared_csv;
  Record header{};
  std::vector<Record> rows;
  std::vector<std::string> headings;  // for each cell of a record; empty if it has no name
  std::vector<DecimalMark> decimals;  // likewise
  std::vector<std::string> names;
  std::vector<size_t> positions;  // of each name in a record
  std::multimap<std::string, size_t> by_folded_name;
};

}  // namespace wick::data
