// A CSV file as a grid of text, before anything is known about headers or numbers.
#pragma once

#include <ranges>
#include <span>
#include <wick/table.hpp>

#include "file.hpp"

namespace wick::data {

// All the cells lie end to end in one string, so a cell costs its letters and four bytes.
// Spaces around a cell are gone, and so are blank lines. A line of separators alone is a record.
struct Grid {
  struct Record {
    uint32_t line;   // where it starts in the file, from 1
    uint32_t first;  // its first cell
    uint32_t width;
  };

  std::string_view cell(const Record& record, size_t column) const {
    if (column >= record.width) return "";
    const size_t index = record.first + column;
    return std::string_view(letters).substr(bounds[index], bounds[index + 1] - bounds[index]);
  }
  auto cells_of(const Record& record) const {
    const auto at = [this, record](size_t column) { return cell(record, column); };
    return std::views::iota(0U, record.width) | std::views::transform(at);
  }
  bool is_empty(const Record& record) const {
    return bounds[record.first] == bounds[record.first + record.width];
  }

  char separator = ',';
  std::string letters;
  std::vector<uint32_t> bounds{0};
  std::vector<Record> records;
  std::optional<uint32_t> first_blank_line;  // below the first record
};

using Rows = std::span<const Grid::Record>;

// How many records are looked at to find the separator and the header.
inline constexpr size_t kSampleRecords = 100;

Grid read_grid(const InputFile& file, const CsvOptions& options);

}  // namespace wick::data
