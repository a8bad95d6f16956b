// Softmax, and the cross-entropy loss that is built on it.
//
//   softmax(x) = e^(x - m) / s        log_softmax(x) = (x - m) - ln s
//
// where m is the row's maximum and s is the sum of e^(x - m). Subtracting m changes nothing in
// exact arithmetic, but it keeps every exponential within (0, 1], so none overflows. As separate
// ops this is five passes over memory. Here a few rows are read once, and stay in the cache.
#include <numeric>

#include "kernels.hpp"
#include "loops/fold.hpp"
#include "loops/loops_2d.hpp"
#include "math/lanes.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kSoftmaxWork = 8;  // for each element
constexpr int64_t kStripWidth = 64;

// A few rows are taken together, as a strip (loops_2d.hpp), so that each pass has enough
// independent work. Vectors run along a row if the row is long and contiguous. Otherwise they run
// across the strip, with one lane for each row, as is usual for a classifier's few scores.
bool goes_across(const Block& strip, int64_t length) {
  return length < 32 || (std::abs(strip.stride) < std::abs(strip.row_stride) && strip.stride != 0);
}
int64_t strip_width(const Block& strip, int64_t length) {
  return goes_across(strip, length) ? kStripWidth
                                    : std::clamp<int64_t>(1024 / length, 1, kStripWidth);
}

// A strip copied to scratch memory, and padded to whole vectors. at(i, j) is position i of row j.
template <class T>
class Softmax {
 public:
  Softmax(Context& context, const Block& x, int64_t length, int64_t width, bool is_across)
      : length_(length),
        width_(width),
        is_across_(is_across && width >= 4),
        lines_(is_across_ ? length : width),
        pitch_(round_up(is_across_ ? width : length, kLanesOf<T>)),
        memory_(context, 2 * lines_ * pitch_) {
    // The padding lanes must not win a maximum, nor add to a sum.
    for (int64_t line = 1; line <= lines_; ++line) {
      std::fill_n(shifted() + line * pitch_ - kLanesOf<T>, kLanesOf<T>,
                  is_across_ ? 0 : -kInfinity<T>);
    }
    load(shifted(), is_across_ ? x : x.transposed(), is_across_ ? width : length, lines_, pitch_);
  }

  T* shifted() const { return memory_.data(); }                         // x - m
  T* exponentials() const { return memory_.data() + lines_ * pitch_; }  // e^(x - m)
  int64_t at(int64_t i, int64_t j) const { return is_across_ ? i * pitch_ + j : j * pitch_ + i; }

  // Computes each row's s. A NaN in a row, or a maximum of ±inf, makes s NaN.
  void exponentiate(double* sums) {
    T maxima[kStripWidth];
    if (is_across_) {
      std::copy_n(shifted(), pitch_, maxima);
      for_each([&, x = shifted()](int64_t k, int64_t j) { maxima[j] = std::max(maxima[j], x[k]); });
    }
    for (int64_t j = 0; j < width_ && !is_across_; ++j)
      maxima[j] = largest_of(shifted() + at(0, j), pitch_);
    for_each([&, x = shifted(), y = exponentials()](int64_t k, int64_t j) {
      y[k] = exponential(x[k] -= maxima[j]);
    });
    sum_rows(exponentials(), pitch_, sums);
  }

  // The sum of each row of `values`. `count` is the length, or the pitch if the padding is 0.
  void sum_rows(const T* values, int64_t count, double* sums) const {
    std::fill_n(sums, kStripWidth, 0);
    if (is_across_) return for_each([=](int64_t k, int64_t j) { sums[j] += values[k]; });
    for (int64_t j = 0; j < width_; ++j) {
      for (int64_t i = 0; i < count; i += kStretch)
        sums[j] += sum_of(values + at(i, j), std::min(kStretch, count - i));
    }
  }

  // Calls visit(at(i, j), j) for every element, and for the padding lanes.
  template <class Visit>
  [[gnu::flatten]] void for_each(Visit visit) const {
    const int64_t pitch = pitch_;
    for (int64_t line = 0; line < lines_; ++line) {
      if (is_across_) {  // NOLINT(bugprone-branch-clone): it does not see inside the pragmas
#pragma omp simd
        for (int64_t j = 0; j < pitch; ++j) visit(line * pitch + j, j);
      } else {
#pragma omp simd
        for (int64_t i = 0; i < pitch; ++i) visit(line * pitch + i, line);
      }
    }
  }

  void write(const Block& y, const T* values) const {
    store(is_across_ ? y : y.transposed(), values, is_across_ ? width_ : length_, lines_, pitch_);
  }

 private:
  int64_t length_;
  int64_t width_;
  bool is_across_;
  int64_t lines_;
  int64_t pitch_;
  Scratch<T> memory_;
};

template <class T>
void softmax_of_strip(Context& context, const Block& y, const Block& x, int64_t width,
                      int64_t length, bool is_log) {
  Softmax<T> rows(context, x, length, width, goes_across(y, length));
  double sums[kStripWidth];
  rows.exponentiate(sums);
  T scales[kStripWidth] = {};
  for (int64_t j = 0; j < width; ++j) scales[j] = is_log ? logarithm(sums[j]) : 1 / sums[j];
  T* values = is_log ? rows.shifted() : rows.exponentials();
  rows.for_each([&](int64_t k, int64_t j) {
    values[k] = is_log ? values[k] - scales[j] : values[k] * scales[j];
  });
  rows.write(y, values);
}

Block labels_of(const Instruction& loss) {
  const View& labels = loss.input(1);
  return {labels.data(), labels.dtype, labels.layout.strides[0]};
}

// Whether a row counts: its label is a class, and is not the one to be ignored.
auto label_test(const Instruction& loss) {
  return [classes = loss.input().shape()[1], ignored = loss.scalar(2).integer()](int64_t label) {
    return (label != ignored) & is_within(label, classes);
  };
}

// Returns the summed loss of a strip of rows, and writes their gradient times `scale`.
// nn/class_losses.cpp derives both. Without label smoothing, a row's loss is -log_softmax(x)[label]
// and its gradient is softmax(x) - one_hot(label). The exponentials are already in the cache, so
// the gradient costs almost nothing if it is computed now.
template <class T>
double loss_of_strip(Context& context, const Instruction& in, const Block& scores, int64_t first,
                     int64_t width, double scale) {
  const int64_t classes = in.input().shape()[1];
  const double label_weight = 1 - in.scalar(4).real();
  const double for_each = in.scalar(4).real() / static_cast<double>(classes);
  const bool are_logits = in.scalar(5).integer() != 0;
  const Block labels = labels_of(in).at(0, first);
  const auto counts = label_test(in);

  Softmax<T> rows(context, scores.at(0, first), classes, width, goes_across(scores, classes));
  double sums[kStripWidth];
  double losses[kStripWidth];
  T factors[kStripWidth] = {};  // from an exponential to its part of the gradient
  if (are_logits) rows.exponentiate(sums);
  for (int64_t j = 0; j < width; ++j) {
    losses[j] = are_logits ? logarithm(sums[j]) : 0;
    factors[j] = are_logits ? scale / sums[j] : 0;
  }
  if (for_each != 0) rows.sum_rows(rows.shifted(), classes, sums);
  T* gradient = rows.exponentials();
  const auto share = static_cast<T>(for_each * scale);
  rows.for_each([&](int64_t k, int64_t j) {
    gradient[k] = (are_logits ? gradient[k] * factors[j] : 0) - share;
  });

  double loss = 0;
  for (int64_t j = 0; j < width; ++j) {
    if (const int64_t label = index_at(labels, j); counts(label)) {
      if (for_each != 0) losses[j] -= for_each * sums[j];
      loss += losses[j] - scalar::weigh<double>(label_weight, rows.shifted()[rows.at(label, j)]);
      gradient[rows.at(label, j)] -= static_cast<T>(label_weight * scale);
    } else {
      for (int64_t i = 0; i < classes; ++i) gradient[rows.at(i, j)] = 0;
    }
  }
  if (in.outputs.size() > 1) {
    rows.write(Block{in.output(1).data(), in.output(1).dtype, classes, 1}.at(0, first), gradient);
  }
  return loss;
}

}  // namespace

void run_softmax(Context& caller, const Instruction& instruction) {
  const View& y = instruction.output();
  const View& x = instruction.input();
  const StridedLoop rows = loop_over_strips({&y.layout, &x.layout});
  const int64_t length = x.shape().back();
  const int64_t width = strip_width(strip_of(y, rows, 0, {}), length);
  with_float_type(x.dtype, [&]<class T>(T) {
    for_each_strip(
        caller, rows, width, kSoftmaxWork * length, [&](Context& context, const Loop2d& strip) {
          softmax_of_strip<T>(context, strip_of(y, rows, 0, strip), strip_of(x, rows, 1, strip),
                              strip.columns, length, instruction.opcode == Opcode::log_softmax);
        });
  });
}

int64_t count_labels(Context& context, const Instruction& loss) {
  const auto counts = label_test(loss);
  const int64_t ignored = loss.scalar(2).integer();
  int64_t counted = 0;
  for_each_stretch<int64_t>(
      labels_of(loss), loss.input(1).shape()[0], [&](const int64_t* labels, int64_t size, int64_t) {
        const int64_t good = std::count_if(labels, labels + size, counts);
        counted += good;
        if (good == size || good + std::count(labels, labels + size, ignored) == size) return;
        const auto is_bad = [&](int64_t label) { return !counts(label) && label != ignored; };
        context.report({Opcode::check_label, *std::find_if(labels, labels + size, is_bad), 0,
                        loss.input().shape()[1] - 1});
      });
  return counted;
}

// Under batch tiling, an extra input gives the label count of the whole batch (batch_tiles.cpp).
void run_cross_entropy(Context& caller, const Instruction& in) {
  const View& x = in.input();
  const int64_t rows = x.shape()[0];
  const Block scores{x.data(), x.dtype, x.layout.strides[0], x.layout.strides[1]};  // as one strip
  const int64_t counted = in.inputs.size() > 6 ? in.scalar(6).integer() : count_labels(caller, in);
  const double scale = in.scalar(3).integer() != 0 ? 1 / static_cast<double>(counted) : 1;

  // Each strip has its own partial sum, so the loss is bit-identical for any number of threads.
  const int64_t width = strip_width(scores, x.shape()[1]);
  const Scratch<double> losses(caller, ceil_div(rows, width));
  with_float_type(x.dtype, [&]<class T>(T) {
    parallel_for(caller, std::ssize(losses), kSoftmaxWork * width * x.shape()[1],
                 [&](Context& context, int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     losses[i] = loss_of_strip<T>(context, in, scores, i * width,
                                                  std::min(width, rows - i * width), scale);
                   }
                 });
  });
  const double loss = scale * std::accumulate(losses.begin(), losses.end(), 0.0);
  store({in.output().data(), in.output().dtype, 1}, &loss, 1);
}

}  // namespace wick::cpu
