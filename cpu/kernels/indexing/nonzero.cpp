// The indices at which a mask is true. The definition in ordinary ops takes a cumulative sum and
// scatters, but one CPU thread can simply walk the mask in order.
#include "kernels.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

// A branch on each element of a random mask would be mispredicted half the time. So the loop is
// branch-free: it writes every index, but advances the count only where the mask is true.
void run_nonzero(Context& /*context*/, const Instruction& instruction) {
  const View& mask = instruction.input();
  const int64_t rank = instruction.output().shape()[1];
  auto* next = reinterpret_cast<int64_t*>(instruction.output().data());
  int64_t* end = next + instruction.output().layout.numel();
  Dims index = Dims::filled(mask.layout.rank(), 0);  // of the row
  const StridedLoop rows = loop_over_rows({&mask.layout});
  for (int64_t row = 0; row < rows.numel && rank <= index.size(); ++row) {
    const auto take = [&](const std::uint8_t* x, int64_t count, int64_t start) {
      int64_t columns[kStretch];
      int64_t found = 0;
      for (int64_t i = 0; i < count; ++i) {
        columns[found] = start + i;
        found += x[i] != 0 ? 1 : 0;
      }
      found = std::min(found, (end - next) / rank);
      for (int64_t d = 0; d + 1 < rank; ++d) {
        const int64_t shared = index[index.size() - rank + d];
        for (int64_t i = 0; i < found; ++i) next[i * rank + d] = shared;
      }
      for (int64_t i = 0; i < found; ++i) next[i * rank + rank - 1] = columns[i];
      next += found * rank;
    };
    for_each_stretch<std::uint8_t>(row_of(mask, rows, 0, row), mask.shape().back(), take);
    for (int64_t d = index.size() - 2; d >= 0 && ++index[d] == mask.shape()[d]; --d) index[d] = 0;
  }
  std::fill(next, end, -1);
}

}  // namespace wick::cpu
