// A matrix product with any Program as its epilogue, for what cuBLAS does not do (integers) and
// for products so small that saving a launch is likely to matter more than fast arithmetic.
//
// The obvious kernel gives each thread one output and lets it read a row of a and a column of b.
// But the 16 x 16 outputs of a block need only 16 rows and 16 columns between them. So the block
// copies a stretch of those to shared memory, and each value fetched is used 16 times. The first
// barrier keeps threads from reading a stretch too soon, and the second from replacing it too soon.
#pragma once

#include "elementwise.cuh"

namespace wick::cuda {

// Kernels are compiled without contraction (see jit.cpp), so fusing has to be asked for.
__device__ inline float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }
template <class T>
__device__ T multiply_add(T a, T b, T c) {
  return scalar::add(scalar::mul(a, b), c);
}

// a and b hold S, and their products are summed in P. The rest is the epilogue's.
template <class S, class P, int BatchRank, class Formula, class T, int Width, int Rank,
          class... Stored>
struct Product {
  static constexpr int kTile = kProductTile;
  static constexpr int kDepth = 64;
  static_assert(kTile * kTile == kThreads && Width == 1);

  // Shared memory is dealt out among 32 banks, and reads from one bank take turns. Lines of 64
  // would all start in the same bank; one element more, and they can be read side by side.
  using Tile = P[kTile][kDepth + 1];

  // The rows of a, or the columns of b.
  struct Lines {
    const S* data;
    Int count;
    Int stride;  // from one line to the next
    Int step;    // along a line
  };

  Lines a;
  Lines b;
  Int k;
  Int tiles;
  Loop<BatchRank, 2> batches;
  Elementwise<Formula, T, Width, Rank, Stored...> epilogue;

  __device__ void run() const {
    __shared__ Tile a_tile;
    __shared__ Tile b_tile;
    const Int down = (a.count + kTile - 1) / kTile;
    const Int across = (b.count + kTile - 1) / kTile;
    const int i = threadIdx.x / kTile;
    const int j = threadIdx.x % kTile;

    for (Int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const Int batch = tile / across / down;
      const Int top = tile / across % down * kTile;
      const Int left = tile % across * kTile;

      P sum = {};
      for (Int done = 0; done < k; done += kDepth) {
        fetch(a_tile, a, batches.offset(0, batch), top, done);
        fetch(b_tile, b, batches.offset(1, batch), left, done);
        __syncthreads();
        const int depth = smaller(kDepth, k - done);
        for (int d = 0; d < depth; ++d) sum = multiply_add(a_tile[i][d], b_tile[j][d], sum);
        __syncthreads();
      }
      if (top + i < a.count && left + j < b.count) {
        epilogue.apply((batch * a.count + top + i) * b.count + left + j, convert<T>(sum));
      }
    }
  }

  // Neighbouring threads go whichever way is contiguous, so a transposed operand is read in
  // stretches too.
  __device__ void fetch(Tile& tile, const Lines& lines, Int start, Int first, Int done) const {
#pragma unroll
    for (int round = 0; round < kTile * kDepth / kThreads; ++round) {
      const int e = round * kThreads + threadIdx.x;
      const int line = lines.step == 1 ? e / kDepth : e % kTile;
      const int d = lines.step == 1 ? e % kDepth : e / kTile;
      const Int offset = start + (first + line) * lines.stride + (done + d) * lines.step;
      const bool exists = first + line < lines.count && done + d < k;
      tile[line][d] = exists ? cast<P>(lines.data[offset]) : P{};
    }
  }
};

}  // namespace wick::cuda
