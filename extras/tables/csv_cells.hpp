// The cells of a CSV file as text, before anything is known about headers or numbers.
#pragma once

#include <ranges>
#include <span>
#include <wick/table.hpp>

#include "file.hpp"

namespace wick::data {

// All the cells are concatenated in one string, so a cell costs its text and a four-byte offset. A
// record is one row of the file. Cells are trimmed and blank lines are dropped, but a line that
// holds only separators is a record.
struct CsvCells {
  struct Record {
    uint32_t line;   // where it starts in the file, from 1
    uint32_t first;  // the index of its first cell
    uint32_t width;
  };

  std::string_view cell(const Record& record, size_t column) const {
    if (column >= record.width) return "";
    const size_t index = record.first + column;
    return std::string_view(chars).substr(bounds[index], bounds[index + 1] - bounds[index]);
  }
  auto cells_of(const Record& record) const {
    const auto at = [this, record](size_t column) { return cell(record, column); };
    return std::views::iota(0U, record.width) | std::views::transform(at);
  }
  bool is_empty(const Record& record) const {
    return bounds[record.first] == bounds[record.first + record.width];
  }

  char separator = ',';
  std::string chars;
  std::vector<uint32_t> bounds{0};
  std::vector<Record> records;
  std::optional<uint32_t> first_blank_line;  // below the first record
};

using Rows = std::span<const CsvCells::Record>;

// How many records are looked at to find the separator and the header.
inline constexpr size_t kSampleRecords = 100;

CsvCells read_cells(const InputFile& file, const CsvOptions& options);

}  // namespace wick::data
