// Exercise 3: strided views. Read docs/course-tensors.md, as far as the matmul.
//
// A Layout says where each element of a matrix lies in a flat storage. Write `position`, and then
// four functions that each return another layout over the same storage. None of them needs a loop,
// and each must work on any layout that it is given, not only on `m`.
//
// The storage here holds 0 to 11, so each element's value is also its position:
//
//   m =  0  1  2  3
//        4  5  6  7
//        8  9 10 11
#include "check.hpp"

struct Layout {
  int rows;
  int columns;
  int row_stride;     // how far apart the elements (i, j) and (i + 1, j) are
  int column_stride;  // and (i, j) and (i, j + 1)
  int offset;         // where the element (0, 0) is
};

// ---- Your code ----
// Where the element in row i and column j is.
int position(const Layout& x, int i, int j) { return 0; }

// Element (i, j) of the result is element (j, i) of x.
Layout transposed(const Layout& x) { return x; }

// The same rows, with the last one first.
Layout upside_down(const Layout& x) { return x; }

// Broadcasting: `count` rows, each of which is row i of x.
Layout repeated_row(const Layout& x, int i, int count) { return x; }

// One row, which holds the elements (0, 0), (1, 1), (2, 2), ... for as far as x has them.
Layout diagonal(const Layout& x) { return x; }
// ---- End of your code ----

// The elements, row by row.
check::Numbers read(const Layout& x) {
  check::Numbers elements;
  for (int i = 0; i < x.rows; ++i) {
    for (int j = 0; j < x.columns; ++j) elements.push_back(position(x, i, j));
  }
  return elements;
}

int main() {
  const Layout m = {.rows = 3, .columns = 4, .row_stride = 4, .column_stride = 1, .offset = 0};
  check::expect("m", read(m), {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  check::expect("transposed", read(transposed(m)), {0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11});
  check::expect("upside down", read(upside_down(m)), {8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3});
  check::expect("row 1, twice", read(repeated_row(m, 1, 2)), {4, 5, 6, 7, 4, 5, 6, 7});
  check::expect("diagonal", read(diagonal(m)), {0, 5, 10});

  // Views of views.
  const Layout turned = transposed(upside_down(m));
  check::expect("turned clockwise", read(turned), {8, 4, 0, 9, 5, 1, 10, 6, 2, 11, 7, 3});
  check::expect("its row 3, twice", read(repeated_row(turned, 3, 2)), {11, 7, 3, 11, 7, 3});
  check::expect("its diagonal", read(diagonal(turned)), {8, 5, 2});
  check::expect("upside down twice", read(upside_down(upside_down(m))), read(m));
  return check::verdict();
}
