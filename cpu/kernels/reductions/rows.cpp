// Argmax, argmin and scans (cumulative sums and linear recurrences) along the last dimension. Each
// has a version for one row, and a version for a strip of rows (loops_2d.hpp).
#include "kernels.hpp"
#include "loops/fold.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

namespace {

// scalar::displaces, without its branches.
template <bool kLargest, class T>
[[gnu::always_inline]] inline bool displaces(T candidate, T best) {
  return !(kLargest ? candidate <= best : candidate >= best) & (best == best);
}

// The index at which `value` first occurs, as it must. A NaN matches any NaN.
template <class T>
int64_t index_of(T value, const T* x, int64_t count) {
  if (value != value) return std::find_if(x, x + count, [](T v) { return v != v; }) - x;
  int64_t i = 0;
  if constexpr (scalar::kIsFloat<T>) {
    const Packet<T> wanted = simd::pset1<Packet<T>>(value);
    for (; i + kPacketSize<T> <= count; i += kPacketSize<T>) {
      if (any_lane<T>(simd::pcmp_eq(simd::ploadu<Packet<T>>(x + i), wanted))) break;
    }
  }
  return std::find(x + i, x + count, value) - x;
}

// The obvious loop carries the best value and its index from each element to the next, and so does
// not vectorise. Instead, a vectorised reduction finds the best value of each stretch. Only the
// winning stretch is then searched for the index.
template <bool kLargest, class T>
int64_t search_row(const Block& row, int64_t length) {
  T best{};
  int64_t winner = 0;
  for_each_stretch<T>(row, length, [&](const T* x, int64_t count, int64_t start) {
    const T candidate = extreme_of<kLargest>(x, count);
    if (start > 0 && !displaces<kLargest>(candidate, best)) return;
    best = candidate;
    winner = start;
  });
  T buffer[kStretch];
  const int64_t count = std::min(kStretch, length - winner);
  return winner + index_of(best, fetch(buffer, row.at(0, winner), count), count);
}

// The indices have as many bits as the values, so that one comparison's mask can select both.
template <bool kLargest, class T>
void search_strip(const Block& y, const Block& x, int64_t width, int64_t length) {
  using Index = std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t>;
  T best[kStretch];
  T buffer[kStretch];
  Index indices[kStretch];
  load(best, x, width);
  std::fill_n(indices, width, 0);
  for (Index i = 1; i < length; ++i) {
    const T* values = fetch(buffer, x.at(i, 0), width);
#pragma omp simd
    for (int64_t j = 0; j < width; ++j) {
      const Index wins = displaces<kLargest>(values[j], best[j]) ? i : 0;
      indices[j] = std::max(indices[j], wins);
      best[j] = extreme<kLargest>(best[j], values[j]);
    }
  }
  for (int64_t j = 0; j < width; ++j) index_at(y, j) = indices[j];
}

template <bool kLargest, class T>
void search(Context& context, const View& y, const View& x) {
  const StridedLoop rows = loop_over_strips({&x.layout, &y.layout});
  const int64_t length = x.shape().back();
  // Short rows, such as a classifier's scores, do not fill a vector, so vectorise across the rows.
  const bool are_short = length < 16 && rows.row_length() >= 8;
  if ((are_short || lies_in_strips(x, rows)) && std::in_range<std::int32_t>(length)) {
    return for_each_strip(context, rows, kStretch, 2 * length, [&](Context&, const Loop2d& strip) {
      search_strip<kLargest, T>(strip_of(y, rows, 1, strip), strip_of(x, rows, 0, strip),
                                strip.columns, length);
    });
  }
  parallel_for(context, rows.numel, 2 * length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t index = search_row<kLargest, T>(row_of(x, rows, 0, row), length);
      store(row_of(y, rows, 1, row), &index, 1);
    }
  });
}

// The recurrence y = a (y + b) along one row or, with `kAcross`, along a strip of rows at once.
// Either way, each step loads a stretch of neighbouring elements. Each y depends on the one before,
// so latency sets the speed. In the form a y + a b, that latency is one multiply-add. cumprod has
// no terms b, and cumsum has no factors a.
template <bool kAcross, bool kHasFactors, bool kHasTerms, class T>
void recur(const std::array<Block, 3>& operands, int64_t width, int64_t length, Wide<T> start) {
  const auto& [y, a, b] = operands;
  const bool writes_in_place = y.dtype == dtype_for<T>() && y.stride == 1;
  T buffers[3][kStretch];
  Wide<T> values[kAcross ? kStretch : 1];
  std::fill_n(values, width, start);
  for (int64_t i = 0; i < length; i += kAcross ? 1 : kStretch) {
    const auto here = [i](const Block& x) { return kAcross ? x.at(i, 0) : x.at(0, i); };
    const int64_t count = kAcross ? width : std::min(kStretch, length - i);
    const T* factors = kHasFactors ? fetch(buffers[0], here(a), count) : nullptr;
    const T* terms = kHasTerms ? fetch(buffers[1], here(b), count) : nullptr;
    T* results = writes_in_place ? reinterpret_cast<T*>(here(y).data) : buffers[2];
    Wide<T> only = values[0];  // a local, which can stay in a register
    for (int64_t j = 0; j < count; ++j) {
      Wide<T>& value = kAcross ? values[j] : only;
      if constexpr (kHasFactors) value = scalar::mul(Wide<T>{factors[j]}, value);
      if constexpr (kHasTerms) {
        const T term = kHasFactors ? scalar::weigh(terms[j], factors[j]) : terms[j];
        value = scalar::add(value, scalar::convert<Wide<T>>(term));
      }
      results[j] = scalar::convert<T>(value);
    }
    if (!kAcross) values[0] = only;
    if (!writes_in_place) store(here(y), results, count);
  }
}

template <bool kHasFactors, bool kHasTerms, class T>
void scan(Context& context, const View& y, const View& a, const View& b, Wide<T> start) {
  const StridedLoop rows = loop_over_strips({&y.layout, &a.layout, &b.layout});
  const int64_t length = y.shape().back();
  const auto blocks = [&](const auto& find, const auto& where) {
    return std::array{find(y, rows, 0, where), find(a, rows, 1, where), find(b, rows, 2, where)};
  };
  if (lies_in_strips(y, rows)) {
    return for_each_strip(context, rows, kStretch, 2 * length, [&](Context&, const Loop2d& strip) {
      recur<true, kHasFactors, kHasTerms, T>(blocks(strip_of, strip), strip.columns, length, start);
    });
  }
  parallel_for(context, rows.numel, 8 * length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      recur<false, kHasFactors, kHasTerms, T>(blocks(row_of, row), 1, length, start);
    }
  });
}

}  // namespace

void run_arg_extreme(Context& context, const Instruction& instruction) {
  const View& y = instruction.output();
  const View& x = instruction.input();
  with_real_type(x.dtype, [&]<class T>(T) {
    instruction.opcode == Opcode::argmax ? search<true, T>(context, y, x)
                                         : search<false, T>(context, y, x);
  });
}

void run_cumsum(Context& context, const Instruction& instruction) {
  const View& y = instruction.output();
  const View& x = instruction.input();
  with_compute_type(y.dtype, [&]<class T>(T) { scan<false, true, T>(context, y, x, x, {}); });
}

void run_recurrence(Context& context, const Instruction& instruction) {
  const View& b = instruction.input(1);
  with_real_type(instruction.output().dtype, [&]<class T>(T) {
    T first_term{};
    load(&first_term, {b.data(), b.dtype, 0}, 1);
    const bool has_terms =
        first_term != 0 || std::ranges::count(b.layout.strides, 0) < b.layout.rank();
    const auto run = has_terms ? scan<true, true, T> : scan<true, false, T>;
    run(context, instruction.output(), instruction.input(), b,
        scalar_as<Wide<T>>(instruction.scalar(2)));
  });
}

}  // namespace wick::cpu
