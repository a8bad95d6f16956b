// Exercise 10: two CUDA kernels. Read stop 8 of docs/tour-speed.md.
//
// It needs the CUDA Toolkit, but no GPU. It runs on Wick's emulator, which stops at a read outside
// an array or a race between threads, and says what happened.
//
// A kernel is run by many threads at once, here in blocks of 64. A thread finds its work from
// threadIdx.x, its number within its block, and blockIdx.x, the number of that block.
//
// 1. `relu` has a thread for each element: y[i] = max(x[i], 0). There are 100 elements and 2
// blocks,
//    so the last 28 threads must do nothing.
//
// 2. `row_sums` has a block for each row of n elements: y[row] = the sum of x[row * n + j] over j.
//    Let thread t add up the elements t, t + 64, t + 128, ... of the row, and put its sum in
//    `__shared__ float sums[64]`, an array that the threads of one block have in common. Then add
//    up those 64. No thread may read another's sum until all have passed a __syncthreads().
#include "check.hpp"
#include "launcher.hpp"

// As in Wick, the kernels are text, which is compiled when the program runs.
// ---- Your code ----
const char* const kKernels = R"(
extern "C" __global__ void relu(const float* x, float* y, int n) {
}

extern "C" __global__ void row_sums(const float* x, float* y, int n) {
}
)";
// ---- End of your code ----

int main() {
  const Launcher gpu(kTwice + kKernels);
  check::expect("the tour's example", gpu.run("twice", 1, {1, 2, 3}, 3, 3), {2, 4, 6});

  std::vector<float> x(100);
  for (int i = 0; i < 100; ++i) x[i] = i % 2 == 0 ? i : -i;  // 0, -1, 2, -3, ...
  const check::Numbers y = gpu.run("relu", /*blocks=*/2, x, /*y_size=*/100, /*n=*/100);
  check::expect("relu, y[0] to y[3]", {y[0], y[1], y[2], y[3]}, {0, 0, 2, 0});
  check::expect("relu, y[63], y[64], y[98], y[99]", {y[63], y[64], y[98], y[99]}, {0, 64, 98, 0});

  std::vector<float> rows;  // 0 to 149, then 1 to 150, then 2 to 151
  for (int row = 0; row < 3; ++row) {
    for (int j = 0; j < 150; ++j) rows.push_back(row + j);
  }
  check::expect("row_sums", gpu.run("row_sums", /*blocks=*/3, rows, /*y_size=*/3, /*n=*/150),
                {11175, 11325, 11475});
  return check::verdict();
}
