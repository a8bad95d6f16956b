// Sort, gather and scatter: the kernels whose threads each work alone on part of a row.
//
// One thread for each row, as on the CPU, would leave a long row to a single thread. Here a thread
// takes one element, and computes for itself where the result belongs. That repeats some work, but
// no two threads write the same address, so none needs a barrier or an atomic.
#pragma once

#include "common.cuh"

namespace wick::cuda {

// One row of each operand. at(operand, j) is the offset of its element j.
template <int Operands>
struct Rows {
  Int starts[Operands];
  Int steps[Operands];

  __device__ Int operator()(int operand, Int j) const {
    return starts[operand] + j * steps[operand];
  }
};

// Gives a thread to each element of some rows. `loop` finds where each operand's row starts. It has
// two extra operands: the first sets the order in which threads take the elements, and the last
// gives an element's position in its row.
template <int Rank, int Operands>
struct Elements {
  Int numel;
  Loop<Rank, Operands + 2> loop;
  Int steps[Operands];

  template <class Visit>
  __device__ void for_each(Visit visit) const {
    for (Int e = thread_index(); e < numel; e += thread_count()) {
      Rows<Operands> at;
#pragma unroll
      for (int operand = 0; operand < Operands; ++operand) {
        at.starts[operand] = loop.offset(operand + 1, e);
        at.steps[operand] = steps[operand];
      }
      visit(loop.offset(Operands + 1, e), at);
    }
  }
};

// Binary search: the first position in [low, high) that fails `test`. All the positions that pass
// must come before those that fail.
template <class Test>
__device__ Int bisect(Int low, Int high, Test test) {
  while (low < high) {
    const Int middle = low + (high - low) / 2;
    if (test(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// One pass of a merge sort. An element's sorted position, its *rank*, is the number of elements
// that go before it. The first pass counts them one by one within a short run. Each later pass
// merges pairs of sorted runs: an element knows its rank in its own run, and finds its rank in the
// other run by binary search. Ties go to the earlier element, which makes the sort stable.
//
// `topk` wants only the first `wanted` elements of each row, and those are among the first `wanted`
// of each run. So an element drops out once its rank reaches `wanted`, and later merges skip it.
template <bool Descending, class T, class S, int Rank>
struct Sort {
  S* values;
  Int* indices;
  const S* old_values;
  const Int* old_indices;
  Elements<Rank, 4> elements;
  Int length;
  Int sorted;  // the length of the runs so far; 1 in the first pass
  Int wanted;  // of each run

  __device__ void run() const {
    elements.for_each([&](Int i, const Rows<4>& at) {
      if (i % sorted >= wanted) return;
      const S mine = old_values[at(2, i)];
      const auto goes_before = [&](Int j) {
        const T a = cast<T>(old_values[at(2, j)]);
        const T b = cast<T>(mine);
        return j < i ? !precedes(b, a) : precedes(a, b);
      };

      const Int start = i - i % (sorted == 1 ? kSortedRun : 2 * sorted);
      Int before = i % sorted;
      if (sorted == 1) {
        const Int end = smaller(start + kSortedRun, length);
        for (Int j = start; j < end && before < wanted; ++j) before += goes_before(j);
      } else {
        const Int other = smaller((i / sorted ^ 1) * sorted, length);
        const Int end = smaller(other + smaller(sorted, wanted), length);
        before += bisect(other, end, goes_before) - other;
      }
      if (before >= wanted) return;
      const Int place = start + before;
      values[at(0, place)] = mine;
      indices[at(1, place)] = sorted == 1 ? i : old_indices[at(3, i)];
    });
  }

  __device__ static bool precedes(T a, T b) {
    return Descending ? scalar::sorts_before(b, a) : scalar::sorts_before(a, b);
  }
};

// y[i] = x[index[i]]
template <class S, int Rank>
struct Gather {
  S* y;
  const S* x;
  const Int* index;
  Elements<Rank, 3> elements;
  Int length;  // of a row of x

  __device__ void run() const {
    elements.for_each([&](Int i, const Rows<3>& at) {
      const Int from = index[at(2, i)];
      y[at(0, i)] = from >= 0 && from < length ? x[at(1, from)] : S{};
    });
  }
};

// The obvious scatter adds with atomics, in whatever order the threads arrive, so its rounding
// changes from run to run. Here the indices are sorted first, so equal indices form a *segment*.
// The thread of a segment's last element sums the whole segment, in a fixed order.
//
// In a padded batch, one segment may hold most of the indices, and one thread would do nearly all
// the work. So the positions are cut into chunks, and a first launch sums each chunk that lies
// within one segment:
//
//   index     0 0 0 0 | 0 0 0 0 | 0 0 3 3 | 5
//   partial     sum       sum        -             index 0 then needs 2 partial sums and 2 values
//
// With chunks of about sqrt(n), no thread adds more than 3 sqrt(n) numbers.
template <bool Add, class T, class S, int Rank>
struct Scatter {
  S* y;
  const S* source;
  const Int* index;
  const Int* order;
  Wide<T>* partials;
  Elements<Rank, 5> elements;
  Int length;  // of a row of y
  Int count;   // of a row of source, index and order
  Int chunk;
  Int only_partials;  // in the first launch, where a thread takes a chunk and not an element

  __device__ void run() const {
    elements.for_each([&](Int i, const Rows<5>& at) {
      if (Add && only_partials) {
        const Int first = i * chunk;
        if (index[at(2, first)] != index[at(2, first + chunk - 1)]) return;
        partials[at(4, i)] = plus_values({}, first, first + chunk, at);
        return;
      }
      const Int to = index[at(2, i)];
      if (to < 0 || to >= length || (i + 1 < count && index[at(2, i + 1)] == to)) return;
      if constexpr (Add) {
        // Finding the segment's start first gives the sum fixed bounds, so its loads can overlap.
        const auto is_lower = [&](Int j) { return index[at(2, j)] < to; };
        const Int first = i > 0 && is_lower(i - 1) ? i : bisect(0, i, is_lower);
        Wide<T> sum = cast<Wide<T>>(y[at(0, to)]);
        Int next = first;
        if (i + 1 - first >= chunk) {
          Int whole = (first + chunk - 1) / chunk;
          sum = plus_values(sum, first, whole * chunk, at);
          for (; (whole + 1) * chunk <= i + 1; ++whole)
            sum = scalar::add(sum, partials[at(4, whole)]);
          next = whole * chunk;
        }
        y[at(0, to)] = cast<S>(plus_values(sum, next, i + 1, at));
      } else {
        y[at(0, to)] = value(i, at);
      }
    });
  }

  __device__ Wide<T> plus_values(Wide<T> sum, Int begin, Int end, const Rows<5>& at) const {
    for (Int j = begin; j < end; ++j) sum = scalar::add(sum, cast<Wide<T>>(value(j, at)));
    return sum;
  }

  __device__ S value(Int i, const Rows<5>& at) const {
    const Int from = order[at(3, i)];
    return from >= 0 && from < count ? source[at(1, from)] : S{};
  }
};

}  // namespace wick::cuda
