// Exercise 8: a matmul that reuses what it loads. Read docs/course-matmul.md, as far as SIMD.
//
// The three loops below are right, but they load two numbers for every multiply-add. Get the same
// result with a quarter of the loads. Work on one 4 x 4 tile of c at a time, and keep its 16 sums
// in a local array, which stands for the processor's registers. For each k, the tile then needs
// only 4 numbers of a and 4 of b.
//
// Here loads are counted and not timed, so the answer is the same on every machine. Keep no more
// than the tile and those 8 numbers in local variables: a real core has few registers.
#include "check.hpp"

constexpr int kSize = 16;  // every matrix is kSize x kSize

int loads = 0;

class Matrix {
 public:
  double load(int i, int j) const {
    ++loads;
    return elements_.at(i * kSize + j);
  }
  void store(int i, int j, double value) { elements_.at(i * kSize + j) = value; }

 private:
  std::vector<double> elements_ = std::vector<double>(kSize * kSize);
};

// ---- Your code ----
void multiply(const Matrix& a, const Matrix& b, Matrix& c) {
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) {
      double sum = 0;
      for (int k = 0; k < kSize; ++k) sum += a.load(i, k) * b.load(k, j);
      c.store(i, j, sum);
    }
  }
}
// ---- End of your code ----

int main() {
  Matrix a;
  Matrix b;
  Matrix c;
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) {
      a.store(i, j, i + j);
      b.store(i, j, i - j);
    }
  }
  multiply(a, b, c);
  check::expect_at_most("loads", loads, 2048);

  // The sum over k of (i + k)(k - j), where the k add up to 120 and their squares to 1240.
  double wrong = 0;
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) wrong += c.load(i, j) != 1240 + 120 * (i - j) - 16 * i * j;
  }
  check::expect("wrong elements of c", {wrong}, {0});
  return check::verdict();
}
