// Softmax and cross-entropy, each in one kernel.
//
//   softmax(x)_i = e^(x_i - top) / total,   top = max x,   total = sum_j e^(x_j - top)
//
// Taking `top` off changes nothing but keeps e^x from overflowing. In ordinary ops this is five
// launches and three temporaries. Here one team walks its row three times, and after the first
// walk a row of ordinary length is in the cache.
#pragma once

#include "check.cuh"
#include "teams.cuh"

namespace wick::cuda {

// A row, as one member of its team sees it. A team without a row passes a length of 0.
template <class T, class X, int Width>
struct SoftmaxRow {
  const X* x;
  Int step;
  Int length;
  Teams teams;
  T top = lowest<T>();
  T total = 0;

  __device__ SoftmaxRow(const X* first, Int its_step, Int its_length, Teams its_teams)
      : x(first), step(its_step), length(its_length), teams(its_teams) {
    walk([&](Int, const Lanes<T, Width>& xs) {
#pragma unroll
      for (const T lane : xs.lane) top = scalar::maximum(top, lane);
    });
    top = teams.pool(top, [](T a, T b) { return scalar::maximum(a, b); });

    Wide<T> sum = 0;
    walk([&](Int, const Lanes<T, Width>& xs) {
      T few = 0;
#pragma unroll
      for (const T lane : xs.lane) few += scalar::exp(lane - top);
      sum += few;
    });
    total = teams.sum(static_cast<T>(sum));
  }

  // Lanes past the end hold -inf, which changes neither the top nor the total.
  template <class Visit>
  __device__ void walk(Visit visit) const {
    for (Int i = teams.member() * Width; i < length; i += teams.size * Width) {
      visit(i, load<Width>(x + i * step, step, length - i, lowest<T>()));
    }
  }

  // y_i = f(x_i - top, i)
  template <class Y, class F>
  __device__ void write(Y* y, Int y_step, F f) const {
    walk([&](Int i, Lanes<T, Width> values) {
#pragma unroll
      for (int j = 0; j < Width; ++j) values.lane[j] = f(values.lane[j] - top, i + j);
      store(y + i * y_step, y_step, length - i, values);
    });
  }
};

template <bool Log, class T, class X, int Width, class Y>
__device__ void write_softmax(const SoftmaxRow<T, X, Width>& row, Y* y, Int y_step) {
  const T log_total = scalar::log(row.total);
  row.write(y, y_step, [&](T shifted, Int) {
    return Log ? shifted - log_total : scalar::exp(shifted) / row.total;
  });
}

template <bool Log, class T, class Y, class X, int Width, int Rank>
struct Softmax {
  Y* y;
  const X* x;
  Int y_step;
  Int x_step;
  Int rows;
  Int length;
  Loop<Rank, 2> starts;
  Teams teams;

  __device__ void run() const {
    teams.for_each(rows, [&](Int r, bool exists) {
      const SoftmaxRow<T, X, Width> row(x + starts.offset(1, r), x_step, exists ? length : 0,
                                        teams);
      write_softmax<Log>(row, y + starts.offset(0, r), y_step);
    });
  }
};

// The labels of a cross-entropy.
struct Labels {
  const Int* data;
  const Int* counted;  // how many are not ignored; null if each block is to count for itself
  Int stride;
  Int rows;
  Int classes;
  Int ignore_index;
  Int is_mean;
  double smoothing;
  Int are_logits;  // or else the scores are log-probabilities
  Alarm alarm;

  __device__ bool counts(Int label) const {
    return label != ignore_index && label >= 0 && label < classes;
  }

  // What the loss is divided by. The whole block must ask at once.
  __device__ Int divisor() const {
    if (!is_mean) return 1;
    if (counted != nullptr) return *counted;
    Int count = 0;
    for (Int r = threadIdx.x; r < rows; r += kThreads) count += counts(data[r * stride]);
    return whole_block().sum(count);
  }

  // A row's loss is  log(total) - sum target_i (x_i - top),  and its slope is  softmax(x) - target
  // (nn/class_losses.cpp). Both come from the same top and total, so the backward pass needs no
  // kernel like this of its own. The slope is written unless it is null. The result is this
  // member's share of the loss.
  template <class T, class X, int Width, class Slope>
  __device__ T loss_of(Int r, const SoftmaxRow<T, X, Width>& row, Slope* slope, Int divisor) const {
    const Int label = data[r * stride];
    const T scale = 1 / static_cast<T>(divisor);
    const T for_label = 1 - static_cast<T>(smoothing);
    const T for_each = static_cast<T>(smoothing) / classes;
    if (slope != nullptr) {
      row.write(slope, 1, [&](T shifted, Int i) {
        if (!counts(label)) return T{0};
        const T predicted = are_logits ? scalar::exp(shifted) / row.total : 0;
        return (predicted - for_each - (i == label ? for_label : 0)) * scale;
      });
    }
    const bool is_first = row.teams.member() == 0;
    if (!counts(label)) {
      if (is_first && label != ignore_index) alarm.raise(label, Int{0}, classes - 1);
      return 0;
    }
    const auto score = [&](Int i) {
      return cast<T>(row.x[i * row.step]) - (are_logits ? row.top : 0);
    };
    T loss = 0;
    for (Int i = row.teams.member(); for_each != 0 && i < classes; i += row.teams.size) {
      loss -= for_each * score(i);
    }
    if (!is_first) return loss;
    return loss + (are_logits ? scalar::log(row.total) : 0) -
           scalar::weigh(for_label, score(label));
  }
};

// Each block leaves the sum of its rows' losses in losses[block].
template <class T, class Loss, class Slope, class X, int Width>
struct CrossEntropy {
  Loss* losses;
  Slope* slope;  // or null
  const X* logits;
  Int row_stride;
  Int class_stride;
  Teams teams;
  Labels labels;

  __device__ void run() const {
    const Int divisor = labels.divisor();
    double loss = 0;
    teams.for_each(labels.rows, [&](Int r, bool exists) {
      const SoftmaxRow<T, X, Width> row(logits + r * row_stride, class_stride,
                                        exists ? labels.classes : 0, teams);
      Slope* its_slope = slope != nullptr ? slope + r * labels.classes : nullptr;
      if (exists) loss += labels.loss_of(r, row, its_slope, divisor);
    });
    loss = whole_block().sum(loss);
    if (threadIdx.x == 0) losses[blockIdx.x] = cast<Loss>(loss / divisor);
  }
};

}  // namespace wick::cuda
