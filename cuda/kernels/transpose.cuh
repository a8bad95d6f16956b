// A copy whose source and destination are contiguous along different dimensions.
//
// Memory is read in stretches of 32 bytes or more. In the obvious copy, neighbouring threads write
// neighbouring elements but read a whole row apart, so most of each stretch is wasted. Here a block
// reads a square along the source's rows, and turns it over in shared memory to write it along the
// destination's.
#pragma once

#include "common.cuh"

namespace wick::cuda {

// y[i, j] = x[i, j], where y's neighbours are along j, and x's along i.
template <class S, int Rank>
struct Transpose {
  S* y;
  const S* x;
  Int rows;
  Int columns;
  Int y_row_stride;
  Int x_column_stride;
  Int squares;
  Loop<3, 3> grid;  // takes a square's number to its matrix, its top row and its left column
  Loop<Rank, 2> matrices;

  __device__ void run() const {
    // The spare element puts each row's start in another bank, so a column is read in one go too.
    __shared__ S square[kWarp][kWarp + 1];
    const int lane = threadIdx.x % kWarp;
    for (Int index = blockIdx.x; index < squares; index += gridDim.x) {
      const Int top = grid.offset(1, index);
      const Int left = grid.offset(2, index);
      const S* from = x + matrices.offset(1, grid.offset(0, index)) + top + left * x_column_stride;
      S* to = y + matrices.offset(0, grid.offset(0, index)) + top * y_row_stride + left;

      for (int j = threadIdx.x / kWarp; j < kWarp; j += kThreads / kWarp) {
        if (top + lane < rows && left + j < columns)
          square[j][lane] = from[lane + j * x_column_stride];
      }
      __syncthreads();
      for (int i = threadIdx.x / kWarp; i < kWarp; i += kThreads / kWarp) {
        if (top + i < rows && left + lane < columns) to[i * y_row_stride + lane] = square[lane][i];
      }
      __syncthreads();  // before the next square replaces this one
    }
  }
};

}  // namespace wick::cuda
