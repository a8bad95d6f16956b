// Softmax and cross-entropy, each in one kernel.
//
//   softmax(x)_i = e^(x_i - max) / sum_exp,   where sum_exp = sum_j e^(x_j - max)
//
// Subtracting the row's maximum leaves the result unchanged, and keeps e^x from overflowing. In
// ordinary ops this is five launches and three temporaries. Here a thread group makes three passes
// over its row: for the maximum, for the sum, and for the output. After the first pass, a row of
// ordinary length is in the cache.
#pragma once

#include "check.cuh"
#include "thread_groups.cuh"

namespace wick::cuda {

// A row, as one member of its thread group sees it. The constructor finds `max` and `sum_exp`. A
// group with no row must still reach the barriers, so it passes a length of 0.
template <class T, class X, int Width>
struct SoftmaxRow {
  const X* x;
  Int step;
  Int length;
  ThreadGroups groups;
  T max = lowest<T>();
  T sum_exp = 0;

  __device__ SoftmaxRow(const X* first, Int its_step, Int its_length, ThreadGroups its_groups)
      : x(first), step(its_step), length(its_length), groups(its_groups) {
    for_each([&](Int, const Lanes<T, Width>& xs) {
#pragma unroll
      for (const T lane : xs.lane) max = scalar::maximum(max, lane);
    });
    max = groups.all_reduce(max, [](T a, T b) { return scalar::maximum(a, b); });

    Wide<T> sum = 0;
    for_each([&](Int, const Lanes<T, Width>& xs) {
      T partial = 0;
#pragma unroll
      for (const T lane : xs.lane) partial += scalar::exp(lane - max);
      sum += partial;
    });
    sum_exp = groups.sum(static_cast<T>(sum));
  }

  // Visits this member's share of the row. Elements past the end read as -inf, which changes
  // neither the maximum nor the sum.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
    for (Int i = groups.member() * Width; i < length; i += groups.size * Width) {
      visit(i, load<Width>(x + i * step, step, length - i, lowest<T>()));
    }
  }

  // y_i = f(x_i - max, i)
  template <class Y, class F>
  __device__ void write(Y* y, Int y_step, F f) const {
    for_each([&](Int i, Lanes<T, Width> values) {
#pragma unroll
      for (int j = 0; j < Width; ++j) values.lane[j] = f(values.lane[j] - max, i + j);
      store(y + i * y_step, y_step, length - i, values);
    });
  }
};

template <bool Log, class T, class X, int Width, class Y>
__device__ void write_softmax(const SoftmaxRow<T, X, Width>& row, Y* y, Int y_step) {
  const T log_sum = scalar::log(row.sum_exp);
  row.write(y, y_step, [&](T shifted, Int) {
    return Log ? shifted - log_sum : scalar::exp(shifted) / row.sum_exp;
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
  ThreadGroups groups;

  __device__ void run() const {
    groups.for_each(rows, [&](Int r, bool exists) {
      const SoftmaxRow<T, X, Width> row(x + starts.offset(1, r), x_step, exists ? length : 0,
                                        groups);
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
  FaultReporter reporter;

  __device__ bool counts(Int label) const {
    return label != ignore_index && label >= 0 && label < classes;
  }

  // What the loss is divided by. It may contain a barrier, so the whole block must call it.
  __device__ Int divisor() const {
    if (!is_mean) return 1;
    if (counted != nullptr) return *counted;
    Int count = 0;
    for (Int r = threadIdx.x; r < rows; r += kThreads) count += counts(data[r * stride]);
    return whole_block().sum(count);
  }

  // For one row (nn/class_losses.cpp):
  //
  //   loss = log(sum_exp) - sum_i target_i (x_i - max)          dloss/dx = softmax(x) - target
  //
  // Both need the same `max` and `sum_exp`, so the gradient is written now, unless `grad` is null,
  // and the backward pass needs no softmax of its own. Returns this member's share of the loss.
  template <class T, class X, int Width, class Grad>
  __device__ T loss_of(Int r, const SoftmaxRow<T, X, Width>& row, Grad* grad, Int divisor) const {
    const Int label = data[r * stride];
    const T scale = 1 / static_cast<T>(divisor);
    const T for_label = 1 - static_cast<T>(smoothing);
    const T for_each = static_cast<T>(smoothing) / classes;
    if (grad != nullptr) {
      row.write(grad, 1, [&](T shifted, Int i) {
        if (!counts(label)) return T{0};
        const T predicted = are_logits ? scalar::exp(shifted) / row.sum_exp : 0;
        return (predicted - for_each - (i == label ? for_label : 0)) * scale;
      });
    }
    const bool is_first = row.groups.member() == 0;
    if (!counts(label)) {
      if (is_first && label != ignore_index) reporter.raise(label, Int{0}, classes - 1);
      return 0;
    }
    const auto score = [&](Int i) {
      return cast<T>(row.x[i * row.step]) - (are_logits ? row.max : 0);
    };
    T loss = 0;
    for (Int i = row.groups.member(); for_each != 0 && i < classes; i += row.groups.size) {
      loss -= for_each * score(i);
    }
    if (!is_first) return loss;
    return loss + (are_logits ? scalar::log(row.sum_exp) : 0) -
           scalar::weigh(for_label, score(label));
  }
};

// Each block writes its rows' share of the loss to losses[block].
template <class T, class Loss, class Grad, class X, int Width>
struct CrossEntropy {
  Loss* losses;
  Grad* grad;  // or null
  const X* logits;
  Int row_stride;
  Int class_stride;
  ThreadGroups groups;
  Labels labels;

  __device__ void run() const {
    const Int divisor = labels.divisor();
    double loss = 0;
    groups.for_each(labels.rows, [&](Int r, bool exists) {
      const SoftmaxRow<T, X, Width> row(logits + r * row_stride, class_stride,
                                        exists ? labels.classes : 0, groups);
      Grad* row_grad = grad != nullptr ? grad + r * labels.classes : nullptr;
      if (exists) loss += labels.loss_of(r, row, row_grad, divisor);
    });
    loss = whole_block().sum(loss);
    if (threadIdx.x == 0) losses[blockIdx.x] = cast<Loss>(loss / divisor);
  }
};

}  // namespace wick::cuda
