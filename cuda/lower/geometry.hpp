// Launch geometry: how many threads a problem gets, and how they are arranged.
//
// The geometry follows from the shapes and strides alone, never from the GPU or from a timing. So
// the order of the additions in a sum is fixed, and the result repeats bit for bit.
#pragma once

#include "blas/gemm.hpp"
#include "kernels/shared.hpp"
#include "strided_loop.hpp"

namespace wick::cuda {

// Far more than any GPU runs at once. Past this, a grid-stride loop takes more than one iteration.
inline constexpr int64_t kMaxBlocks = int64_t{1} << 16;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A loop with at most this many positions, and no larger offset, is indexed in 32 bits.
inline constexpr int64_t kMostInSmallLoop = (int64_t{1} << 31) - 1;

Divisor divisor_for(int64_t size);

// At least 1 and at most kMaxBlocks.
int64_t blocks_for(int64_t tasks, int64_t tasks_per_block = kThreads);

// How many elements of this size a thread takes at once: 16 bytes' worth, but at most 8.
int width_for(int64_t element_bytes);

// The same for a loop, or fewer if a thread's elements would otherwise straddle two of its rows.
int width_for(const StridedLoop& loop, int64_t widest_bytes);

// The same for an elementwise loop, or 1 if an operand is strided and cannot use vector loads.
int width_for(const StridedLoop& loop, int operands, int64_t widest_bytes);

// The host's mirror of the struct in kernels/thread_groups.cuh.
struct ThreadGroups {
  int size = 1;
  int spacing = 1;

  int64_t blocks_for(int64_t rows) const { return cuda::blocks_for(rows, kThreads / size); }
  friend bool operator==(ThreadGroups, ThreadGroups) = default;
};

// The thread groups for `rows` rows, each of which would take a single thread `iters` iterations.
// The strides say which are closer in memory: the elements of a row, or the rows.
ThreadGroups groups_for(int64_t rows, int64_t iters, int64_t element_stride, int64_t row_stride);

// How many thread groups should share each row of a reduction. More than one costs a second launch.
int64_t parts_for(int64_t rows, int64_t iters, ThreadGroups groups);

// The outputs that one block of `Matmul` computes. They are divided into register tiles of
// side x side, with a thread group for each.
struct BlockTile {
  ThreadGroups groups;
  int height = 0;
  int width = 0;
};

// `b_runs_along_k` says that b's columns are contiguous, as in a Linear layer's forward pass.
BlockTile tile_for(const Gemm& gemm, int side, bool b_runs_along_k);

}  // namespace wick::cuda
