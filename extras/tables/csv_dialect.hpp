// Inferring the CSV dialect and layout: what a file does not declare, but its cells reveal.
//
//   Sales by shop             a title: it fills fewer cells than a row
//   ;shop;sold                the header: a word stands above numbers
//   0;north;1,5               row numbers; 1,5 shows the decimal mark of its column,
//   1;south;2,250             so this is two and a quarter
//   ;Total;3,75               a summary, or a shop of that name
//
// A wrong guess would raise no error: the model would train on the wrong numbers. So where a file
// is ambiguous, these functions say so, and table_contents.hpp throws an error that names the
// option to set.
#pragma once

#include "csv_cells.hpp"

namespace wick::data {

// ---- header.cpp ----

size_t find_header(const CsvCells& csv);  // an index into the records

// If that record may be data rather than a header, returns an error message with the reason and the
// options that would settle it.
std::optional<std::string> header_ambiguity(const CsvCells& csv, size_t index);

// Whether the first column counts the rows from 0, as pandas does, or from 1, as R does.
bool starts_with_row_numbers(const CsvCells& csv, Rows rows);

// ---- decimal.cpp ----

struct DecimalMark {
  char mark;
  bool is_certain;  // if not, the mark in 1.234 or 1,234 may be a thousands separator
};

std::vector<DecimalMark> find_decimal_marks(const CsvCells& csv, Rows rows, size_t columns);

// ---- summary_rows.cpp ----

// A row that may have been computed from other rows, and the column of the cell that suggests it.
struct Summary {
  size_t row;
  size_t column;
};

// If the user has asked to skip summary rows, the file probably has one, so weaker signs count too.
std::vector<Summary> find_summaries(const CsvCells& csv, Rows rows, std::span<const size_t> columns,
                                    std::span<const DecimalMark> decimals,
                                    bool user_skips_summaries);

}  // namespace wick::data
