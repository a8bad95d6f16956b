// Reading a column of a table as text, numbers, labels or dates.
//
// Read next: table_contents.hpp, which finds the columns and judges each cell.
#include <cfloat>

#include "table_contents.hpp"

namespace wick::data {

using Record = CsvCells::Record;

Table load_csv(const std::string& path, const CsvOptions& options) try {
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    fail<ValueError>("load_csv: the decimal mark must be a point or a comma.");
  }
  if (options.header_line.value_or(1) < 1) fail<ValueError>("load_csv: lines are counted from 1.");
  if (options.latest_year.value_or(1099) < 1099) fail<ValueError>("load_csv: a year has 4 digits.");
  if (options.no_header && options.row_names) {
    fail<ValueError>("load_csv: row names are told from a header, so they need one.");
  }
  return Table(std::make_shared<const Table::Contents>(InputFile(path), options));
} catch (...) {
  rethrow_for_file(path);
}

int64_t Table::rows() const { return std::ssize(contents_->rows); }

int64_t Table::line(int64_t row) const { return contents_->row_at("line", row).line; }

const CsvOptions& Table::options() const { return contents_->options; }

const std::vector<std::string>& Table::columns() const { return contents_->names; }

const std::string& Table::column(const std::string& name) const {
  return contents_->names[contents_->find(name)];
}

// One plain number makes the column numeric, and its words malformed cells. Amounts such as $12
// must be at least half of the cells, since "7 Up" looks like an amount but is a name.
bool Table::is_text(const std::string& name) const {
  const size_t column = contents_->find(name);
  int64_t words = 0;
  int64_t amounts = 0;
  for (const Record& row : contents_->rows) {
    const std::string_view cell = contents_->cell(row, column);
    if (looks_numeric(cell)) return false;
    if (!contents_->is_missing(cell)) ++(amount_in(cell) ? amounts : words);
  }
  return words > amounts;
}

bool Table::holds_classes(const std::string& name) const {
  if (is_text(name)) return true;
  const std::vector<double> numbers = values(name);
  const size_t most = std::min<size_t>(10, numbers.size() / 2);
  const std::vector<std::string> cells = text(name);
  std::map<double, std::string_view> spellings;  // the first spelling of each value
  std::optional<size_t> respelt;                 // the first row that spells a value another way
  for (size_t row = 0; row < numbers.size(); ++row) {
    if (std::isnan(numbers[row])) continue;
    const std::string_view first = spellings.try_emplace(numbers[row], cells[row]).first->second;
    if (numbers[row] != std::floor(numbers[row]) || spellings.size() > most) return false;
    if (!respelt && cells[row] != first) respelt = row;
  }
  if (!respelt) return true;
  // As labels, 1 and 1.0 are two classes. In a column of numbers, that is probably a mistake.
  contents_->refuse_cell(contents_->rows[*respelt], contents_->find(name),
                         fmt::format("equals {} above. If they are one class, spell them alike",
                                     quote(spellings[numbers[*respelt]])));
}

std::vector<std::string> Table::text(const std::string& name) const {
  const size_t column = contents_->find(name);
  return contents_->for_each_row(
      [&](auto& row) { return std::string(contents_->cell(row, column)); });
}

Labels Table::labels(const std::string& name) const {
  const size_t column = contents_->find(name);
  std::map<std::string_view, int64_t> index_of;
  std::map<Contents::LabelKey, std::vector<std::string_view>> spellings_of;
  for (const Record& row : contents_->rows) {
    const std::string_view label = contents_->cell(row, column);
    if (!index_of.try_emplace(label).second) continue;
    spellings_of[contents_->label_key(row, column)].push_back(label);
  }

  std::vector<std::string> classes;
  for (const auto& [key, spellings] : spellings_of) {
    for (const std::string_view spelling : spellings) index_of[spelling] = std::ssize(classes);
    classes.emplace_back(std::ranges::min(spellings, {}, [](auto text) { return text.size(); }));
  }
  const auto index = [&](const Record& row) { return index_of[contents_->cell(row, column)]; };
  return {from_vector(contents_->for_each_row(index)), classes};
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

std::vector<bool> Table::gaps(const std::string& name) const {
  const size_t column = contents_->find(name);
  return contents_->for_each_row(
      [&](auto& row) { return contents_->is_missing(contents_->cell(row, column)); });
}

std::vector<double> Table::values(const std::string& name) const {
  const size_t column = contents_->find(name);
  return contents_->read_around_gaps(column,
                                     [&](auto& row) { return contents_->number(row, column); });
}

std::vector<double> Table::dates(const std::string& name, std::optional<bool> day_first,
                                 std::optional<int> latest_year) const {
  const size_t column = contents_->find(name);
  if (const std::optional<bool> shown = is_day_first(name)) day_first = shown;
  if (options().latest_year) latest_year = options().latest_year;
  return contents_->read_around_gaps(
      column, [&](auto& row) { return contents_->date(row, column, day_first, latest_year); });
}

std::optional<bool> Table::is_day_first(const std::string& name) const {
  const size_t column = contents_->find(name);
  if (contents_->options.day_first) return contents_->options.day_first;
  for (const Record& row : contents_->rows) {
    const std::string_view cell = contents_->cell(row, column);
    const bool may_be_day_first = parse_date(cell, true).has_value();
    if (may_be_day_first != parse_date(cell, false).has_value()) return may_be_day_first;
  }
  return {};
}

Table Table::select(const std::vector<int64_t>& rows) const {
  auto selection = std::make_shared<Contents>(*contents_);
  selection->rows.clear();
  for (const int64_t row : rows) selection->rows.push_back(contents_->row_at("select", row));
  return Table(std::move(selection));
}

}  // namespace wick::data
