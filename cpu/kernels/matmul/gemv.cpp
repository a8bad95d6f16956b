// GEMV: a vector times a matrix, y = x w.
//
// Each element of w is used once, so packing it as GEMM does could never pay. What matters is to
// read w in memory order, a few contiguous *lines* at a time. A line is a row or a column:
//
//   the rows of w are contiguous       y is the sum of the rows, weighted by x
//   the columns of w are contiguous    y[j] is the dot product of x and column j
//
// A large w is cut into blocks for the threads, and the blocks' partial sums are then added. The
// blocks depend only on the shape, so the result is bit-identical for any number of threads.
#include "gemm.hpp"
#include "loops/fold.hpp"
#include "parallel.hpp"

namespace wick::cpu {

// `count` lines of `length` contiguous elements, which start `stride` apart.
template <class T>
struct Lines {
  const T* data;
  int64_t stride;
  int64_t count;
  int64_t length;
};

namespace {

// A multiply-add has a latency of about four cycles, and two can start in each cycle. So it takes
// eight independent accumulators to keep the processor busy.
constexpr int kSums = 8;
constexpr int64_t kStreams = 8;     // long lines that are read side by side
constexpr int64_t kLongest = 4096;  // line in a block; a longer float sum loses too much precision

using DoubleVector = double __attribute__((vector_size(sizeof(Vector))));

// A Vector whose lanes are of type T, for the usual operators to work on.
template <class T>
using Lanes = std::conditional_t<std::is_same_v<T, float>, Vector, DoubleVector>;

// A bfloat16 is the top half of a float, so it is widened in the register, with no copy in memory.
template <class T, class Stored>
Lanes<T> read_lanes(const Stored* from) {
  if constexpr (std::is_same_v<Stored, T>) {
    return std::bit_cast<Lanes<T>>(load_vector(from));
  } else {
    using Narrow = std::uint16_t __attribute__((vector_size(sizeof(Vector) / 2)));
    using Bits = std::uint32_t __attribute__((vector_size(sizeof(Vector))));
    Narrow narrow;
    std::memcpy(&narrow, from, sizeof narrow);
#ifdef __AVX512F__  // GCC 12 would convert it in two halves
    const auto bits = std::bit_cast<Bits>(_mm512_cvtepu16_epi32(std::bit_cast<__m256i>(narrow)));
#else
    const auto bits = __builtin_convertvector(narrow, Bits);
#endif
    return std::bit_cast<Vector>(bits << 16);
  }
}

// bfloat16 needs more instructions for each byte, so the processor does not issue loads early
// enough to saturate memory. For that dtype, the kernels prefetch the next lines.
template <class Stored>
void prefetch(const Stored* place) {
  if constexpr (sizeof(Stored) == 2) __builtin_prefetch(place);
}

// The first `count` lanes, and zeros in the rest.
template <class T, class Stored>
Lanes<T> read_partial(const Stored* from, int64_t count) {
  const Vector padded = load_partial(from, count);
  return read_lanes<T>(reinterpret_cast<const Stored*>(&padded));
}

// y += the sum of x[p] line[p], for lines of kVectors vectors, of which the last may be partial.
// With few vectors, each vector gets several accumulators, and the lines add to those in turn.
template <class T, class Stored, int kVectors>
void add_weighted_lines(T* y, const T* x, const Lines<Stored>& w, bool accumulate) {
  constexpr int kTurns = ceil_div(kSums, kVectors);
  constexpr int64_t kSize = kLanesOf<T>;
  const int64_t last = w.length - (kVectors - 1) * kSize;
  const auto vector = [last](const auto* line, int v) {
    return v + 1 < kVectors ? read_lanes<T>(line + v * kSize)
                            : read_partial<T>(line + v * kSize, last);
  };
  Lanes<T> sums[kTurns][kVectors] = {};
  const auto add = [&](int turn, int64_t p) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[turn][v] += x[p] * vector(w.data + p * w.stride, v);
      if (v % 2 == 0) prefetch(w.data + (p + kStreams) * w.stride + v * kSize);
    }
  };
  int64_t p = 0;
  for (; p + kTurns <= w.count; p += kTurns) {
#pragma GCC unroll 8
    for (int turn = 0; turn < kTurns; ++turn) add(turn, p + turn);
  }
  for (; p < w.count; ++p) add(0, p);
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 8
    for (int turn = kTurns - 1; turn > 0; --turn) {  // a tree has a short dependency chain
      sums[(turn - 1) / 2][v] += sums[turn][v];
    }
    const auto sum = std::bit_cast<Vector>(accumulate ? sums[0][v] + vector(y, v) : sums[0][v]);
    v + 1 < kVectors || last == kSize ? store_vector(y + v * kSize, sum)
                                      : store_partial(y + v * kSize, sum, last);
  }
}

template <class T, class Stored = T>
auto kernel_for_short_lines(int64_t length) {
  static constexpr auto kKernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{add_weighted_lines<T, Stored, kIndex + 1>...};
  }(std::make_integer_sequence<int, kSums>());
  return kKernels[ceil_div(length, kLanesOf<T>) - 1];
}

template <class T, class Stored>
void add_long_lines(T* y, const T* x, const Lines<Stored>& w, bool accumulate) {
  // Memory is fastest when read as a few long sequential streams. So lines that are too long for
  // the registers are taken kStreams at a time, each from its start to its end.
  constexpr int64_t kWidth = kSums * kLanesOf<T>;
  const int64_t depth = w.length > kWidth ? kStreams : w.count;
  for (int64_t p = 0; p < w.count; p += depth) {
    for (int64_t j = 0; j < w.length; j += kWidth) {
      const Lines<Stored> part{w.data + p * w.stride + j, w.stride, std::min(depth, w.count - p),
                               std::min(kWidth, w.length - j)};
      kernel_for_short_lines<T, Stored>(part.length)(y + j, x + p, part, accumulate || p > 0);
    }
  }
}

// y[j] += the dot product of x and line j, for four lines at a time. If fewer lines remain, the
// last one is repeated, and the extra results are dropped.
template <class T, class Stored>
void add_dot_products(T* y, const T* x, const Lines<Stored>& w, bool accumulate) {
  constexpr int kLines = 4;
  for (int64_t j = 0; j < w.count; j += kLines) {
    Lanes<T> sums[kLines] = {};
    int64_t p = 0;
    const auto add = [&](const auto& read) {
      const auto factors = read(x);
#pragma GCC unroll 8
      for (int i = 0; i < kLines; ++i) {
        const Stored* line = w.data + std::min(j + i, w.count - 1) * w.stride;
        sums[i] += factors * read(line);
        prefetch(line + p + kLines * w.stride);
      }
    };
    for (; p + kLanesOf<T> <= w.length; p += kLanesOf<T>) {
      add([p](const auto* line) { return read_lanes<T>(line + p); });
    }
    if (p < w.length)
      add([&](const auto* line) { return read_partial<T>(line + p, w.length - p); });
#pragma GCC unroll 8
    for (int i = 0; i < kLines; ++i) {
      if (j + i < w.count)
        y[j + i] = (accumulate ? y[j + i] : 0) +
                   sum_of(std::bit_cast<std::array<T, kLanesOf<T>>>(sums[i]).data(), kLanesOf<T>);
    }
  }
}

// y = x w for one block, on one thread. Lines that are float16 or strided are first converted into
// a buffer.
template <class T>
void multiply_block(Context& context, T* y, const Block& x, const Block& w, int64_t k, int64_t n,
                    bool by_columns) {
  const Scratch<T> x_buffer(context, k);
  const T* factors = fetch(x_buffer.data(), x, k);
  const auto add = [by_columns](auto... all) {
    by_columns ? add_dot_products(all...) : add_long_lines(all...);
  };
  const Block lines = by_columns ? w.transposed() : w;
  const auto [count, length] = by_columns ? std::pair(n, k) : std::pair(k, n);
  const auto in_place = [&, count = count, length = length]<class Stored>(Stored) {
    add(y, factors,
        Lines<Stored>{reinterpret_cast<const Stored*>(w.data), lines.row_stride, count, length},
        false);
  };
  if (lines.stride == 1 || length == 1) {
    if (w.dtype == dtype_for<T>()) return in_place(T{});
    if constexpr (std::is_same_v<T, float>) {
      if (w.dtype == DType::bfloat16) return in_place(std::uint16_t{});
    }
  }
  const int64_t pitch = std::min(length, kStretch);
  const int64_t most = 8 * kStretch / pitch;  // lines at a time
  const Scratch<T> buffer(context, most * pitch);
  for (int64_t line = 0; line < count; line += most) {
    for (int64_t start = 0; start < length; start += kStretch) {
      const Lines<T> part{buffer.data(), pitch, std::min(most, count - line),
                          std::min(kStretch, length - start)};
      load(buffer.data(), lines.at(line, start), part.length, part.count, pitch);
      const auto [p, j] = by_columns ? std::pair(start, line) : std::pair(line, start);
      add(y + j, factors + p, part, p > 0);
    }
  }
}

}  // namespace

template <class T>
void gemv(Context& caller, T* y, const Block& x, const Block& w, int64_t k, int64_t n) {
  const bool by_columns = n == 1 || (k > 1 && std::abs(w.row_stride) < std::abs(w.stride));
  if (k <= kLongest && k * n <= 16 * kLongest)
    return multiply_block(caller, y, x, w, k, n, by_columns);

  const int64_t depth =
      by_columns ? kLongest : std::clamp<int64_t>(16 * kLongest / n, 64, kLongest);
  const int64_t width = by_columns ? 64 : kLongest;
  const int64_t down = ceil_div(k, depth);
  const int64_t across = ceil_div(n, width);
  const Scratch<T> sums(caller, down > 1 ? down * n : 0);
  parallel_for(caller, down * across, k * n / (down * across),
               [&](Context& context, int64_t begin, int64_t end) {
                 for (int64_t block = begin; block < end; ++block) {
                   const int64_t p = block / across * depth;
                   const int64_t j = block % across * width;
                   multiply_block(context, (down > 1 ? &sums[p / depth * n] : y) + j, x.at(0, p),
                                  w.at(p, j), std::min(depth, k - p), std::min(width, n - j),
                                  by_columns);
                 }
               });
  if (down == 1) return;
  const Scratch<double> results(caller, n, 0);
  for (int64_t i = 0; i < down; ++i) {
    for (int64_t j = 0; j < n; ++j) results[j] += sums[i * n + j];
  }
  std::ranges::copy(results, y);
}

template <class T>
Prepared bind_gemv(T* y, const Block& x, const Block& w, int64_t k, int64_t n) {
  if (x.stride != 1 || w.stride != 1 || n > kSums * kLanesOf<T> || k > kLongest) {
    return [=](Context& context) { gemv(context, y, x, w, k, n); };
  }
  const Lines<T> rows{reinterpret_cast<const T*>(w.data), w.row_stride, k, n};
  return [y, factors = reinterpret_cast<const T*>(x.data), rows,
          add = kernel_for_short_lines<T>(n)](Context&) { add(y, factors, rows, false); };
}

template Prepared bind_gemv(float*, const Block&, const Block&, int64_t, int64_t);
template Prepared bind_gemv(double*, const Block&, const Block&, int64_t, int64_t);
template void gemv(Context&, float*, const Block&, const Block&, int64_t, int64_t);
template void gemv(Context&, double*, const Block&, const Block&, int64_t, int64_t);

}  // namespace wick::cpu
