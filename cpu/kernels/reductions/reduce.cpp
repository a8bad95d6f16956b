// Reductions (sum, mean, prod, max and min) over any set of dimensions.
//
// The obvious loop finishes one output before it starts the next. Down the columns of a matrix,
// that uses one element of each cache line that it fetches. So read the input in memory order. If
// the innermost dimension in memory is reduced, each output reduces its own run of inputs
// (`add_run`). If that dimension is kept, whole rows go into a row of accumulators (`add_rows`).
//
// A float sum stops growing once it is 2^24 times the size of its terms. So in both cases only a
// short run is summed in the compute type, and that partial sum is added to a wider accumulator.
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
    // A very short run is not worth the overhead of `add_run`.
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
      Result results[kStretch];
      for (int64_t i = begin; i < end; ++i) {
        const OutputStrip outputs = strip(i);
        accumulate(outputs, 0, count, results);
        finish(outputs, results);
      }
    });
  }

 private:
  using Result = Wide<T>;  // the accumulator type
  static constexpr int64_t kStackedRows = 16;

  // Neighbouring outputs that are worked on together, and where their inputs start.
  struct OutputStrip {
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

  OutputStrip strip(int64_t index) const {
    // Rows of outputs that interleave in memory get consecutive indices, so one thread takes them.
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

  // With too few outputs for all the threads, each thread reduces a share of every output's inputs,
  // and the partial results are then combined.
  void run_split(Context& context, int64_t strips, int64_t shares) const {
    const int64_t count = loops_.reduced.numel;
    const int64_t width = strip(0).width;
    const Scratch<Result> memory(context, shares * strips * width);
    const auto results = [&](int64_t share, int64_t i) {
      return &memory[(share * strips + i) * width];
    };
    parallel_pieces(context, shares, shares, [&](int64_t share, int64_t) {
      for (int64_t i = 0; i < strips; ++i) {
        accumulate(strip(i), count * share / shares, count * (share + 1) / shares,
                   results(share, i));
      }
    });
    for (int64_t i = 0; i < strips; ++i) {
      for (int64_t share = 1; share < shares; ++share) {
        std::transform(results(0, i), results(0, i) + width, results(share, i), results(0, i),
                       combine);
      }
      finish(strip(i), results(0, i));
    }
  }

  // Reduces inputs begin..end of each output, one innermost run at a time.
  void accumulate(const OutputStrip& outputs, int64_t begin, int64_t end, Result* results) const {
    const StridedLoop& inputs = loops_.reduced;
    std::fill_n(results, outputs.width, scalar::convert<Result>(neutral()));
    while (begin < end) {
      const int64_t length =
          std::min(end - begin, inputs.row_length() - begin % inputs.row_length());
      std::byte* start = outputs.x.data + inputs.offset(0, begin) * size_of(x_.dtype);
      if (by_rows_) {
        add_rows({start, x_.dtype, outputs.x.stride, inputs.step(0)}, length, outputs.width,
                 results);
      } else {
        const Block runs{start, x_.dtype, inputs.step(0), outputs.x.stride};
        for (int64_t j = 0; j < outputs.width; ++j) add_run(runs.at(j, 0), length, results[j]);
      }
      begin += length;
    }
  }

  static void add_run(const Block& run, int64_t length, Result& result) {
    for_each_stretch<T>(run, length, [&](const T* x, int64_t count, int64_t) {
      result = combine(result, scalar::convert<Result>(reduce_array(x, count)));
    });
  }

  // The method of fold.hpp for any type and operation, left to the compiler to vectorise.
  static T reduce_array(const T* x, int64_t count) {
    if constexpr (kOp == Opcode::sum && scalar::kIsFloat<T>) return sum_of(x, count);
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

  // A narrow row does not fill a vector, as in the gradient of a last layer's bias. But 16 adjacent
  // rows can be viewed as one wide row, whose 16 groups of partial results are combined at the end.
  static void add_rows(const Block& block, int64_t rows, int64_t width, Result* results) {
    const bool can_stack =
        width * kStackedRows < kStretch && block.row_stride == width * block.stride;
    const int64_t stacks = can_stack ? rows / kStackedRows : 0;
    add_wide_rows({block.data, block.dtype, block.stride, kStackedRows * block.row_stride}, stacks,
                  kStackedRows * width, results, width);
    add_wide_rows(block.at(stacks * kStackedRows, 0), rows - stacks * kStackedRows, width, results,
                  width);
  }

  static void add_wide_rows(const Block& block, int64_t rows, int64_t width, Result* results,
                            int64_t outputs) {
    constexpr int64_t kShortRun = 32;
    T buffer[kStretch];
    T partials[kStretch];
    for (int64_t first = 0; first < rows; first += kShortRun) {
      std::fill_n(partials, width, neutral());
      const int64_t end = std::min(first + kShortRun, rows);
      int64_t row = first;
      // Taking four rows at a time, if they can be read in place, quarters the loads and stores of
      // `partials`. Max and min are left out, since GCC turns their nested selects into branches.
      constexpr bool kTakesFour = kOp == Opcode::sum || kOp == Opcode::prod;
      const bool is_in_place = block.dtype == dtype_for<T>() && block.stride == 1;
      for (; kTakesFour && is_in_place && row + 4 <= end; row += 4) {
        const T* x = reinterpret_cast<const T*>(block.at(row, 0).data);
        const int64_t next = block.row_stride;
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) {
          const T four =
              combine(combine(x[j], x[j + next]), combine(x[j + 2 * next], x[j + 3 * next]));
          partials[j] = combine(partials[j], four);
        }
      }
      for (; row < end; ++row) {
        const T* x = fetch(buffer, block.at(row, 0), width);
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) partials[j] = combine(partials[j], x[j]);
      }
      for (int64_t half = width / 2; half >= outputs; half /= 2) {  // fold the stacked rows
#pragma omp simd
        for (int64_t j = 0; j < half; ++j) partials[j] = combine(partials[j], partials[half + j]);
      }
      for (int64_t j = 0; j < outputs; ++j) {
        results[j] = combine(results[j], scalar::convert<Result>(partials[j]));
      }
    }
  }

  void finish(const OutputStrip& outputs, Result* results) const {
    if constexpr (!std::is_integral_v<T>) {
      const auto count = scalar::convert<Result>(loops_.reduced.numel);
      for (int64_t j = 0; is_mean_ && j < outputs.width; ++j) results[j] = results[j] / count;
    }
    store(outputs.y, results, outputs.width);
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

// Calls use(reducer) with the Reducer for the instruction's opcode and dtype.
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
