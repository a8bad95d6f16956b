// Softmax, and the loss that is built on it.
//
//   softmax(x) = e^(x - m) / s        log_softmax(x) = (x - m) - ln s
//
// where m is the row's maximum and s the sum of e^(x - m). Subtracting m changes nothing in exact
// arithmetic, but it keeps every exponential within (0, 1]. As separate ops this is five passes
// through memory; here a row is read once, and the rest happens in the cache.
#include <numeric>
#include <optional>

#include "kernels.hpp"
#include "loops/fold.hpp"
#include "loops/rectangles.hpp"
#include "math/lanes.hpp"
#include "scratch.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kSoftmaxWork = 8;  // for each element

template <class T>
class Row {
 public:
  explicit Row(int64_t length)
      : length_(length), shifted_(round_up(length, kLanes)), exponentials_(shifted_.size()) {}

  // Takes in a row, and returns s. A NaN in it, or a maximum of ±inf, makes s NaN.
  double take(const Block& row) {
    T* shifted = shifted_.data();
    const T* x = fetch(shifted, row, length_);
    const T top = largest_of(x, length_);
#pragma omp simd
    for (int64_t i = 0; i < length_; ++i) shifted[i] = x[i] - top;

    double sum = 0;
    for (int64_t start = 0; start < length_; start += kStretch) {
      const int64_t count = std::min(kStretch, length_ - start);
      T* exponentials = &exponentials_[start];
      for (int64_t i = 0; i < count; i += kLanes) exp_lanes(exponentials + i, shifted + start + i);
      sum += sum_of(exponentials, count);
    }
    return sum;
  }

  T* shifted() { return shifted_.data(); }

  T* scaled_exponentials(double factor) {
    for (T& value : exponentials_) value *= static_cast<T>(factor);
    return exponentials_.data();
  }

 private:
  int64_t length_;
  ScratchVector<T> shifted_;  // both are padded to whole groups of lanes
  ScratchVector<T> exponentials_;
};

constexpr int64_t kStripWidth = 4 * kLanes;

// The same sums for a strip of rows (rectangles.hpp), with a lane for each row.
template <class T>
void softmax_of_strip(const Block& y, const Block& x, int64_t width, int64_t length, bool is_log) {
  const int64_t padded = round_up(width, kLanes);
  const Buffer<T> panel(length * padded);
  const auto at = [&](int64_t i) { return panel.data() + i * padded; };
  T tops[kStripWidth];
  std::fill_n(tops, padded, -kInfinity<T>);
  for (int64_t i = 0; i < length; ++i) {
    T* values = at(i);
    std::fill_n(values + padded - kLanes, kLanes, T{0});
    load(values, x.at(i, 0), width);
    for (int64_t j = 0; j < padded; ++j) tops[j] = std::max(tops[j], values[j]);
  }

  double sums[kStripWidth] = {};
  for (int64_t i = 0; i < length; ++i) {
    T* values = at(i);
    T spare[kStripWidth];
    T* exponentials = is_log ? spare : values;
    for (int64_t j = 0; j < padded; ++j) values[j] -= tops[j];
    for (int64_t j = 0; j < padded; j += kLanes) exp_lanes(exponentials + j, values + j);
    for (int64_t j = 0; j < padded; ++j) sums[j] += exponentials[j];
  }

  T scales[kStripWidth];
  for (int64_t j = 0; j < padded; ++j) scales[j] = is_log ? std::log(sums[j]) : 1 / sums[j];
  for (int64_t i = 0; i < length; ++i) {
    T* values = at(i);
    for (int64_t j = 0; j < padded; ++j) {
      values[j] = is_log ? values[j] - scales[j] : values[j] * scales[j];
    }
    store(y.at(i, 0), values, width);
  }
}

}  // namespace

void run_softmax(const Instruction& instruction) {
  const View& y = instruction.output();
  const View& x = instruction.input();
  const StridedLoop rows = loop_over_strips({&y.layout, &x.layout});
  const int64_t length = x.shape().back();
  with_float_type(x.dtype, [&]<class T>(T) {
    if (lies_in_strips(y, rows)) {
      return for_each_strip(rows, kStripWidth, kSoftmaxWork * length, [&](const Rectangle& strip) {
        softmax_of_strip<T>(strip_of(y, rows, 0, strip), strip_of(x, rows, 1, strip), strip.columns,
                            length, instruction.opcode == Opcode::log_softmax);
      });
    }
    parallel_for(rows.numel, kSoftmaxWork * length, [&](int64_t begin, int64_t end) {
      Row<T> row(length);
      for (int64_t i = begin; i < end; ++i) {
        const double sum = row.take(row_of(x, rows, 1, i));
        if (instruction.opcode == Opcode::softmax) {
          store(row_of(y, rows, 0, i), row.scaled_exponentials(1 / sum), length);
        } else {
          const auto log_sum = static_cast<T>(std::log(sum));
          for (T& value : std::span(row.shifted(), length)) value -= log_sum;
          store(row_of(y, rows, 0, i), row.shifted(), length);
        }
      }
    });
  });
}

// nn/class_losses.cpp derives the loss and its gradient, here called the slope. The exponentials
// are at hand, so the backward pass costs almost nothing if it is done now.
void run_cross_entropy(const Instruction& instruction) {
  const View& x = instruction.input(0);
  const int64_t rows = x.shape()[0];
  const int64_t classes = x.shape()[1];
  const Block scores{x.data(), x.dtype, x.layout.strides[1], x.layout.strides[0]};
  const double for_label = 1 - instruction.scalar(4).real();
  const double for_each = instruction.scalar(4).real() / static_cast<double>(classes);
  const bool are_logits = instruction.scalar(5).integer() != 0;

  ScratchVector<int64_t> labels(rows);
  const View& given = instruction.input(1);
  load(labels.data(), {given.data(), given.dtype, given.layout.strides[0]}, rows);
  constexpr int64_t kSkipped = -1;
  std::optional<int64_t> bad_label;
  int64_t counted = 0;
  for (int64_t& label : labels) {
    const bool is_ignored = label == instruction.scalar(2).integer();
    const bool is_bad = !is_ignored && (label < 0 || label >= classes);
    if (is_bad && !bad_label) bad_label = label;
    if (is_ignored || is_bad) label = kSkipped;
    counted += label != kSkipped ? 1 : 0;
  }
  const double scale = instruction.scalar(3).integer() != 0 ? 1 / static_cast<double>(counted) : 1;

  ScratchVector<double> losses(rows);
  with_float_type(x.dtype, [&]<class T>(T) {
    parallel_for(rows, kSoftmaxWork * classes, [&](int64_t begin, int64_t end) {
      Row<T> row(classes);
      for (int64_t i = begin; i < end; ++i) {
        T* values = row.shifted();
        T* slope = values;
        if (labels[i] == kSkipped) {
          std::fill_n(slope, classes, T{0});
        } else {
          if (!are_logits) load(values, scores.at(i, 0), classes);
          const double sum = are_logits ? row.take(scores.at(i, 0)) : 1;
          losses[i] = std::log(sum) - scalar::weigh<double>(for_label, values[labels[i]]);
          if (for_each != 0) losses[i] -= for_each * sum_of(values, classes);

          if (!are_logits) std::fill_n(slope, classes, T{0});
          if (are_logits) slope = row.scaled_exponentials(scale / sum);
          const auto share = static_cast<T>(for_each * scale);
          for (int64_t c = 0; for_each != 0 && c < classes; ++c) slope[c] -= share;
          slope[labels[i]] -= static_cast<T>(for_label * scale);
        }
        if (instruction.outputs.size() < 2) continue;
        const View& slopes = instruction.output(1);
        store(Block{slopes.data(), slopes.dtype, 1, classes}.at(i, 0), slope, classes);
      }
    });
  });
  const double loss = scale * std::accumulate(losses.begin(), losses.end(), 0.0);
  store({instruction.output().data(), instruction.output().dtype, 1}, &loss, 1);
  if (bad_label) report({Opcode::check_label, *bad_label, 0, classes - 1});
}

}  // namespace wick::cpu
