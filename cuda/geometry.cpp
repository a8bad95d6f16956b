// The rules that geometry.hpp declares. Their thresholds come from the sizes of a warp and of a
// large GPU, not from measurement.
#include "geometry.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace wick::cuda {
namespace {

constexpr int64_t kThreadsToFillAGpu = int64_t{1} << 18;
constexpr int64_t kTurnsWorthAPart = 16;

// The least power of two that covers `count`, if that is no more than `limit`.
int cover(int64_t count, int limit) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, limit)));
}

}  // namespace

int64_t blocks_for(int64_t tasks, int64_t tasks_per_block) {
  return std::clamp<int64_t>(ceil_div(tasks, tasks_per_block), 1, kMaxBlocks);
}

int width_for(int64_t element_bytes) {
  return static_cast<int>(std::min<int64_t>(16 / element_bytes, 8));
}

int width_for(const StridedLoop& loop, int operands, int64_t widest_bytes) {
  const int width = width_for(widest_bytes);
  if (loop.rank > 1 && loop.row_length() % width != 0) return 1;
  for (int i = 0; i < operands; ++i) {
    if (loop.step(i) != 0 && loop.step(i) != 1) return 1;
  }
  return width;
}

Teams teams_for(int64_t rows, int64_t turns, int64_t element_stride, int64_t row_stride) {
  if (rows > 1 && row_stride != 0 && std::abs(row_stride) < std::abs(element_stride)) {
    const int spacing = cover(rows, kWarp);
    return {.size = cover(turns, rows >= kThreadsToFillAGpu ? 1 : kThreads / spacing),
            .spacing = spacing};
  }
  // A team within one warp pools without barriers, so prefer that if there are rows enough.
  const bool warp_will_do = turns <= kThreads && rows * kThreads >= kThreadsToFillAGpu;
  return {.size = cover(turns, warp_will_do ? kWarp : kThreads), .spacing = 1};
}

int64_t parts_for(int64_t rows, int64_t turns, Teams teams) {
  const int64_t room = kThreadsToFillAGpu / (rows * teams.size);
  return std::max<int64_t>(1, std::min(room, turns / (teams.size * kTurnsWorthAPart)));
}

}  // namespace wick::cuda
