// Launch geometry: how many threads a problem gets, and how they are arranged.
//
// It follows from the shapes and strides alone, never from the GPU or from a timing. The order
// in which a sum is taken is then fixed, and so are its bits.
#pragma once

#include "blas/gemm.hpp"
#include "kernels/shared.hpp"
#include "strided_loop.hpp"

namespace wick::cuda {

// Far more than any GPU runs at once. Past this, threads take more than one turn.
inline constexpr int64_t kMaxBlocks = int64_t{1} << 16;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A loop with no more positions than this, and no larger offsets, is worked out in 32 bits.
inline constexpr int64_t kMostInSmallLoop = (int64_t{1} << 31) - 1;

Divisor divisor_for(int64_t size);

// At least 1 and at most kMaxBlocks.
int64_t blocks_for(int64_t tasks, int64_t tasks_per_block = kThreads);

// How many elements of this size a thread takes at once: 16 bytes' worth, but at most 8.
int width_for(int64_t element_bytes);

// The same for a loop, or fewer if a thread's elements would otherwise straddle two of its rows.
int width_for(const StridedLoop& loop, int64_t widest_bytes);

// The same for an elementwise loop, or 1 if taking neighbours together would not help.
int width_for(const StridedLoop& loop, int operands, int64_t widest_bytes);

// See kernels/teams.cuh.
struct Teams {
  int size = 1;
  int spacing = 1;

  int64_t blocks_for(int64_t rows) const { return cuda::blocks_for(rows, kThreads / size); }
  friend bool operator==(Teams, Teams) = default;
};

// For `rows` rows that each take one thread `turns` turns. The strides say which lie closer in
// memory: the elements of a row, or the rows.
Teams teams_for(int64_t rows, int64_t turns, int64_t element_stride, int64_t row_stride);

// How many teams should share each row of a reduction. More than one costs a second launch.
int64_t parts_for(int64_t rows, int64_t turns, Teams teams);

// What one block of `Product` computes, in patches of side x side outputs with a team each.
struct Tile {
  Teams teams;
  int height = 0;
  int width = 0;
};

// `b_runs_along_k` is for a b whose columns are contiguous, as a layer's weight is going forward.
Tile tile_for(const Gemm& gemm, int side, bool b_runs_along_k);

}  // namespace wick::cuda
