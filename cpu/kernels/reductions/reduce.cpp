// Sums, products and extremes over any set of dimensions.
//
// The obvious loop finishes one output before it starts the next. Down the columns of a matrix,
// that uses one element of each cache line it fetches. So read memory in the order it lies. If a
// reduced dimension is the innermost there, each output folds its own run of inputs (`add_run`).
// If a kept one is, whole rows are combined into a row of totals (`add_rows`).
//
// Either way, only a short run is added up in the compute type before the subtotal moves to a
// wider one. A float total stops growing once it is 2^24 times the size of its terms.
#include <limits>
#include <numeric>

#include "kernels.hpp"
#include "loops/fold.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

namespace {

// kOp is one of sum, prod, max and min.
template <class T, Opcode kOp>
class Reducer {
 public:
  explicit Reducer(const Instruction& instruction)
      : y_(instruction.output()),
        x_(instruction.input()),
        loops_(reduction_loops(y_.layout, x_.layout)),
        is_mean_(instruction.opcode == Opcode::mean) {
    auto& [kept, reduced] = loops_;
    const bool is_matrix = reduced.step(0) == kept.row_length() * kept.step(1) &&
                           reduced.row_length() >= 2 * kStackedRows;
    if (!is_matrix) kept.avoid_short_rows();
    reduced.avoid_short_rows();
    const bool kept_is_inner = std::abs(kept.step(1)) < std::abs(reduced.step(0));
    // A very short run cannot repay the cost of starting on it.
    const bool runs_are_short = reduced.row_length() < 8;
    by_rows_ = reduced.numel == 1 || ((kept_is_inner || runs_are_short) &&
                                      (kept.row_length() >= 8 || (is_matrix && kept.numel > 1)));
    strip_width_ = by_rows_ ? kStretch : 16;
    kept_rows_ = kept.rows();
    strips_per_row_ = ceil_div(loops_.kept.row_length(), strip_width_);
  }

  void operator()(Context& context) const {
    const int64_t strips = kept_rows_ * strips_per_row_;
    const int64_t count = loops_.reduced.numel;
    const int64_t threads = threads_for(context, x_.layout.numel());
    if (threads > 1 && strips < 4 * threads) return run_split(context, strips, threads);
    parallel_for(context, strips, x_.layout.numel() / strips + 16, [&](int64_t begin, int64_t end) {
      Total totals[kStretch];
      for (int64_t i = begin; i < end; ++i) {
        const Strip outputs = strip(i);
        accumulate(outputs, 0, count, totals);
        finish(outputs, totals);
      }
    });
  }

 private:
  using Total = Wide<T>;
  static constexpr int64_t kStackedRows = 16;

  // Neighbouring outputs that are worked on together, and where their inputs start.
  struct Strip {
    Block y;
    Block x;
    int64_t width;
  };

  static constexpr auto combine = []<class U>(U a, U b) {
    if constexpr (kOp == Opcode::sum) return scalar::add(a, b);
    if constexpr (kOp == Opcode::prod) return scalar::mul(a, b);
    if constexpr (kOp == Opcode::max) return extreme<true>(a, b);
    if constexpr (kOp == Opcode::min) return extreme<false>(a, b);
  };

  static T neutral() {
    using Limits = std::numeric_limits<T>;
    if constexpr (kOp == Opcode::max) {
      return Limits::has_infinity ? -Limits::infinity() : Limits::min();
    }
    if constexpr (kOp == Opcode::min) {
      return Limits::has_infinity ? Limits::infinity() : Limits::max();
    }
    return scalar::convert<T>(kOp == Opcode::prod ? 1 : 0);
  }

  Strip strip(int64_t index) const {
    // Rows of outputs that interleave in memory go to one thread, which takes them in turn.
    const int64_t rows = kept_rows_;
    const bool interleave = rows < 8 && loops_.kept.step(0) != 1;
    const auto [row, place] = interleave
                                  ? std::pair(index % rows, index / rows)
                                  : std::pair(index / strips_per_row_, index % strips_per_row_);
    const int64_t column = place * strip_width_;
    const int64_t width = std::min(strip_width_, loops_.kept.row_length() - column);
    const Loop2d part{row, column, 1, width};
    return {block_of(y_, loops_.kept, 0, part), block_of(x_, loops_.kept, 1, part), width};
  }

  // With too few outputs to go round, each thread takes a share of every output's inputs.
  void run_split(Context& context, int64_t strips, int64_t shares) const {
    const int64_t count = loops_.reduced.numel;
    const int64_t width = strip(0).width;
    const Scratch<Total> partial(context, shares * strips * width);
    const auto totals = [&](int64_t share, int64_t i) {
      return &partial[(share * strips + i) * width];
    };
    parallel_pieces(context, shares, shares, [&](int64_t share, int64_t) {
      for (int64_t i = 0; i < strips; ++i) {
        accumulate(strip(i), count * share / shares, count * (share + 1) / shares,
                   totals(share, i));
      }
    });
    for (int64_t i = 0; i < strips; ++i) {
      for (int64_t share = 1; share < shares; ++share) {
        std::transform(totals(0, i), totals(0, i) + width, totals(share, i), totals(0, i), combine);
      }
      finish(strip(i), totals(0, i));
    }
  }

  // Reduces inputs begin..end of each output, one innermost run at a time.
  void accumulate(const Strip& outputs, int64_t begin, int64_t end, Total* totals) const {
    const StridedLoop& inputs = loops_.reduced;
    std::fill_n(totals, outputs.width, scalar::convert<Total>(neutral()));
    while (begin < end) {
      const int64_t length =
          std::min(end - begin, inputs.row_length() - begin % inputs.row_length());
      std::byte* start = outputs.x.data + inputs.offset(0, begin) * size_of(x_.dtype);
      if (by_rows_) {
        add_rows({start, x_.dtype, outputs.x.stride, inputs.step(0)}, length, outputs.width,
                 totals);
      } else {
        const Block runs{start, x_.dtype, inputs.step(0), outputs.x.stride};
        for (int64_t j = 0; j < outputs.width; ++j) add_run(runs.at(j, 0), length, totals[j]);
      }
      begin += length;
    }
  }

  static void add_run(const Block& run, int64_t length, Total& total) {
    if (run.dtype == dtype_for<T>() && run.stride == 1) {  // no buffer limits the stretch
      constexpr int64_t kLongStretch = 4 * kStretch;
      const T* x = reinterpret_cast<const T*>(run.data);
      for (int64_t i = 0; i < length; i += kLongStretch) {
        total = combine(
            total, scalar::convert<Total>(subtotal(x + i, std::min(kLongStretch, length - i))));
      }
      return;
    }
    for_each_stretch<T>(run, length, [&](const T* x, int64_t count, int64_t) {
      total = combine(total, scalar::convert<Total>(subtotal(x, count)));
    });
  }

  // The same idea as fold.hpp, for any type and operation, with the compiler to vectorise it.
  static T subtotal(const T* x, int64_t count) {
    if constexpr (kOp == Opcode::sum && scalar::kIsFloat<T>) return sum_of(x, count);
    if constexpr (kOp == Opcode::prod && scalar::kIsFloat<T>) return product_of(x, count);
    if constexpr ((kOp == Opcode::max || kOp == Opcode::min) && scalar::kIsFloat<T>) {
      return extreme_of < kOp == Opcode::max > (x, count);
    }
    constexpr int kLanes = 16;
    T lanes[kLanes];
    std::fill_n(lanes, kLanes, neutral());
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = combine(lanes[lane], x[i + lane]);
    }
    const T whole = i > 0 ? std::accumulate(lanes, lanes + kLanes, neutral(), combine) : neutral();
    return std::accumulate(x + i, x + count, whole, combine);
  }

  // A narrow row fills no vector, as in the gradient of a last layer's bias. But if the rows follow
  // one another, a stack of 16 is one wide row, whose subtotals are folded back at the end.
  static void add_rows(const Block& block, int64_t rows, int64_t width, Total* totals) {
    const bool can_stack =
        width * kStackedRows < kStretch && block.row_stride == width * block.stride;
    const int64_t stacks = can_stack ? rows / kStackedRows : 0;
    add_wide_rows({block.data, block.dtype, block.stride, kStackedRows * block.row_stride}, stacks,
                  kStackedRows * width, totals, width);
    add_wide_rows(block.at(stacks * kStackedRows, 0), rows - stacks * kStackedRows, width, totals,
                  width);
  }

  static void add_wide_rows(const Block& block, int64_t rows, int64_t width, Total* totals,
                            int64_t outputs) {
    constexpr int64_t kShortRun = 32;
    T buffer[kStretch];
    T subtotals[kStretch];
    for (int64_t first = 0; first < rows; first += kShortRun) {
      std::fill_n(subtotals, width, neutral());
      const int64_t end = std::min(first + kShortRun, rows);
      int64_t row = first;
      // Four rows at a time, where they can be read in place, is a quarter of the trips to
      // `subtotals`. GCC would turn the nested choices of a maximum into branches.
      constexpr bool kTakesFour = kOp == Opcode::sum || kOp == Opcode::prod;
      const bool is_in_place = block.dtype == dtype_for<T>() && block.stride == 1;
      for (; kTakesFour && is_in_place && row + 4 <= end; row += 4) {
        const T* x = reinterpret_cast<const T*>(block.at(row, 0).data);
        const int64_t next = block.row_stride;
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) {
          const T four =
              combine(combine(x[j], x[j + next]), combine(x[j + 2 * next], x[j + 3 * next]));
          subtotals[j] = combine(subtotals[j], four);
        }
      }
      for (; row < end; ++row) {
        const T* x = fetch(buffer, block.at(row, 0), width);
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) subtotals[j] = combine(subtotals[j], x[j]);
      }
      for (int64_t j = 0; j < outputs && outputs < width; ++j) {
        for (int64_t i = 1; i < kStackedRows; ++i)
          subtotals[j] = combine(subtotals[j], subtotals[i * outputs + j]);
      }
      for (int64_t j = 0; j < outputs; ++j) {
        totals[j] = combine(totals[j], scalar::convert<Total>(subtotals[j]));
      }
    }
  }

  void finish(const Strip& outputs, Total* totals) const {
    if constexpr (!std::is_integral_v<T>) {
      const auto count = scalar::convert<Total>(loops_.reduced.numel);
      for (int64_t j = 0; is_mean_ && j < outputs.width; ++j) totals[j] = totals[j] / count;
    }
    store(outputs.y, totals, outputs.width);
  }

  const View& y_;
  const View& x_;
  ReductionLoops loops_;
  bool is_mean_;
  bool by_rows_;
  int64_t strip_width_;
  int64_t strips_per_row_;
  int64_t kept_rows_;
};

// Calls use(reducer), with the one for the instruction.
template <class Use>
void with_reducer(const Instruction& in, const Use& use) {
  const DType dtype = in.input().dtype;
  switch (in.opcode) {
    case Opcode::max:
      return with_real_type(dtype, [&]<class T>(T) { use(Reducer<T, Opcode::max>(in)); });
    case Opcode::min:
      return with_real_type(dtype, [&]<class T>(T) { use(Reducer<T, Opcode::min>(in)); });
    case Opcode::prod:
      return with_compute_type(dtype, [&]<class T>(T) { use(Reducer<T, Opcode::prod>(in)); });
    default:
      return with_compute_type(dtype, [&]<class T>(T) { use(Reducer<T, Opcode::sum>(in)); });
  }
}

}  // namespace

void run_reduction(Context& context, const Instruction& instruction) {
  with_reducer(instruction, [&](const auto& reducer) { reducer(context); });
}

Prepared prepare_reduction(const Instruction& instruction) {
  Prepared prepared;
  with_reducer(instruction, [&](const auto& reducer) { prepared = reducer; });
  return prepared;
}

}  // namespace wick::cpu
