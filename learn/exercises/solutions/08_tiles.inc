constexpr int kTile = 4;

// Each k costs 4 + 4 loads, and feeds 4 * 4 multiply-adds. A larger tile would do better still, for
// as long as its sums fit in registers.
void multiply_tile(const Matrix& a, const Matrix& b, Matrix& c, int top, int left) {
  double sums[kTile][kTile] = {};
  for (int k = 0; k < kSize; ++k) {
    double row[kTile];
    for (int j = 0; j < kTile; ++j) row[j] = b.load(k, left + j);
    for (int i = 0; i < kTile; ++i) {
      const double factor = a.load(top + i, k);
      for (int j = 0; j < kTile; ++j) sums[i][j] += factor * row[j];
    }
  }
  for (int i = 0; i < kTile; ++i) {
    for (int j = 0; j < kTile; ++j) c.store(top + i, left + j, sums[i][j]);
  }
}

void multiply(const Matrix& a, const Matrix& b, Matrix& c) {
  for (int top = 0; top < kSize; top += kTile) {
    for (int left = 0; left < kSize; left += kTile) multiply_tile(a, b, c, top, left);
  }
}
