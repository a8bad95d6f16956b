// Exercise 10: two CUDA kernels. Read docs/course-cuda.md, as far as the transpose.
//
// It needs the CUDA Toolkit, but no GPU. It runs on Wick's emulator, which stops at a read outside
// an array or a race in shared memory, and counts what each launch costs. It cannot see a race in
// global memory, so make sure yourself that only one thread writes each element of y.
//
// Here a block has 64 threads. A thread finds its work from threadIdx.x, its index in its block,
// and blockIdx.x, the index of that block. Write the 64 as a constant, and not as blockDim.x, so
// that the compiler can unroll your loops. A kernel has no std::, but has C's maths, such as fmaxf.
// Each y starts as NaN, so an element that no thread writes is seen.
//
// 1. `relu` has a thread for each element: y[i] = max(x[i], 0). There are 100 elements and two
//    blocks, so the last 28 threads must do nothing.
//
// 2. `row_sums` has a block for each row of n elements: y[row] = the sum of x[row * n + j] over j.
//    As given it is right, but one thread does all of the work. Share the work among the 64
//    threads, with coalesced loads, and then add up their 64 sums as a tree.
#include "check.hpp"
#include "launcher.hpp"

// As in Wick, the kernels are text, which is compiled when the program runs.
// ---- Your code ----
const char* const kKernels = R"(
extern "C" __global__ void relu(const float* x, float* y, int n) {
}

extern "C" __global__ void row_sums(const float* x, float* y, int n) {
  if (threadIdx.x != 0) return;
  float sum = 0;
  for (int j = 0; j < n; ++j) sum += x[blockIdx.x * n + j];
  y[blockIdx.x] = sum;
}
)";
// ---- End of your code ----

// Three rows: 0 to n - 1, then 1 to n, then 2 to n + 1.
Result sum_three_rows(const Launcher& gpu, int n) {
  std::vector<float> rows;
  for (int row = 0; row < 3; ++row) {
    for (int j = 0; j < n; ++j) rows.push_back(row + j);
  }
  return gpu.run("row_sums", /*grid=*/{3}, /*block=*/{64}, rows, /*y_size=*/3, n);
}

int main() {
  const Launcher gpu(kKernels);
  std::vector<float> x(100);
  for (int i = 0; i < 100; ++i) x[i] = i % 2 == 0 ? i : -i;  // 0, -1, 2, -3, ...
  const auto y = gpu.run("relu", /*grid=*/{2}, /*block=*/{64}, x, /*y_size=*/100, /*n=*/100).y;
  check::expect("relu, y[0] to y[3]", {y[0], y[1], y[2], y[3]}, {0, 0, 2, 0});
  check::expect("relu, y[63], y[64], y[98], y[99]", {y[63], y[64], y[98], y[99]}, {0, 64, 98, 0});

  const Result few = sum_three_rows(gpu, 50);
  check::expect("sums of 50", {few.y[0], few.y[1], few.y[2]}, {1225, 1275, 1325});
  check::expect_at_most("instructions in the longest thread", few.cost->longest_thread, 155);

  const Result many = sum_three_rows(gpu, 4000);
  check::expect("sums of 4000", {many.y[0], many.y[1], many.y[2]}, {7998000, 8002000, 8006000});
  check::expect_at_most("instructions in the longest thread", many.cost->longest_thread, 1000);
  check::expect_at_most("percent of the bytes moved that were not wanted",
                        100 - percent_used(*many.cost), 10);
  return check::verdict();
}
