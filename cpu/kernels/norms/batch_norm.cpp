// Batch norm of x [batch, channels, length], and group norm, which pools its sums. nn/norms.cpp has
// the maths.
//
// A channel is spread over the whole batch, so unlike a row of layer norm it does not stay in the
// cache. What counts is the number of passes over x, and each direction needs two: one that takes
// two sums for every channel, and one that maps each element by numbers made from those sums.
#include <cmath>

#include "kernels.hpp"
#include "loops/elements.hpp"
#include "loops/fold.hpp"
#include "loops/parallel_sums.hpp"
#include "scratch.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kBatchNormWork = 2;  // for each element

struct Terms {
  double first;
  double second;
};

// The two loops over x. Each gives its function an element's index i, and its channel c. Vectors
// run along the length, or across the channels if the length is 1, as it is after a linear layer.
struct Channels {
  explicit Channels(const View& x)
      : batch(x.shape()[0]), count(x.shape()[1]), length(x.shape()[2]) {}

  double elements_of_each() const { return static_cast<double>(batch * length); }

  // y[i] = value(i, c)
  template <class T, class Value>
  void map(T* y, const Value& value) const {
    const int64_t width = length == 1 ? count : length;
    parallel_for(batch * count * length / width, kBatchNormWork * width,
                 [&](int64_t begin, int64_t end) {
                   length == 1 ? map_across(y, value, begin, end) : map_along(y, value, begin, end);
                 });
  }

  // Each channel's sum of terms(i, c).first, and after all of those, each one's sum of the second.
  template <class TermsOf>
  ScratchVector<double> sums(const TermsOf& terms) const {
    if (length == 1) {
      return parallel_sums(
          batch, kBatchNormWork * count, 2 * count,
          [&](int64_t begin, int64_t end, double* part) { sum_across(part, terms, begin, end); });
    }
    ScratchVector<double> totals(2 * count);
    parallel_for(count, kBatchNormWork * batch * length, [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) sum_along(totals.data(), terms, c);
    });
    return totals;
  }

  int64_t batch;
  int64_t count;
  int64_t length;

 private:
  // These take their functions by value, so the compiler can tell that no store changes them.
  template <class T, class Value>
  void map_across(T* y, Value value, int64_t begin, int64_t end) const {
    const int64_t width = count;
    for (int64_t start = begin * width; start < end * width; start += width) {
#pragma omp simd
      for (int64_t c = 0; c < width; ++c) y[start + c] = value(start + c, c);
    }
  }

  template <class T, class Value>
  void map_along(T* y, Value value, int64_t begin, int64_t end) const {
    const int64_t width = length;
    int64_t c = begin % count;
    for (int64_t start = begin * width; start < end * width; start += width) {
#pragma omp simd
      for (int64_t i = start; i < start + width; ++i) y[i] = value(i, c);
      c = c + 1 < count ? c + 1 : 0;
    }
  }

  template <class TermsOf>
  void sum_across(double* totals, TermsOf terms, int64_t begin, int64_t end) const {
    const int64_t width = count;
    for (int64_t start = begin * width; start < end * width; start += width) {
#pragma omp simd
      for (int64_t c = 0; c < width; ++c) {
        totals[c] += terms(start + c, c).first;
        totals[width + c] += terms(start + c, c).second;
      }
    }
  }

  // Each lane keeps totals of its own, for the reasons in fold.hpp.
  template <class TermsOf>
  void sum_along(double* totals, TermsOf terms, int64_t c) const {
    constexpr int64_t kWidth = 16;
    double firsts[kWidth]{};
    double seconds[kWidth]{};
    Terms rest{};
    for (int64_t n = 0; n < batch; ++n) {
      int64_t i = (n * count + c) * length;
      const int64_t end = i + length;
      for (; i + kWidth <= end; i += kWidth) {
#pragma omp simd
        for (int64_t lane = 0; lane < kWidth; ++lane) {
          firsts[lane] += terms(i + lane, c).first;
          seconds[lane] += terms(i + lane, c).second;
        }
      }
      for (; i < end; ++i) {
        rest.first += terms(i, c).first;
        rest.second += terms(i, c).second;
      }
    }
    totals[c] = sum_of(firsts, kWidth) + rest.first;
    totals[count + c] = sum_of(seconds, kWidth) + rest.second;
  }
};

template <class T>
T* elements_of(const View& view) {
  return reinterpret_cast<T*>(view.data());
}

// Operand i, which has one number for each channel, or zeros if it was left out.
template <class T>
ScratchVector<T> per_channel(std::span<const Argument> operands, size_t i) {
  ScratchVector<T> values(operands[0].view->layout.numel());
  if (i < operands.size()) {
    const View& view = *operands[i].view;
    load(values.data(), {view.data(), view.dtype, view.layout.strides[0]}, std::ssize(values));
  }
  return values;
}

template <class T>
struct Moments {
  // `given` is the mean, the variance and perhaps the remainder.
  Moments(const Instruction& instruction, std::span<const Argument> given)
      : mean(per_channel<T>(given, 0)),
        remainder(per_channel<T>(given, 2)),
        factor(per_channel<T>(given, 1)),
        scale(per_channel<T>(instruction.inputs.subspan(1), 0)) {
    const auto eps = static_cast<T>(instruction.scalar(3).real());
    for (size_t c = 0; c < factor.size(); ++c) {
      factor[c] = 1 / std::sqrt(factor[c] + eps);
      scale[c] *= factor[c];
    }
  }

  // Element i less its channel's mean. Folding the mean into the bias would save a subtraction, but
  // lose the digits that a large mean and x share.
  auto centered(const View& x) const {
    return [values = elements_of<const T>(x), high = mean.data(), low = remainder.data()](
               int64_t i, int64_t c) { return values[i] - high[c] - low[c]; };
  }

  ScratchVector<T> mean;
  ScratchVector<T> remainder;
  ScratchVector<T> factor;  // 1 / sqrt(variance + eps)
  ScratchVector<T> scale;   // that times the weight
};

// How many neighbouring channels share their moments.
int64_t pool_of(const Instruction& instruction) {
  const bool is_grouped =
      instruction.opcode == Opcode::group_norm || instruction.opcode == Opcode::group_norm_backward;
  return is_grouped ? std::clamp<int64_t>(instruction.scalar(4).integer(), 1,
                                          instruction.input().shape()[1])
                    : 1;
}

// Replaces each channel's two sums by their means over its pool.
void average_pools(ScratchVector<double>& sums, int64_t pool) {
  for (int64_t first = 0; pool > 1 && first + pool <= std::ssize(sums); first += pool) {
    std::fill_n(&sums[first], pool, sum_of(&sums[first], pool) / static_cast<double>(pool));
  }
}

// One pass gives both moments, as mean(d) and mean(d^2) - mean(d)^2 for d = x - origin. That
// difference cancels badly if the origin is far from the mean. So the origin is the channel's first
// element, and the sums are in double, which has digits to spare for float32. For float64 it has
// none, so a second pass starts from the mean that the first found.
template <class T>
void find_moments(const Instruction& instruction) {
  const Channels channels(instruction.input());
  const T* x = elements_of<const T>(instruction.input());
  T* mean = elements_of<T>(instruction.output(1));
  T* variance = elements_of<T>(instruction.output(2));
  T* remainder = elements_of<T>(instruction.output(3));
  const int64_t pool = pool_of(instruction);
  for (int64_t c = 0; c < channels.count; ++c) mean[c] = x[c / pool * pool * channels.length];

  for (int pass = 0; pass < (std::is_same_v<T, double> ? 2 : 1); ++pass) {
    ScratchVector<double> sums = channels.sums([x, mean](int64_t i, int64_t c) {
      const double d = double{x[i]} - mean[c];
      return Terms{d, d * d};
    });
    average_pools(sums, pool);
    for (int64_t c = 0; c < channels.count; ++c) {
      const double origin = mean[c];
      const double offset = sums[c] / channels.elements_of_each();
      const double squares = sums[channels.count + c] / channels.elements_of_each();
      mean[c] = static_cast<T>(origin + offset);
      remainder[c] = static_cast<T>(origin - mean[c] + offset);
      variance[c] = static_cast<T>(std::max(squares - offset * offset, 0.0));
    }
  }
}

template <class T>
void normalize(const Instruction& instruction, std::span<const Argument> given) {
  const Moments<T> moments(instruction, given);
  const ScratchVector<T> biases = per_channel<T>(instruction.inputs.subspan(2), 0);
  Channels(instruction.input())
      .map(elements_of<T>(instruction.output()),
           [centered = moments.centered(instruction.input()), scale = moments.scale.data(),
            bias = biases.data()](int64_t i, int64_t c) {
             return centered(i, c) * scale[c] + bias[c];
           });
}

// With u = centered factor, dbias is sum(dy) and dweight is sum(dy u). In training the same two
// sums give  dx = scale (dy - mean(dy) - u mean(dy u)).  Otherwise the moments are constants.
template <class T>
void differentiate(const Instruction& instruction) {
  const Channels channels(instruction.input());
  const Moments<T> moments(instruction, instruction.inputs.subspan(5));
  const auto centered = moments.centered(instruction.input());
  const T* dy = elements_of<const T>(instruction.input(2));
  ScratchVector<double> sums = channels.sums([dy, centered](int64_t i, int64_t c) {
    return Terms{dy[i], scalar::weigh(dy[i], centered(i, c))};
  });

  T* dx = elements_of<T>(instruction.output(0));
  T* dweight = elements_of<T>(instruction.output(1));
  T* dbias = elements_of<T>(instruction.output(2));
  for (int64_t c = 0; c < channels.count; ++c) {
    double& along = sums[channels.count + c];
    along = scalar::weigh<double>(along, moments.factor[c]);
    dweight[c] = static_cast<T>(along);
    dbias[c] = static_cast<T>(sums[c]);
  }
  const T* scale = moments.scale.data();
  const bool is_grouped = instruction.opcode == Opcode::group_norm_backward;
  if (!is_grouped && instruction.scalar(4).integer() == 0) {
    return channels.map(dx, [=](int64_t i, int64_t c) { return scalar::weigh(dy[i], scale[c]); });
  }

  // The channels of a pool have different scales, so there those go inside the means.
  for (int64_t k = 0; is_grouped && k < 2 * channels.count; ++k)
    sums[k] *= scale[k % channels.count];
  average_pools(sums, pool_of(instruction));
  ScratchVector<T> means(channels.count);
  ScratchVector<T> slopes(channels.count);
  for (int64_t c = 0; c < channels.count; ++c) {
    means[c] = static_cast<T>(sums[c] / channels.elements_of_each());
    slopes[c] =
        static_cast<T>(sums[channels.count + c] * moments.factor[c] / channels.elements_of_each());
  }
  const ScratchVector<T> ones(channels.count, 1);
  channels.map(
      dx, [=, inside = is_grouped ? scale : ones.data(), outside = is_grouped ? ones.data() : scale,
           mean = means.data(), slope = slopes.data()](int64_t i, int64_t c) {
        return outside[c] * (inside[c] * dy[i] - mean[c] - centered(i, c) * slope[c]);
      });
}

}  // namespace

void run_batch_norm(const Instruction& instruction) {
  with_float_type(instruction.input().dtype, [&]<class T>(T) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::batch_norm_backward || opcode == Opcode::group_norm_backward)
      return differentiate<T>(instruction);
    const bool is_training = opcode != Opcode::batch_norm;
    if (is_training) find_moments<T>(instruction);
    normalize<T>(instruction,
                 is_training ? instruction.outputs.subspan(1) : instruction.inputs.subspan(4));
  });
}

}  // namespace wick::cpu
