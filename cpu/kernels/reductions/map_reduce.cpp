// A program with reductions in it, such as a norm, as passes of the interpreter (cpu/passes.hpp).
//
// Here a *row* is all the elements that one reduction covers. A *strip* of neighbouring rows goes
// through every pass in turn, so after the first pass the strip is usually in the cache. The terms
// of a reduction are never stored whole: they are computed and reduced one block at a time.
#include "elementwise/interpreter.hpp"
#include "kernels.hpp"
#include "loops/fold.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kBlockElements = 4096;
constexpr int kSumLanes = 16;  // independent accumulators

// The loop along one row if `is_reduced`, and otherwise the loop over the rows. Its operand 0 is an
// input of the full shape, whose strides decide the order of the dimensions.
StridedLoop loop_of(const Instruction& in, bool is_reduced) {
  Dims shape = in.broadcast_shape();
  const Layout* layouts[StridedLoop::kMaxOperands];
  const Layout none;
  const size_t count = in.outputs.size() + in.inputs.size();
  for (size_t k = count; k-- > 0;) {
    const View* view = in.operand(k).view;
    layouts[1 + k] = view != nullptr ? &view->layout : &none;
    if (k >= in.outputs.size() && layouts[1 + k]->shape == shape) layouts[0] = layouts[1 + k];
  }
  const Dims kept = without_dims(shape, in.program->reduced_dims());
  for (int64_t d = 0; d < shape.size(); ++d) shape[d] = is_reduced ? shape[d] / kept[d] : kept[d];
  return {shape, std::span(layouts, 1 + count), StridedLoop::Order::memory};
}

template <class T>
class MapReducer {
 public:
  MapReducer(const Instruction& in, std::span<const Pass> passes)
      : in_(in), passes_(passes), rows_(loop_of(in, false)), along_(loop_of(in, true)) {
    // Vectorise across the rows if neighbouring rows are adjacent in memory, or if the rows are too
    // short to fill a vector.
    const bool rows_are_inner =
        std::abs(rows_.step(0)) < std::abs(along_.step(0)) && rows_.numel > 1;
    is_across_ = rows_are_inner || (along_.row_length() < 8 && rows_.row_length() >= 8);
  }

  // Each thread takes whole strips. If there are too few, the threads split each pass instead.
  void operator()(Context& caller) const {
    // Count only a quarter of the program's work, since many steps run just once for each row.
    const int64_t work = along_.numel * (1 + in_.program->bytecode().work / 4);
    const int64_t threads = threads_for(caller, rows_.numel * work);
    const int64_t most =
        is_across_ ? 512 : std::clamp<int64_t>(kBlockElements / along_.numel, 1, 64);
    const int64_t width = even_piece(rows_.row_length(), most, is_across_ ? 64 : 1);
    const int64_t strips_in_row = ceil_div(rows_.row_length(), width);
    const int64_t strips = rows_.rows() * strips_in_row;
    const bool shares_passes =
        along_.numel >= threads && strips < 4 * threads && strips % threads != 0;
    parallel_pieces(caller, strips, shares_passes ? 1 : threads,
                    [&](Context& context, int64_t begin, int64_t end) {
                      const Scratch<T> small(context, std::ssize(in_.program->steps()) * width);
                      for (int64_t i = begin; i < end; ++i) {
                        const int64_t first = i % strips_in_row * width;
                        const RowStrip strip{i / strips_in_row * rows_.row_length() + first,
                                             std::min(width, rows_.row_length() - first),
                                             small.data()};
                        for (const Pass& pass : passes_)
                          run_pass(context, pass, strip, shares_passes ? threads : 1);
                      }
                    });
  }

 private:
  struct RowStrip {
    int64_t first;
    int64_t count;
    T* small;  // for each small step (passes.hpp), one value for each row

    T* values_of(int step) const { return small + step * count; }
  };

  // Part of each row of a strip: `lines` runs of `length` elements, from element `position` on.
  struct Segment {
    int64_t position;
    int64_t length;
    int64_t lines;
  };

  void run_pass(Context& caller, const Pass& pass, const RowStrip& strip, int64_t shares) const {
    if (pass.kind == Pass::Kind::value || pass.kind == Pass::Kind::small_outputs) {
      return run_block(caller, pass, strip, {0, 1, 1}, nullptr);
    }
    // Each share has two accumulators for each reduction and row: the value, and a sum of squares.
    const int64_t terms = pass.kind == Pass::Kind::terms ? std::ssize(pass.targets) : 0;
    const int64_t pitch = round_up(strip.count, kSumLanes);
    const Scratch<double> memory(caller, shares * terms * 2 * pitch, 0);
    const auto sums_of = [&](int64_t share, int64_t term) {
      return &memory[(share * terms + term) * 2 * pitch];
    };
    const auto op_of = [&](int64_t term) { return in_.program->steps()[pass.targets[term]].op; };

    parallel_pieces(caller, shares, shares, [&](Context& context, int64_t share, int64_t) {
      const Scratch<T> blocks(context, terms * kBlockElements + kSumLanes);
      const int64_t end = along_.numel * (share + 1) / shares;
      for (int64_t i = along_.numel * share / shares, begin = i; i < end;) {
        const Segment part =
            segment_at(i, std::min(end - i, terms > 0 ? kBlockElements / strip.count : end), strip);
        run_block(context, pass, strip, part, blocks.data());
        for (int64_t t = 0; t < terms; ++t) {
          double* values = sums_of(share, t);
          if (i == begin && op_of(t) == ScalarOp::max_over) std::fill_n(values, pitch, -INFINITY);
          add_block(op_of(t), values, values + pitch, &blocks[t * kBlockElements], strip.count,
                    part.lines * part.length);
        }
        i += part.lines * part.length;
      }
    });

    for (int64_t t = 0; t < terms; ++t) {
      const ScalarOp op = op_of(t);
      auto values = Eigen::ArrayXd::Map(sums_of(0, t), strip.count);
      auto squares = Eigen::ArrayXd::Map(sums_of(0, t) + pitch, strip.count);
      for (int64_t share = 1; share < shares; ++share) {
        const double* other = sums_of(share, t);
        for (int64_t j = 0; j < strip.count; ++j) {
          values[j] =
              op == ScalarOp::max_over ? extreme<true>(values[j], other[j]) : values[j] + other[j];
          squares[j] += other[pitch + j];
        }
      }
      const auto count = static_cast<double>(along_.numel);
      if (op == ScalarOp::mean_over || op == ScalarOp::variance_over) values /= count;
      // Rounding can leave a variance of 0 a little below it.
      if (op == ScalarOp::variance_over) values = (squares / count - values.square()).abs();
      std::copy_n(values.data(), strip.count, strip.values_of(pass.targets[t]));
    }
  }

  // A segment of up to `most` elements. If the strip is a single row, the second dimension of the
  // 2-d loop can cover several runs of that row: in batch norm, one channel of several images.
  Segment segment_at(int64_t position, int64_t most, const RowStrip& strip) const {
    const int64_t run = along_.row_length();
    const int64_t length = std::min(most, run - position % run);
    if (is_across_ || strip.count > 1 || along_.rank == 1 || length < run)
      return {position, length, 1};
    const int64_t runs = along_.shape[along_.rank - 2];
    return {position, length, std::min(most / run, runs - position / run % runs)};
  }

  void run_block(Context& context, const Pass& pass, const RowStrip& strip, const Segment& part,
                 T* terms) const {
    Interpreter interpreter(pass.program, in_.compute);
    const auto add = [&](void* data, DType dtype, int64_t across, int64_t along) {
      interpreter.add({static_cast<std::byte*>(data), dtype, is_across_ ? across : along,
                       is_across_ ? along : across});
    };
    const auto add_small = [&](int step) {
      add(strip.values_of(step), in_.compute, part.lines > 1 ? 0 : 1, 0);
    };
    const auto add_operand = [&](int k) {
      const auto [view, scalar] = in_.operand(k);
      if (view == nullptr) return interpreter.add(*scalar);
      const int64_t offset = rows_.offset(1 + k, strip.first) + along_.offset(1 + k, part.position);
      add(view->data() + offset * size_of(view->dtype), view->dtype,
          part.lines > 1 ? along_.strides[1 + k][along_.rank - 2] : rows_.step(1 + k),
          along_.step(1 + k));
    };
    for (const int target : pass.targets) {
      if (pass.kind == Pass::Kind::terms) {
        add(std::exchange(terms, terms + kBlockElements), in_.compute, is_across_ ? 1 : part.length,
            is_across_ ? strip.count : 1);
      } else {
        pass.kind == Pass::Kind::value ? add_small(target) : add_operand(target);
      }
    }
    for (const int step : pass.sources) {
      step < in_.program->inputs() ? add_operand(std::ssize(in_.outputs) + step) : add_small(step);
    }
    const int64_t rows = strip.count * part.lines;
    interpreter.run(context, is_across_ ? part.length : rows, is_across_ ? rows : part.length);
  }

  // Reduces `length` terms of each row into the row's accumulators. A variance is computed as
  // mean(x^2) - mean(x)^2. That difference suffers cancellation, so its sums are all in double.
  void add_block(ScalarOp op, double* values, double* squares, const T* terms, int64_t rows,
                 int64_t length) const {
    // The sums of `count` groups of terms, lane by lane. Lanes past the end of a strip are ignored.
    double sums[2][kSumLanes];
    const auto add_groups = [&sums](const T* x, int64_t count, int64_t step) {
      double first[kSumLanes] = {};
      double second[kSumLanes] = {};
      for (; count > 0; --count, x += step) {
#pragma omp simd
        for (int k = 0; k < kSumLanes; ++k) {
          first[k] += x[k];
          second[k] += double{x[k]} * x[k];
        }
      }
      std::ranges::copy(first, sums[0]);
      std::ranges::copy(second, sums[1]);
    };
    for (int64_t j = 0; j < rows; ++j) {
      const T* x = terms + j * (is_across_ ? 1 : length);
      if (op == ScalarOp::max_over) {
        for (int64_t i = 0; i < length; ++i)
          values[j] = extreme<true, double>(values[j], x[is_across_ ? i * rows : i]);
      } else if (is_across_) {
        add_groups(x, length, rows);
        add_row(values + j, sums[0], kSumLanes);
        add_row(squares + j, sums[1], kSumLanes);
        j += kSumLanes - 1;
      } else if (op == ScalarOp::variance_over) {
        add_groups(x, length / kSumLanes, kSumLanes);
        values[j] += sum_of(sums[0], kSumLanes);
        squares[j] += sum_of(sums[1], kSumLanes);
        for (const double last : std::span(x, length).last(length % kSumLanes)) {
          values[j] += last;
          squares[j] += last * last;
        }
      } else {
        values[j] += sum_of(x, length);
      }
    }
  }

  const Instruction& in_;
  std::span<const Pass> passes_;
  StridedLoop rows_;
  StridedLoop along_;
  bool is_across_;
};

}  // namespace

void run_map_reduce(Context& context, const Instruction& instruction) {
  with_float_type(instruction.compute, [&]<class T>(T) {
    MapReducer<T>(instruction, context.passes_for(instruction))(context);
  });
}

}  // namespace wick::cpu
