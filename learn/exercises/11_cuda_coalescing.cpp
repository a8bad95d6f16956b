// Exercise 11: a coalesced column sum. Read docs/course-cuda.md, as far as the matmul.
//
// The gradient of a bias is the sum of each column of dy. Here x has n rows of 104 columns, stored
// row after row, and y[column] is the sum of x[row * 104 + column] over the rows.
//
// The kernel below treats a column as the course treats a row: a block for each column, whose
// threads share its elements. The result is right. But a warp's 32 loads are a whole row apart, so
// seven eighths of the bytes that it moves are not wanted.
//
// Make the loads coalesced, with no race and no bank conflict. Keep every thread short, too: one
// thread for each column would be coalesced, but would leave a GPU nearly idle. You choose the grid
// and the block, which may have up to 1,024 threads.
//
// The emulator cannot see a race in global memory. So make sure yourself that only one thread
// writes each element of y: on a GPU, `y[column] += sum` in several threads would lose additions.
#include "check.hpp"
#include "launcher.hpp"

// ---- Your code ----
constexpr Dim2 kGrid = {104, 1};
constexpr Dim2 kBlock = {64, 1};
const char* const kKernel = R"(
extern "C" __global__ void column_sums(const float* x, float* y, int n) {
  __shared__ float sums[64];
  const int column = blockIdx.x;
  const int t = threadIdx.x;
  float sum = 0;
  for (int row = t; row < n; row += 64) sum += x[row * 104 + column];
  sums[t] = sum;
  for (int half = 32; half > 0; half /= 2) {
    __syncthreads();
    if (t < half) sums[t] += sums[t + half];
  }
  if (t == 0) y[column] = sums[0];
}
)";
// ---- End of your code ----

int main() {
  constexpr int kColumns = 104;
  const Launcher gpu(kKernel);
  Cost cost;
  for (const int rows : {3, 2003}) {
    std::vector<float> x(rows * kColumns);
    std::vector<float> expected(kColumns);
    for (int i = 0; i < rows * kColumns; ++i) {
      x[i] = i % 11 + i % kColumns;
      expected[i % kColumns] += x[i];
    }
    const Result result = gpu.run("column_sums", kGrid, kBlock, x, /*y_size=*/kColumns, rows);
    double wrong = 0;
    for (int column = 0; column < kColumns; ++column) wrong += result.y[column] != expected[column];
    check::expect(rows == 3 ? "wrong sums of 3 rows" : "wrong sums of 2003 rows", {wrong}, {0});
    cost = *result.cost;
  }
  check::expect_at_most("percent of the bytes moved that were not wanted", 100 - percent_used(cost),
                        10);
  check::expect_at_most("worst bank conflict, in ways", cost.worst_conflict, 1);
  check::expect_at_most("instructions in the longest thread", cost.longest_thread, 4000);
  return check::verdict();
}
