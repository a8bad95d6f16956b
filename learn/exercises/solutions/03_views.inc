int position(const Layout& x, int i, int j) {
  return x.offset + i * x.row_stride + j * x.column_stride;
}

Layout transposed(const Layout& x) {
  return {x.columns, x.rows, x.column_stride, x.row_stride, x.offset};
}

// Start at the last row, and walk backwards.
Layout upside_down(const Layout& x) {
  return {x.rows, x.columns, -x.row_stride, x.column_stride, position(x, x.rows - 1, 0)};
}

// With a stride of 0, going to the next row goes nowhere.
Layout repeated_row(const Layout& x, int i, int count) {
  return {count, x.columns, 0, x.column_stride, position(x, i, 0)};
}

// One step along the diagonal is a step down and a step to the right.
Layout diagonal(const Layout& x) {
  return {1, std::min(x.rows, x.columns), 0, x.row_stride + x.column_stride, x.offset};
}
