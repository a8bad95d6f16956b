// A transposing copy: the source and the destination are contiguous along different dimensions.
//
// Global memory moves in *sectors* of 32 bytes. If the 32 lanes of a warp access consecutive
// floats, they use every byte of 4 sectors: the access is *coalesced*. In the obvious transpose,
// adjacent lanes write adjacent elements but read a whole row apart. Each lane then fetches a
// sector for one float, and seven eighths of the bandwidth is wasted. Swapping the loops only moves
// the waste to the writes.
//
// So a block stages a 32 x 32 tile in shared memory, where scattered accesses are cheap. It reads
// the tile along the source's contiguous dimension, waits at a barrier, and writes the tile along
// the destination's. Both accesses to global memory are then coalesced.
//
// The catch is that shared memory is interleaved over 32 *banks* of 4 bytes, and a bank serves one
// word at a time. With rows of 32 floats, a whole column lies in one bank, and reading it takes 32
// cycles: a *bank conflict*. With rows of 33, element (i, j) is in bank (i + j) % 32, so a row and
// a column each cover all the banks.
#pragma once

#include "common.cuh"

namespace wick::cuda {

// y[i, j] = x[i, j], where y is contiguous along j, and x along i.
template <class S, int Rank>
struct Transpose {
  S* y;
  const S* x;
  Int rows;
  Int columns;
  Int y_row_stride;
  Int x_column_stride;
  Int tiles;
  Loop<3, 3> grid;  // maps a tile's index to its matrix, top row and left column
  Loop<Rank, 2> matrices;

  __device__ void run() const {
    // The padding starts each row in a different bank, so a column has no bank conflict either.
    __shared__ S tile[kWarp][kWarp + 1];
    const int lane = threadIdx.x % kWarp;
    for (Int index = blockIdx.x; index < tiles; index += gridDim.x) {
      const Int top = grid.offset(1, index);
      const Int left = grid.offset(2, index);
      const S* from = x + matrices.offset(1, grid.offset(0, index)) + top + left * x_column_stride;
      S* to = y + matrices.offset(0, grid.offset(0, index)) + top * y_row_stride + left;

      for (int j = threadIdx.x / kWarp; j < kWarp; j += kThreads / kWarp) {
        if (top + lane < rows && left + j < columns)
          tile[j][lane] = from[lane + j * x_column_stride];
      }
      __syncthreads();
      for (int i = threadIdx.x / kWarp; i < kWarp; i += kThreads / kWarp) {
        if (top + i < rows && left + lane < columns) to[i * y_row_stride + lane] = tile[lane][i];
      }
      __syncthreads();  // before the next tile overwrites this one
    }
  }
};

}  // namespace wick::cuda
