// Numbered versions of three CUDA kernels: a sum, a transpose and a matmul.
//
// Each version mends one thing about the last, and each is checked against the CPU. On a GPU the
// program prints their times. Without one it runs on Wick's emulator, and prints what each version
// asked of the memory and of its threads. docs/course-cuda.md works through them.
//
//   ./run cuda
//
// As in Wick, the kernels are text, which is compiled when the program runs. launcher.hpp has the
// host's calls for that.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>

#include "launcher.hpp"

// ---- A sum. Block b adds up its share of x[0], ..., x[n - 1], and writes that to y[b] ----
const std::string kSums = R"(
#define KERNEL extern "C" __global__ void
constexpr int kThreads = 256;  // in a block

// 1. The CPU's loop, in one thread. The rest of the GPU has nothing to do.
KERNEL sum_1(const float* x, float* y, int n) {
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += x[i];
  y[0] = sum;
}

// The threads of a block pool their sums in shared memory. The barrier keeps thread 0 from reading
// a sum before it is written.
__device__ void add_up_in_one_thread(float sum, float* y) {
  __shared__ float sums[kThreads];
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int t = 1; t < kThreads; ++t) sum += sums[t];
  y[blockIdx.x] = sum;
}

// 2. Each thread takes a contiguous chunk, as a CPU's threads would. But the 32 threads of a warp
// load at the same moment, and their addresses are a chunk apart.
KERNEL sum_2(const float* x, float* y, int n) {
  const int chunk = (n - 1) / (gridDim.x * kThreads) + 1;
  const int first = (blockIdx.x * kThreads + threadIdx.x) * chunk;
  float sum = 0;
  for (int i = first; i < first + chunk && i < n; ++i) sum += x[i];
  add_up_in_one_thread(sum, y);
}

// 3. Neighbouring threads take neighbouring elements, so a warp's load is coalesced.
__device__ float thread_sum(const float* x, int n) {
  float sum = 0;
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < n; i += gridDim.x * kThreads) sum += x[i];
  return sum;
}

KERNEL sum_3(const float* x, float* y, int n) { add_up_in_one_thread(thread_sum(x, n), y); }

// 4. A tree: 8 rounds in the place of 255 additions in a row. Each round adds neighbouring pairs,
// so the lanes' addresses are 2, 4, 8, ... apart, and crowd into ever fewer banks.
KERNEL sum_4(const float* x, float* y, int n) {
  __shared__ float sums[kThreads];
  sums[threadIdx.x] = thread_sum(x, n);
  for (int gap = 1; gap < kThreads; gap *= 2) {
    __syncthreads();  // outside the `if`, because every thread has to reach a barrier
    const int i = 2 * gap * threadIdx.x;
    if (i < kThreads) sums[i] += sums[i + gap];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = sums[0];
}

// 5. Each round adds the upper half to the lower, so neighbouring lanes use neighbouring banks.
KERNEL sum_5(const float* x, float* y, int n) {
  __shared__ float sums[kThreads];
  sums[threadIdx.x] = thread_sum(x, n);
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = sums[0];
}

// 6. The lanes of a warp can read each other's registers, by a *shuffle*. So a warp sums its 32
// values with no shared memory and no barrier. The mask says that all 32 lanes take part.
__device__ float warp_sum(float sum) {
  for (int half = 16; half > 0; half /= 2) sum += __shfl_xor_sync(0xffffffff, sum, half);
  return sum;
}

KERNEL sum_6(const float* x, float* y, int n) {
  __shared__ float sums[kThreads / 32];
  const float sum = warp_sum(thread_sum(x, n));
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  const float block_sum = warp_sum(threadIdx.x < kThreads / 32 ? sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) y[blockIdx.x] = block_sum;
}
)";

// ---- A transpose of n x n. A block has 32 x 32 threads, and a warp is one row of them ----
const std::string kTransposes = R"(
// 1. A warp reads along a row of x, which is coalesced, and writes down a column of y, which is not.
KERNEL transpose_1(const float* x, float* y, int n) {
  const int row = blockIdx.y * 32 + threadIdx.y;
  const int column = blockIdx.x * 32 + threadIdx.x;
  y[column * n + row] = x[row * n + column];
}

// The block turns its tile over in shared memory, so that both x and y are used along their rows.
template <int kPitch>
__device__ void transpose_through_tile(const float* x, float* y, int n) {
  __shared__ float tile[32][kPitch];
  const int top = blockIdx.y * 32;
  const int left = blockIdx.x * 32;
  tile[threadIdx.y][threadIdx.x] = x[(top + threadIdx.y) * n + left + threadIdx.x];
  __syncthreads();
  y[(left + threadIdx.y) * n + top + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

// 2. A warp now reads a column of the tile. With rows of 32, all of a column is in one bank.
KERNEL transpose_2(const float* x, float* y, int n) { transpose_through_tile<32>(x, y, n); }

// 3. One unused float after each row moves the next row along by one bank.
KERNEL transpose_3(const float* x, float* y, int n) { transpose_through_tile<33>(x, y, n); }
)";

// ---- A matmul, c = a b, of n x n. The array x holds a and then b ----
const std::string kMatmuls = R"(
__device__ void one_element(const float* a, const float* b, float* c, int n, int i, int j) {
  float sum = 0;
  for (int k = 0; k < n; ++k) sum = fmaf(a[i * n + k], b[k * n + j], sum);  // a * b + sum
  c[i * n + j] = sum;
}

// 1. A thread for each element of c. A warp's lanes have 32 different rows of a and of c.
KERNEL matmul_1(const float* x, float* c, int n) {
  one_element(x, x + n * n, c, n, blockIdx.x * 32 + threadIdx.x, blockIdx.y * 32 + threadIdx.y);
}

// 2. With x and y swapped, the lanes share one element of a, and read b and write c along a row.
KERNEL matmul_2(const float* x, float* c, int n) {
  one_element(x, x + n * n, c, n, blockIdx.y * 32 + threadIdx.y, blockIdx.x * 32 + threadIdx.x);
}

// A block computes 32 x 32 elements of c. It copies a tile of a and a tile of b to shared memory,
// where each number is used 32 times. Each thread keeps kRows elements of c in registers.
template <int kRows>
__device__ void tiled_matmul(const float* a, const float* b, float* c, int n) {
  __shared__ float a_tile[32][32];
  __shared__ float b_tile[32][32];
  const int top = blockIdx.y * 32;
  const int lane = threadIdx.x;
  const int column = blockIdx.x * 32 + lane;
  const int first = threadIdx.y * kRows;
  float sums[kRows] = {};
  for (int start = 0; start < n; start += 32) {
    for (int i = first; i < first + kRows; ++i) {
      a_tile[i][lane] = a[(top + i) * n + start + lane];
      b_tile[i][lane] = b[(start + i) * n + column];
    }
    __syncthreads();  // the tiles are whole
    for (int k = 0; k < 32; ++k) {
      const float factor = b_tile[k][lane];
      for (int i = 0; i < kRows; ++i) sums[i] = fmaf(a_tile[first + i][k], factor, sums[i]);
    }
    __syncthreads();  // no thread still reads the tiles, so they can be overwritten
  }
  for (int i = 0; i < kRows; ++i) c[(top + first + i) * n + column] = sums[i];
}

// 3. Shared memory is the GPU's cache blocking. Each multiply-add takes two loads from it.
KERNEL matmul_3(const float* x, float* c, int n) { tiled_matmul<1>(x, x + n * n, c, n); }

// 4. A register tile, as on the CPU: 9 loads for 8 multiply-adds. The block has 32 x 4 threads.
KERNEL matmul_4(const float* x, float* c, int n) { tiled_matmul<8>(x, x + n * n, c, n); }
)";

// ---- Checking, and counting or timing ----

using Floats = std::vector<float>;

// -1, 0 and 1. Their sums are exact in any order, so the GPU must give just what the CPU gives.
Floats random_floats(int count) {
  std::mt19937 random(0);
  Floats x(count);
  for (float& element : x) element = static_cast<int>(random() % 3) - 1;
  return x;
}

void report(const char* name, const Result& result, bool is_right) {
  if (!is_right) {
    std::printf("%s is wrong\n", name);
    std::exit(1);
  }
  if (!result.cost) {
    std::printf("%-12s %9.1f us\n", name, result.microseconds);
    return;
  }
  const Cost& cost = *result.cost;
  const int64_t idle = 100 - 100 * cost.lane_instructions / (32 * cost.warp_instructions);
  std::printf("%-12s %8ld %4d%% %8ld %4ld%% %12ld %8ld\n", name, bytes_moved(cost) / 1024,
              percent_used(cost), cost.worst_conflict, idle, cost.warp_instructions,
              cost.longest_thread);
}

// Blocks cannot wait for each other, so their sums are added afterwards: here by the host, and in
// Wick by a second launch.
void try_sums(const Launcher& gpu, int blocks) {
  const int n = blocks * 256 * 16;
  const Floats x = random_floats(n);
  for (const char* name : {"sum_1", "sum_2", "sum_3", "sum_4", "sum_5", "sum_6"}) {
    const Result result = name == std::string("sum_1")
                              ? gpu.run(name, {1}, {1}, x, 1, n)
                              : gpu.run(name, {blocks}, {256}, x, blocks, n);
    const float sum = std::reduce(result.y.begin(), result.y.end());
    report(name, result, sum == std::reduce(x.begin(), x.end()));
  }
}

// Here and in the matmuls n is a multiple of 32, so no thread is past an edge.
void try_transposes(const Launcher& gpu, int n) {
  const Floats x = random_floats(n * n);
  Floats expected(n * n);
  for (int i = 0; i < n * n; ++i) expected[i] = x[i % n * n + i / n];
  for (const char* name : {"transpose_1", "transpose_2", "transpose_3"}) {
    const Result result = gpu.run(name, {n / 32, n / 32}, {32, 32}, x, n * n, n);
    report(name, result, result.y == expected);
  }
}

void try_matmuls(const Launcher& gpu, int n) {
  const Floats x = random_floats(2 * n * n);
  Floats expected(n * n);
  for (int i = 0; i < n; ++i) {
    for (int k = 0; k < n; ++k) {
      for (int j = 0; j < n; ++j) expected[i * n + j] += x[i * n + k] * x[(n + k) * n + j];
    }
  }
  for (const char* name : {"matmul_1", "matmul_2", "matmul_3", "matmul_4"}) {
    const int warps = name == std::string("matmul_4") ? 4 : 32;
    const Result result = gpu.run(name, {n / 32, n / 32}, {32, warps}, x, n * n, n);
    report(name, result, result.y == expected);
  }
}

int main() {
  const Launcher gpu(kSums + kTransposes + kMatmuls);
  const bool is_small = gpu.is_emulated();  // a real GPU needs far more work to be kept busy
  if (is_small) std::puts("kernel      KiB moved  used conflict  idle instructions  longest");
  try_sums(gpu, is_small ? 16 : 1024);
  try_transposes(gpu, is_small ? 256 : 4096);
  try_matmuls(gpu, is_small ? 128 : 1024);
  return 0;
}
