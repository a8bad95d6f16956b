// What a CSV file does not say about itself, worked out from the evidence in it.
//
//   Sales by shop             a title, which is skipped
//   ;shop;sold                the header: the first record as full as a row
//   0;north;1,5               row numbers, which are left out; 1,5 shows the decimal mark,
//   1;south;2,250             so this is two and a quarter
//   ;Total;3,75               a summary, which is left out
//
// A wrong guess would not fail: it would train on the wrong numbers. So where the evidence is
// short, the answer is a doubt, which table.cpp turns into an error that says how to settle it.
#pragma once

#include "grid.hpp"

namespace wick::data {

size_t find_header(const Grid& grid);  // an index into the records

// Whether the first column is empty, or is the index that pandas and R write there.
bool has_only_row_numbers_first(const Grid& grid, Rows rows);

struct DecimalMark {
  char mark;
  std::vector<bool> in_doubt;  // for each column: might a 1.234 or a 1,234 there be thousands?
};

DecimalMark find_decimal(const Grid& grid, const Grid::Record& header, Rows rows);

// A row that seems to be worked out from the others.
struct Summary {
  size_t row;
  size_t column;  // of the cell that gives it away
  bool is_certain;
};

std::vector<Summary> find_summaries(const Grid& grid, const Grid::Record& header, Rows rows,
                                    char decimal);

}  // namespace wick::data
