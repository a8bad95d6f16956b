// Writing CSV that round-trips, in Wick and in a spreadsheet: text stays text, and a number is
// written with enough digits to restore every bit.
#include <csv.h>

#include <algorithm>
#include <wick/table.hpp>

#include "cell.hpp"
#include "file.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

std::string text_cell(std::string text) {
  if (needs_formula_guard(text)) text = "'" + text;
  std::string cell(csv_write(nullptr, 0, text.data(), text.size()), '\0');
  csv_write(cell.data(), cell.size(), text.data(), text.size());
  return cell;
}

// Each number gets the fewest digits that read back as the same T. A whole float keeps its ".0":
// 950 above 1.234 would look like a column with thousands separators.
template <class T>
std::vector<std::string> number_cells(const Tensor& numbers) {
  std::vector<std::string> cells;
  for (const T number : numbers.to_vector<T>()) {
    std::string& cell = cells.emplace_back(fmt::format("{}", number));
    if (std::is_floating_point_v<T> && cell.find_first_not_of("-0123456789") == cell.npos) {
      cell += ".0";
    }
  }
  return cells;
}

std::vector<std::string> cells_of(const Column& column) {
  if (const auto* text = std::get_if<std::vector<std::string>>(&column.cells)) {
    std::vector<std::string> cells(text->size());
    std::ranges::transform(*text, cells.begin(), text_cell);
    return cells;
  }
  const auto& numbers = std::get<Tensor>(column.cells);
  if (numbers.dim() != 1 || is_complex(numbers.dtype())) {
    fail<ValueError>("the column {} must be a vector of real numbers, not {} {}.",
                     quote(column.name), numbers.dtype(), numbers.shape());
  }
  if (!is_floating(numbers.dtype())) return number_cells<int64_t>(numbers);
  return numbers.dtype() == DType::float64 ? number_cells<double>(numbers)
                                           : number_cells<float>(numbers);
}

}  // namespace

std::string to_csv(const std::vector<Column>& columns) {
  std::vector<std::string> lines(1);
  for (const Column& column : columns) {
    const std::vector<std::string> cells = cells_of(column);
    const bool is_first = &column == columns.data();
    if (is_first) lines.resize(1 + cells.size());
    if (cells.size() != lines.size() - 1) {
      fail<ShapeError>("the column {} has {} rows but {} has {}.", quote(column.name), cells.size(),
                       quote(columns[0].name), lines.size() - 1);
    }
    for (size_t i = 0; i < lines.size(); ++i) {
      if (!is_first) lines[i] += ',';
      lines[i] += i == 0 ? text_cell(column.name) : cells[i - 1];
    }
  }
  std::string csv;
  for (const std::string& line : lines) csv.append(line) += '\n';
  return csv;
}

void save_csv(const std::string& path, const std::vector<Column>& columns) {
  save_text(path, to_csv(columns));
}

}  // namespace wick::data
