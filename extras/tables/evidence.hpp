// What a CSV file does not say about itself, and what its cells show of it.
//
//   Sales by shop             a title: it fills fewer cells than a row
//   ;shop;sold                the header: a word stands above numbers
//   0;north;1,5               row numbers; 1,5 shows the decimal mark of its column,
//   1;south;2,250             so this is two and a quarter
//   ;Total;3,75               a summary, or a shop of that name
//
// A wrong guess would not fail: it would train on the wrong numbers. So where a file can mean two
// things, these functions say so, and table.cpp throws an error that names the option to give.
#pragma once

#include "grid.hpp"

namespace wick::data {

// ---- header.cpp ----

size_t find_header(const Grid& grid);  // an index into the records

// Why that record may be data and no header, and the ways out, as sentences for an error.
std::optional<std::string> pending_for_header(const Grid& grid, size_t index);

// Whether the first column counts the rows from 0, as pandas does, or from 1, as R does.
bool starts_with_row_numbers(const Grid& grid, Rows rows);

// ---- decimal.cpp ----

struct DecimalMark {
  char mark;
  bool is_certain;  // if not, a 1.234 or a 1,234 in this column may be thousands
};

std::vector<DecimalMark> find_decimal_marks(const Grid& grid, Rows rows, size_t columns);

// ---- totals.cpp ----

// A row that may have been worked out from others, and the cell that suggests it.
struct Summary {
  size_t row;
  size_t column;
};

// If the user has asked to skip such rows, there probably is one, so weaker signs count too.
std::vector<Summary> find_summaries(const Grid& grid, Rows rows, std::span<const size_t> columns,
                                    std::span<const DecimalMark> decimals,
                                    bool user_skips_summaries);

}  // namespace wick::data
