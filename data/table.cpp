// From a grid of text to named columns of numbers and labels.
//
// Two things have to be worked out: which record is the header, and which mark is the decimal
// one. Both are decided by evidence in the file. Where there is none we stop and say so, because
// a wrong guess would not fail: it would train on the wrong numbers.
#include <fmt/ranges.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <span>

#include "grid.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

using Record = Grid::Record;

constexpr size_t kMaxColumns = 1'000'000;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string fold(std::string_view name) {
  std::string folded = plain_spaces(name);
  for (char& c : folded) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (c == ' ') c = '_';
  }
  return folded;
}

// Digits and the marks that go between them, in anyone's convention: 12, -1.5e3, 1.234,5.
bool looks_numeric(std::string_view cell) {
  constexpr std::string_view kAllowed = "0123456789.,' \u00a0\u202f";  // and no-break spaces
  return parse_number(cell, '.') || parse_number(cell, ',') ||
         (std::ranges::any_of(cell, is_digit) &&
          cell.find_first_not_of(kAllowed, cell.starts_with('-') ? 1 : 0) == cell.npos);
}

// A number with a sign or a unit attached: $12, (3.50), <5, 12.5%, 70 kg. Not so A1, 2nd or 1-low.
bool looks_like_amount(std::string_view cell) {
  constexpr std::string_view kSigns[] = {"(", "-", "+", "−",   "–",   "'",   "<",   ">", "≤",
                                         "≥", "=", "~", "USD", "US$", "R$",  "$",   "€", "£",
                                         "¥", "₹", "₩", "₽",   "EUR", "GBP", "CHF", "-"};
  for (const std::string_view sign : kSigns) {
    if (cell.starts_with(sign)) cell = trim(cell.substr(sign.size()));
  }
  const size_t end = cell.find_last_of("0123456789") + 1;  // 0 if there is no digit
  const std::string_view unit = trim(cell.substr(end));
  return looks_numeric(cell.substr(0, end)) && unit.find_first_of(" _-") == unit.npos &&
         unit != "st" && unit != "nd" && unit != "rd" && unit != "th";
}

// What R, pandas, databases, spreadsheets and people write where they have no value.
bool looks_missing(std::string_view cell) {
  constexpr std::string_view kMarks[] = {
      "",         "?",         "-",     "--",     "–",      "—",    ".",    "na",
      "n/a",      "n.a.",      "<na>",  "nan",    "-nan",   "inf",  "+inf", "-inf",
      "infinity", "-infinity", "null",  "(null)", "\\n",    "#n/a", "#na",  "#div/0!",
      "#name?",   "#null!",    "#num!", "#ref!",  "#value!"};
  return cell == "None" || std::ranges::count(kMarks, fold(cell)) > 0;
}

// 1,234 is a thousand and more in London and a little over one in Berlin. 0,234 and 1,23 are not
// in doubt.
bool could_be_thousands(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t mark = cell.find_first_of(".,");
  return mark >= 1 && mark <= 3 && cell.size() == mark + 4 && cell[0] != '0' &&
         std::ranges::all_of(cell.substr(mark + 1), is_digit);
}

// A program that writes 1.234 for a fraction also writes 950.000, or now and then 1.5. A column
// with only the likes of 950 and 1.234 in it is more probably whole numbers.
bool mixes_whole_and_thousands(const Grid& grid, std::span<const Record> rows) {
  std::vector<bool> has_whole;
  std::vector<bool> has_mark;
  for (const Record& row : rows) {
    has_whole.resize(std::max<size_t>(has_whole.size(), row.width));
    has_mark.resize(has_whole.size());
    for (size_t column = 0; column < row.width; ++column) {
      const std::string_view cell = grid.cell(row, column);
      if (could_be_thousands(cell)) {
        if (looks_numeric(cell)) has_mark[column] = true;
      } else if (!has_whole[column] && parse_number(cell, '.')) {
        has_whole[column] = true;
      }
      if (has_whole[column] && has_mark[column]) return true;
    }
  }
  return false;
}

// The mark used by more of the numbers that leave no doubt. With no such numbers it is the point,
// or unknown if there is a reason to doubt that.
std::optional<char> find_decimal(const Grid& grid, std::span<const Record> rows) {
  int64_t points = 0;
  int64_t commas = 0;
  for (size_t i = rows[0].first; i < grid.cells(); ++i) {
    const std::string_view cell = grid.cell(i);
    const auto* mark = std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; });
    if (mark == cell.end() || could_be_thousands(cell) || !parse_number(cell, *mark)) continue;
    ++(*mark == '.' ? points : commas);
  }
  if (points + commas > 0) return commas > points ? ',' : '.';
  // Semicolons are what spreadsheets write where the comma is taken, so there 1.234 is in doubt.
  if (grid.separator == ';' || mixes_whole_and_thousands(grid, rows)) return {};
  return '.';
}

// A title or a note fills fewer cells than a row of the table does. So the header is the first
// record that fills as many as the median one. Its first cell may be blank: see `name_columns`.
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

}  // namespace

struct Table::Contents {
  Contents(const InputFile& file, const CsvOptions& given)
      : path(file.path()), options(given), grid(read_grid(file, options)) {
    if (grid.records.empty()) refuse(path, "there is no table in it, only blank lines or a title.");
    const size_t header_index = options.header_line ? 0 : find_header(grid);
    header = grid.records[header_index];
    rows = std::span(grid.records).subspan(header_index + 1);
    name_columns();
    if (!options.header_line) require_plausible_header();
    if (rows.empty()) refuse(path, "there are no rows below the header on line {}.", header.line);
    for (const Record& row : rows) require_fit(row);
    decimal = options.decimal ? options.decimal : find_decimal(grid, rows);
  }

  // Columns with no name are left out. The first may hold row numbers, as pandas and R write
  // them; any other must be empty, as after a separator at the end of each line.
  void name_columns() {
    if (header.width > kMaxColumns) {
      refuse(path, "line {} has {} columns; the limit is {}.", header.line, header.width,
             kMaxColumns);
    }
    for (size_t column = 0; column < header.width; ++column) {
      const std::string_view name = grid.cell(header, column);
      if (name.empty()) continue;
      by_folded_name.emplace(fold(name), names.size());
      names.emplace_back(name);
      positions.push_back(column);
    }
  }

  bool has_numbers(const Record& row) const {
    for (size_t column = 0; column < row.width; ++column) {
      if (looks_numeric(grid.cell(row, column))) return true;
    }
    return false;
  }

  // A wrong guess at the layout shows only later, as a row that does not fit or a missing name.
  // These two say, for the end of such a message, which guess to overrule.
  std::string separator_hint() const {
    const Record& row = grid.records[grid.records.size() / 2];
    for (size_t column = 0; column < row.width && !options.separator; ++column) {
      const std::string_view text = grid.cell(row, column);
      if (const size_t at = text.find_first_of("\t;|"); at != text.npos) {
        return fmt::format(" If {} divides the cells, give the separator.",
                           quote(text.substr(at, 1)));
      }
    }
    return "";
  }

  std::string title_hint(const Record& row) const {
    if (&row != rows.data() && has_numbers(row)) return "";
    return fmt::format(" If line {} is a title, give the header line.", header.line);
  }

  void require_plausible_header() const {
    if (2 * std::ranges::count_if(names, looks_numeric) < std::ssize(names)) return;
    refuse(path,
           "line {} is the first as wide as the table, so it should name the columns, but it "
           "holds numbers. Give every column a name; if these are names, give the header line.{}",
           header.line, separator_hint());
  }

  void require_fit(const Record& row) const {
    if (row.width <= positions.back()) {
      refuse(path,
             "line {} ends before column {} ({}): it has {} of {} cells, starting with {}.{}{}",
             row.line, *std::ranges::lower_bound(positions, row.width) + 1,
             quote(names[std::ranges::lower_bound(positions, row.width) - positions.begin()]),
             row.width, positions.back() + 1, quote(grid.cell(row, 0)), title_hint(row),
             separator_hint());
    }
    for (size_t column = 1; column < row.width; ++column) {
      const bool is_named = column < header.width && !grid.cell(header, column).empty();
      if (is_named || grid.cell(row, column).empty()) continue;
      refuse(path, "line {}, column {}: {} has no name above it in the header on line {}.{}{}",
             row.line, column + 1, quote(grid.cell(row, column)), header.line, title_hint(row),
             separator_hint());
    }
  }

  // A title can be as wide as the table. The name that was asked for is then further down.
  std::string lower_header_hint(const std::string& name) const {
    const std::string folded = fold(name);
    for (const Record& row : rows.first(std::min(rows.size(), kSampleRecords))) {
      for (size_t column = 0; column < row.width; ++column) {
        if (fold(grid.cell(row, column)) != folded) continue;
        return fmt::format(" Line {} has that name: if it names the columns, give the header line.",
                           row.line);
      }
    }
    return "";
  }

  // An index into `names`.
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
      refuse(path, "there is no column {}. The header on line {} has {}{}.{}{}", quote(name),
             header.line, fmt::join(some, ", "), some.size() < names.size() ? " and more" : "",
             lower_header_hint(name), separator_hint());
    }
    return found[0];
  }

  std::string_view cell(const Record& row, size_t name) const {
    return grid.cell(row, positions[name]);
  }

  [[noreturn]] void refuse_cell(const Record& row, size_t name, std::string_view problem) const {
    const std::string_view text = cell(row, name);
    refuse(path, "line {}, column {} ({}): {}.", row.line, positions[name] + 1, quote(names[name]),
           text.empty() ? "the cell is empty" : fmt::format("{} {}", quote(text), problem));
  }

  double number(const Record& row, size_t name) const {
    const std::string_view text = cell(row, name);
    const bool in_doubt = could_be_thousands(text) && looks_numeric(text) && !decimal;
    if (const auto value = parse_number(text, decimal.value_or('.')); value && !in_doubt) {
      return *value;
    }
    if (in_doubt) {
      refuse_cell(row, name,
                  "is ambiguous: its mark may separate thousands or decimals. Remove "
                  "thousands separators, or give the decimal mark");
    }
    if (looks_numeric(text)) {
      refuse_cell(row, name,
                  fmt::format("is not a number with a decimal {}. Remove thousands "
                              "separators, or give the decimal mark",
                              decimal == ',' ? "comma" : "point"));
    }
    if (looks_like_amount(text)) {
      refuse_cell(row, name, "is not a plain number. Remove the sign or unit from it");
    }
    const bool may_be_header = &row == rows.data() && !has_numbers(row) && !looks_missing(text);
    refuse_cell(row, name,
                may_be_header ? "is not a number. If this line holds units, remove it; if it names "
                                "the columns, give the header line"
                              : "is not a finite number");
  }

  bool is_missing(std::string_view text) const {
    return looks_missing(text) && std::ranges::count(options.keep_labels, text) == 0;
  }

  // What makes two labels the same: a number's value, or else the text. Past 2^53 a double cannot
  // tell neighbours apart, so a long serial number stays text.
  using LabelKey = std::variant<double, std::string>;
  LabelKey label_key(const Record& row, size_t name) const {
    const std::string_view text = cell(row, name);
    if (is_missing(text)) {
      refuse_cell(row, name, "marks a missing value. If it is a real class, keep it as a label");
    }
    const auto value = parse_number(text, decimal.value_or('.'));
    if (value && std::abs(*value) < 0x1p53) return number(row, name);
    return plain_spaces(text);
  }

  std::string path;
  CsvOptions options;
  Grid grid;
  Record header{};
  std::span<const Record> rows;
  std::optional<char> decimal;
  std::vector<std::string> names;
  std::vector<size_t> positions;  // of each name in a record
  std::multimap<std::string, size_t> by_folded_name;
};

Table load_csv(const std::string& path, const CsvOptions& options) {
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    fail<ValueError>("load_csv: the decimal mark must be a point or a comma.");
  }
  if (options.header_line.value_or(1) < 1) fail<ValueError>("load_csv: lines are counted from 1.");
  return Table(std::make_shared<const Table::Contents>(InputFile(path), options));
}

int64_t Table::rows() const { return std::ssize(contents_->rows); }

const std::vector<std::string>& Table::columns() const { return contents_->names; }

const std::string& Table::column(const std::string& name) const {
  return contents_->names[contents_->find(name)];
}

// One plain number is enough to make the rest bad cells. Amounts need half, since "7 Up" is a name.
bool Table::is_text(const std::string& name) const {
  const size_t column = contents_->find(name);
  int64_t words = 0;
  int64_t amounts = 0;
  for (const Record& row : contents_->rows) {
    const std::string_view cell = contents_->cell(row, column);
    if (looks_numeric(cell)) return false;
    if (!contents_->is_missing(cell)) ++(looks_like_amount(cell) ? amounts : words);
  }
  return words > amounts;
}

std::vector<std::string> Table::text(const std::string& name) const {
  const size_t column = contents_->find(name);
  std::vector<std::string> cells;
  cells.reserve(rows());
  for (const Record& row : contents_->rows) cells.emplace_back(contents_->cell(row, column));
  return cells;
}

Labels Table::labels(const std::string& name) const {
  const size_t column = contents_->find(name);
  std::map<std::string_view, int64_t> index_of;
  std::map<Contents::LabelKey, std::vector<std::string_view>> spellings_of;
  for (const Record& row : contents_->rows) {
    const std::string_view label = contents_->cell(row, column);
    if (index_of.try_emplace(label).second) {
      spellings_of[contents_->label_key(row, column)].push_back(label);
    }
  }

  Labels labels;
  for (const auto& [key, spellings] : spellings_of) {
    for (const std::string_view spelling : spellings)
      index_of[spelling] = std::ssize(labels.classes);
    labels.classes.emplace_back(
        std::ranges::min(spellings, {}, [](std::string_view text) { return text.size(); }));
  }
  std::vector<int64_t> indices;
  indices.reserve(rows());
  for (const Record& row : contents_->rows)
    indices.push_back(index_of[contents_->cell(row, column)]);
  labels.indices = from_vector(indices);
  return labels;
}

Tensor Table::numbers(const std::vector<std::string>& names, const TensorOptions& options) const {
  const DType dtype = options.dtype.value_or(DType::float32);
  if (dtype != DType::float32 && dtype != DType::float64) {
    fail<DTypeError>("numbers: a table is read as float32 or float64, not {}.", dtype);
  }
  std::vector<size_t> columns(names.size());
  std::ranges::transform(names, columns.begin(), [&](auto& name) { return contents_->find(name); });

  std::vector<double> values;
  values.reserve(rows() * columns.size());
  for (const Record& row : contents_->rows) {
    for (const size_t column : columns) {
      values.push_back(contents_->number(row, column));
      if (dtype == DType::float32 && std::abs(values.back()) > FLT_MAX) {
        contents_->refuse_cell(row, column, "is too large for float32");
      }
    }
  }
  return from_vector(
      values, {rows(), std::ssize(columns)},
      {.dtype = dtype, .device = options.device, .requires_grad = options.requires_grad});
}

}  // namespace wick::data
