// The heuristics that geometry.hpp declares. Their thresholds come from the sizes of a warp and of
// a large GPU, not from measurement.
#include "geometry.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace wick::cuda {
namespace {

constexpr int64_t kThreadsToFillAGpu = int64_t{1} << 18;
constexpr int64_t kThreadsForEveryCore = int64_t{1} << 15;  // 128 multiprocessors, a block each
constexpr int64_t kIterationsWorthAPart = 16;
constexpr int kMostSplitsOfK = 64;

// `count` rounded up to a power of two, but at most `limit`.
int cover(int64_t count, int limit) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, limit)));
}

}  // namespace

// 2^shift / size lies in [1, 2). Its fractional part is rounded up, so that no quotient is too low.
Divisor divisor_for(int64_t size) {
  if (size <= 1 || size > kMostInSmallLoop) return {size, 0, 0};
  const auto shift = static_cast<unsigned>(std::bit_width(static_cast<uint64_t>(size - 1)));
  const int64_t excess = (int64_t{1} << shift) - size;
  return {size, static_cast<unsigned>((excess << 32) / size + 1), shift};
}

int64_t blocks_for(int64_t tasks, int64_t tasks_per_block) {
  return std::clamp<int64_t>(ceil_div(tasks, tasks_per_block), 1, kMaxBlocks);
}

int width_for(int64_t element_bytes) {
  return static_cast<int>(std::min<int64_t>(16 / element_bytes, 8));
}

int width_for(const StridedLoop& loop, int64_t widest_bytes) {
  int width = width_for(widest_bytes);
  while (loop.rank > 1 && loop.row_length() % width != 0) width /= 2;
  return width;
}

int width_for(const StridedLoop& loop, int operands, int64_t widest_bytes) {
  for (int i = 0; i < operands; ++i) {
    if (loop.step(i) != 0 && loop.step(i) != 1) return 1;
  }
  return width_for(loop, widest_bytes);
}

ThreadGroups groups_for(int64_t rows, int64_t iters, int64_t element_stride, int64_t row_stride) {
  if (rows > 1 && row_stride != 0 && std::abs(row_stride) < std::abs(element_stride)) {
    const int spacing = cover(rows, kWarp);
    return {.size = cover(iters, rows >= kThreadsToFillAGpu ? 1 : kThreads / spacing),
            .spacing = spacing};
  }
  // A group within one warp reduces by shuffles alone, with no barrier. Prefer that if there are
  // enough rows to fill the GPU.
  const bool warp_will_do = iters <= kThreads && rows * kThreads >= kThreadsToFillAGpu;
  return {.size = cover(iters, warp_will_do ? kWarp : kThreads), .spacing = 1};
}

int64_t parts_for(int64_t rows, int64_t iters, ThreadGroups groups) {
  const int64_t room = kThreadsToFillAGpu / (rows * groups.size);
  return std::max<int64_t>(1, std::min(room, iters / (groups.size * kIterationsWorthAPart)));
}

BlockTile tile_for(const Gemm& gemm, int side, bool b_runs_along_k) {
  const int64_t down = ceil_div(gemm.m, side);
  const int64_t across = ceil_div(gemm.n, side);

  // Split-k: groups grow until every multiprocessor has a block, and until one matrix's register
  // tiles fill their block. But each member must get at least one iteration along k, and a single
  // thread has to add all the members' partial sums, so the size has a limit.
  const int64_t to_fill_gpu = ceil_div(kThreadsForEveryCore, gemm.batches * down * across);
  const int64_t to_fill_block = kThreads / (cover(down, kThreads) * cover(across, kThreads));
  const int size = std::min(cover(std::max(to_fill_gpu, to_fill_block), kMostSplitsOfK),
                            cover(gemm.k / side, kThreads));

  // The block tile is as square as the matmul allows, since a square reads the fewest inputs for
  // its number of outputs.
  const int per_block = kThreads / size;
  const int square = 1 << std::bit_width(static_cast<unsigned>(per_block)) / 2;
  const int wide =
      std::min(std::max(square, per_block / cover(down, per_block)), cover(across, per_block));

  // For coalescing, adjacent threads should read adjacent elements of b. If b is contiguous along
  // k, adjacent threads are the members of one group. Otherwise they are the same member of
  // adjacent groups, which have adjacent columns.
  return {.groups = {.size = size, .spacing = b_runs_along_k ? 1 : per_block},
          .height = per_block / wide * side,
          .width = wide * side};
}

}  // namespace wick::cuda
