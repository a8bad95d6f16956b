// A stable sort with almost no comparisons: a most-significant-digit (MSD) radix sort.
//
// A comparison sort makes n log n comparisons, and the processor mispredicts half of those
// branches. But the top bits of a key already say roughly where it belongs. So count the keys that
// start with each bit pattern, size a bucket for each pattern, and move each key to its bucket:
//
//   keys       52  17  93  11  58        by their first digit
//   buckets    17 11 | 52 58 | 93        each in its original order, so the sort is stable
//
// With about as many buckets as keys, few keys share a bucket, and an insertion sort finishes the
// job quickly. A bucket that is still crowded is sorted recursively, on the next bits.
#include <bit>
#include <numeric>

#include "kernels.hpp"
#include "loops/loops_2d.hpp"
#include "sort_keys.hpp"

namespace wick::cpu {

namespace {

// `to` may be `from`.
void insertion_sort(SortItem* to, const SortItem* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const SortItem item = from[i];
    int64_t j = i;
    for (; j > 0 && to[j - 1].key > item.key; --j) to[j] = to[j - 1];
    to[j] = item;
  }
}

constexpr int64_t kFew = 24;   // so few that an insertion sort is quickest
constexpr int kMostBits = 11;  // more buckets would overflow the cache with write positions
constexpr int64_t kWork = 32;  // for each item, in the units of parallel.hpp

// `spare` has room for as many items.
void radix_sort(Context& context, SortItem* items, SortItem* spare, int64_t count) {
  if (count <= kFew) return insertion_sort(items, items, count);
  uint64_t lowest = items[0].key;
  uint64_t highest = lowest;
  for (const SortItem& item : std::span(items, count)) {
    lowest = std::min(lowest, item.key);
    highest = std::max(highest, item.key);
  }
  if (lowest == highest) return;

  // The buckets cover only the keys' range, so bits that all keys share cost nothing.
  const int bits = std::min<int>(std::bit_width(static_cast<uint64_t>(count)), kMostBits);
  const int shift = std::max(static_cast<int>(std::bit_width(highest - lowest)) - bits, 0);
  const auto bucket_of = [=](const SortItem& item) { return (item.key - lowest) >> shift; };
  const auto buckets = static_cast<int64_t>((highest - lowest) >> shift) + 1;

  // ends[b] is bucket b's size, then where it starts, and once it has been filled, where it ends.
  const Scratch<int64_t> memory(context, buckets);
  int64_t* ends = memory.data();
  std::fill_n(ends, buckets, 0);
  for (const SortItem& item : std::span(items, count)) ++ends[bucket_of(item)];
  std::exclusive_scan(ends, ends + buckets, ends, int64_t{0});
  for (const SortItem& item : std::span(items, count)) spare[ends[bucket_of(item)]++] = item;

  // Each thread takes the buckets that end in its share of the items.
  parallel_for(context, count, kWork, [&](Context& own, int64_t begin, int64_t end) {
    const int64_t* bucket = std::upper_bound(ends, ends + buckets, begin);
    const int64_t first = bucket == ends ? 0 : bucket[-1];
    int64_t start = first;
    for (; bucket < ends + buckets && *bucket <= end; start = *bucket++) {
      const int64_t size = *bucket - start;
      if (size > kFew && shift > 0) radix_sort(own, spare + start, items + start, size);
    }
    insertion_sort(items + first, spare + first, start - first);
  });
}

// One thread's working memory for rows of one length.
template <class T>
class RowSorter {
 public:
  RowSorter(Context& context, int64_t length, bool descending)
      : length_(length),
        descending_(descending),
        values_(context, length),
        items_(context, 2 * length) {
    // The depth of recursion depends on the values, but peak scratch memory must not (context.hpp).
    // So allocate the worst case once. Each level consumes at least 5 of a key's 64 bits.
    const Scratch<int64_t> deepest(context, 13 * ((1 << kMostBits) + 8));
  }

  // Sorts a row's items, and returns the row's values in their original order.
  const T* sort(Context& context, const Block& row) const {
    const T* x = fetch(values_.data(), row, length_);
    SortItem* items = items_.data();
    parallel_for(context, length_, 2, [=, descending = descending_](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) items[i] = {key_of(x[i], descending), i};
    });
    if (!std::ranges::is_sorted(items, items + length_, {}, &SortItem::key)) {
      radix_sort(context, items, items + length_, length_);
    }
    return x;
  }

  const SortItem* items() const { return items_.data(); }

 private:
  int64_t length_;
  bool descending_;
  Scratch<T> values_;
  Scratch<SortItem> items_;  // and as many spare ones
};

template <class T>
void write_sorted(Context& context, Block sorted, Block indices, const T* x, const SortItem* items,
                  int64_t length) {
  parallel_for(context, length, 4, [=](int64_t begin, int64_t end) {
    T values[kStretch];
    for (int64_t start = begin; start < end; start += kStretch) {
      const int64_t count = std::min(kStretch, end - start);
      for (int64_t i = 0; i < count; ++i) {
        values[i] = x[items[start + i].index];
        index_at(indices, start + i) = items[start + i].index;
      }
      store(sorted.at(0, start), values, count);
    }
  });
}

}  // namespace

void run_sort(Context& context, const Instruction& instruction) {
  const View& sorted = instruction.output(0);
  const View& indices = instruction.output(1);
  const View& x = instruction.input();
  const StridedLoop rows = loop_over_strips({&x.layout, &sorted.layout, &indices.layout});
  const int64_t length = x.shape().back();
  with_real_type(x.dtype, [&]<class T>(T) {
    parallel_for(
        context, rows.numel, kWork * length, [&](Context& own, int64_t begin, int64_t end) {
          const RowSorter<T> sorter(own, length, instruction.opcode == Opcode::sort_descending);
          for (int64_t row = begin; row < end; ++row) {
            const T* values = sorter.sort(own, row_of(x, rows, 0, row));
            write_sorted(own, row_of(sorted, rows, 1, row), row_of(indices, rows, 2, row), values,
                         sorter.items(), length);
          }
        });
  });
}

}  // namespace wick::cpu
