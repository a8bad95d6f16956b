// The indices of a row's k largest or smallest elements, without sorting the rest.
//
// A heap holds the best k so far, with the worst of them on top as a threshold. In a shuffled row,
// only about k ln(n / k) elements ever beat the threshold. So nearly all the work is one comparison
// for each element, which vectorises. A tie goes to the earlier element, as in a stable sort.

#include "kernels.hpp"
#include "loops/loops_2d.hpp"
#include "sort_keys.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kGroup = 16;

// Skips whole groups of elements that cannot beat `threshold`, and returns where it stopped. A NaN
// on either side also stops it, and the caller then compares sort keys.
template <bool kLargest, class T>
int64_t skip_losers(const T* x, int64_t i, int64_t count, T threshold) {
  for (; i + kGroup <= count; i += kGroup) {
    Bits<T> may_win = 0;
#pragma omp simd reduction(| : may_win)
    for (int64_t j = i; j < i + kGroup; ++j) {
      may_win |= (kLargest ? x[j] <= threshold : x[j] >= threshold) ? 0 : 1;
    }
    if (may_win != 0) break;
  }
  return i;
}

// Fills `best` with the first items of the sorted row.
template <bool kLargest, class T>
void select_best(std::span<SortItem> best, const Block& row, int64_t length) {
  const auto goes_before = [](const SortItem& a, const SortItem& b) {
    return a.key < b.key || (a.key == b.key && a.index < b.index);
  };
  const int64_t k = std::ssize(best);
  T threshold{};  // the value on top of the heap
  for_each_stretch<T>(row, length, [&](const T* x, int64_t count, int64_t start) {
    for (int64_t i = 0; i < count;) {
      if (start + i >= k) i = skip_losers<kLargest>(x, i, count, threshold);
      for (const int64_t end = std::min(i + kGroup, count); i < end; ++i) {
        const SortItem item{key_of(x[i], kLargest), start + i};
        if (item.index >= k) {
          if (item.key >= best.front().key) continue;
          std::ranges::pop_heap(best, goes_before);
        }
        const std::span heap = best.first(std::min(item.index + 1, k));
        heap.back() = item;
        std::ranges::push_heap(heap, goes_before);
      }
      load(&threshold, row.at(0, best.front().index), 1);
    }
  });
  std::ranges::sort_heap(best, goes_before);
}

}  // namespace

void run_topk(Context& context, const Instruction& instruction) {
  const View& indices = instruction.output();
  const View& x = instruction.input();
  const bool largest = instruction.scalar(1).integer() != 0;
  const StridedLoop rows = loop_over_strips({&x.layout, &indices.layout});
  const int64_t length = x.shape().back();
  const int64_t k = indices.shape().back();
  with_real_type(x.dtype, [&]<class T>(T) {
    parallel_for(context, rows.numel, 2 * length + 128 * k,
                 [&](Context& own, int64_t begin, int64_t end) {
                   const Scratch<SortItem> best(own, std::min(k, length));
                   for (int64_t row = begin; row < end; ++row) {
                     const auto select = largest ? select_best<true, T> : select_best<false, T>;
                     select(best, row_of(x, rows, 0, row), length);
                     const Block order = row_of(indices, rows, 1, row);
                     for (int64_t i = 0; i < k; ++i)
                       index_at(order, i) = i < length ? best[i].index : -1;
                   }
                 });
  });
}

}  // namespace wick::cpu
