// Layer norm and RMS norm, a row at a time. nn/norms.hpp has the maths.
//
// As ordinary ops, a layer norm makes eight passes over memory, and saves three tensors the size of
// x on the tape. Here a row is read once, and the rest happens in the cache. The backward pass
// recomputes the row's mean and variance, so x is the only activation that is saved.
#include <cmath>
#include <utility>

#include "kernels.hpp"
#include "loops/loops_2d.hpp"
#include "loops/packets.hpp"
#include "loops/parallel_sums.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kLayerNormWork = 3;  // for each element

// The sum of `count` terms, a vector at a time as in fold.hpp. `term` is given a function `at` that
// reads from an array either one element or a vector of them, so that one formula serves for both.
template <class T, class Term>
[[gnu::always_inline]] inline T sum_of_terms(int64_t count, const Term& term) {
  constexpr int64_t kSize = kPacketSize<T>;
  constexpr int64_t kLongest = 256 * kSize;  // a longer partial sum would lose precision
  const auto vector_of_terms = [&](int64_t i) {
    return term([i](const T* x) { return simd::ploadu<Packet<T>>(x + i); });
  };
  Packet<T> sum{};
  int64_t i = 0;
  while (i + 4 * kSize <= count) {
    Packet<T> a{};
    Packet<T> b{};
    for (const int64_t end = std::min(count, i + kLongest); i + 4 * kSize <= end; i += 4 * kSize) {
      a += vector_of_terms(i) + vector_of_terms(i + kSize);
      b += vector_of_terms(i + 2 * kSize) + vector_of_terms(i + 3 * kSize);
    }
    sum += a + b;
  }
  for (; i + kSize <= count; i += kSize) sum += vector_of_terms(i);
  T rest = 0;
  for (; i < count; ++i) rest += term([i](const T* x) { return x[i]; });
  return simd::predux(sum) + rest;
}

// Maps an element of one row to (x - mean) / sqrt(variance + eps).
//
// The mean is kept as an offset from the row's first element, as in `centered` (statistics.cpp).
// So a large mean causes no cancellation error, and a constant row gives exactly 0.
template <class T>
struct Standardizer {
  [[gnu::always_inline]] Standardizer(const T* x, int64_t count, T eps, bool centers) {
    const T share = 1 / static_cast<T>(count);
    if (centers) {
      origin = x[0];
      offset = share * sum_of_terms<T>(count, [&](auto at) { return at(x) - origin; });
    }
    const T squares = sum_of_terms<T>(count, [&](auto at) {
      const auto centered = at(x) - origin - offset;
      return centered * centered;
    });
    factor = 1 / std::sqrt(share * squares + eps);
  }

  auto operator()(auto value) const { return (value - origin - offset) * factor; }

  T origin = 0;
  T offset = 0;
  T factor;
};

// The rows of one operand as contiguous arrays of T: in place if possible, and otherwise as copies.
template <class T>
class RowAccess {
 public:
  RowAccess(Context& context, const View& view)
      : view_(view),
        rows_(loop_over_rows({&view.layout})),
        length_(view.shape().back()),
        is_direct_(view.dtype == dtype_for<T>() && view.layout.strides.back() == 1),
        copy_(context, is_direct_ ? 0 : length_) {}

  const T* read(int64_t row) { return fetch(copy_.data(), block(row), length_); }

  // Sets element i of the row to value(i).
  template <class Value>
  void write(int64_t row, Value value) {
    T* elements = is_direct_ ? reinterpret_cast<T*>(block(row).data) : copy_.data();
    const int64_t length = length_;
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) elements[i] = value(i);
    if (!is_direct_) store(block(row), elements, length);
  }

 private:
  Block block(int64_t row) const { return row_of(view_, rows_, 0, row); }

  const View& view_;
  StridedLoop rows_;
  int64_t length_;
  bool is_direct_;
  Scratch<T> copy_;
};

template <class T>
void normalize_rows(Context& context, const Instruction& instruction, int64_t begin, int64_t end) {
  const int64_t length = instruction.input().shape().back();
  const auto eps = static_cast<T>(instruction.scalar(2).real());
  const bool centers = instruction.scalar(3).integer() != 0;
  RowAccess<T> ys(context, instruction.output());
  RowAccess<T> xs(context, instruction.input(0));
  RowAccess<T> weights(context, instruction.input(1));
  const T* weight = weights.read(0);
  const Scratch<T> biases(context, length, 0);
  if (instruction.inputs.size() > 4) {
    std::copy_n(RowAccess<T>(context, instruction.input(4)).read(0), length, biases.begin());
  }
  const T* bias = biases.data();

  for (int64_t row = begin; row < end; ++row) {
    const T* x = xs.read(row);
    const Standardizer<T> unit(x, length, eps, centers);
    ys.write(row, [=](int64_t i) { return unit(x[i]) * weight[i] + bias[i]; });
  }
}

// Writes rows begin..end of dx, and adds their contributions to `sums`: dweight, and then dbias.
// With u for the standardized row and g = dy weight,  dx = factor (g - mean(g) - u mean(g u)).
template <class T>
void differentiate_rows(Context& context, const Instruction& instruction, int64_t begin,
                        int64_t end, double* sums) {
  const int64_t length = instruction.input().shape().back();
  const T share = 1 / static_cast<T>(length);
  const auto eps = static_cast<T>(instruction.scalar(2).real());
  const bool centers = instruction.scalar(3).integer() != 0;
  RowAccess<T> dxs(context, instruction.output());
  RowAccess<T> xs(context, instruction.input(0));
  RowAccess<T> weights(context, instruction.input(1));
  RowAccess<T> dys(context, instruction.input(4));
  const T* weight = weights.read(0);

  // Summing in T is faster, and accurate enough for a few rows. Longer sums are kept in double.
  constexpr int64_t kFewRows = 32;
  const Scratch<T> recent(context, 2 * length, 0);
  T* dweight = recent.data();
  T* dbias = dweight + length;
  // g is stored, so that g and its mean are rounded alike. If dy weight - mean became one fused
  // multiply-add, the gradient of a one-element row would be a rounding error instead of 0.
  const Scratch<T> weighted(context, length);
  T* g = weighted.data();
  for (int64_t row = begin; row < end; ++row) {
    const T* x = xs.read(row);
    const T* dy = dys.read(row);
    const Standardizer<T> unit(x, length, eps, centers);
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) g[i] = dy[i] * weight[i];
    const T mean = centers ? share * sum_of_terms<T>(length, [&](auto at) { return at(g); }) : 0;
    const T along = share * sum_of_terms<T>(length, [&](auto at) { return at(g) * unit(at(x)); });
    dxs.write(row, [=](int64_t i) {
      const T u = unit(x[i]);
      const T dx = unit.factor * (g[i] - mean - u * along);
      dweight[i] += scalar::weigh(dy[i], u);
      dbias[i] += dy[i];
      return dx;
    });
    if ((end - 1 - row) % kFewRows != 0) continue;
    for (int64_t i = 0; i < 2 * length; ++i) sums[i] += std::exchange(recent[i], 0);
  }
}

}  // namespace

void run_layer_norm(Context& context, const Instruction& instruction) {
  const View& x = instruction.input();
  const int64_t length = x.shape().back();
  with_float_type(x.dtype, [&]<class T>(T) {
    parallel_for(context, x.layout.numel() / length, kLayerNormWork * length,
                 [&](Context& own, int64_t begin, int64_t end) {
                   normalize_rows<T>(own, instruction, begin, end);
                 });
  });
}

void run_layer_norm_backward(Context& context, const Instruction& instruction) {
  const View& x = instruction.input();
  const int64_t length = x.shape().back();
  with_float_type(x.dtype, [&]<class T>(T) {
    const Scratch<double> sums(context, 2 * length);
    parallel_sums(context, x.layout.numel() / length, 2 * kLayerNormWork * length, sums,
                  [&](Context& own, int64_t begin, int64_t end, double* part) {
                    differentiate_rows<T>(own, instruction, begin, end, part);
                  });
    for (const int64_t i : {0, 1}) {
      const View& gradient = instruction.output(1 + i);
      store({gradient.data(), gradient.dtype, 1}, &sums[i * length], length);
    }
  });
}

}  // namespace wick::cpu
