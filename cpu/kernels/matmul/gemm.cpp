// GEMM (general matrix multiplication): a fast matmul c = a b, built on Eigen's vector primitives.
//
// The obvious three loops do one multiply-add for every two loads, and wait on memory nearly all
// the time. Two ideas (Goto and van de Geijn, 2008) keep the arithmetic units busy instead.
//
// 1. Register tiling. Hold a tile of c in registers, 6 rows by 4 vectors with AVX-512. Each step
//    along k loads 4 vectors of b and 6 elements of a, and adds their outer product to the tile:
//    24 vector multiply-adds for 10 loads. That loop is the *micro-kernel* (micro_kernel.hpp).
//
// 2. Cache blocking. Take a block of b that fits in the L2 cache, and use it for every row of a
//    before moving on. First *pack* the block: copy it into the order in which the micro-kernel
//    will read it, as *panels* that are each one tile wide.
//
// On one AVX2 core, the two make a 512 x 512 matmul about 8 times as fast as the loops. Packing
// also converts, so the micro-kernel never sees an awkward stride or a 16-bit dtype. The exception
// is a processor with a bfloat16 dot product, which takes bfloat16s in pairs (pair_dot.hpp).
//
// Eigen's matmul works in the same way. This one has a tile shaped for 32 registers, skips packing
// when a matmul is too small to benefit, and runs the epilogue on each part of c while that part is
// still in the cache.
#include "gemm.hpp"

#include "micro_kernel.hpp"
#include "pair_dot.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kPanelRows = 8 * kTileRows;  // rows of a that are packed together
constexpr int64_t kFewestFinished = 6 << 10;   // elements of c in one call of the epilogue
constexpr int64_t kMostDepth = 512;            // steps along k in one block
constexpr int64_t kBlockBytes = kTileVectors<float> * (128 << 10);  // about half of an L2 cache
constexpr int64_t kSmallBytes = 16 << 10;  // an operand this small stays in L1, unpacked

// `run` has the loops over the blocks of b, and a Gemm object is one such block. `Dot` is the
// micro-kernel's multiply-add.
template <class T, class Dot = MultiplyAdd>
class Gemm {
  static constexpr bool kHasPairs = !std::is_same_v<Dot, MultiplyAdd>;
  static constexpr int64_t kPerStep = kHasPairs ? 2 : 1;  // elements along k in each step
  using Number = ForEigen<T>::type;
  static constexpr int64_t kLanes = kPacketSize<Number>;
  static constexpr int64_t kColumns = kTileColumns<Number>;

 public:
  static void run(Context& context, const Block& a, const Block& b, const Block& c, int64_t m,
                  int64_t k, int64_t n, const Finished& finished) {
    const int64_t depth = even_piece(k, kMostDepth * kPerStep, kLanes * kPerStep);
    const int64_t steps = ceil_div(depth, kPerStep);
    const int64_t most_columns = kBlockBytes / int64_t{sizeof(T)} / steps / kColumns * kColumns;
    // If a has few rows, all of a stays in the cache anyway. Packing one panel of b at a time then
    // leaves more of the cache for the original b, a layer's weight that will soon be read again.
    const bool has_few_rows = m <= 3 * kPanelRows && a.stride == 1 &&
                              (kHasPairs ? k % 2 == 0 : a.dtype == dtype_for<T>());
    const int64_t width = even_piece(n, has_few_rows ? kColumns : most_columns, kColumns);
    const Scratch<T> packed_b(context, steps * round_up(width, kColumns));
    const Scratch<T> packed_a(context, steps * std::max(kPanelRows, kColumns));

    for (int64_t j = 0; j < n; j += width) {
      for (int64_t p = 0; p < k; p += depth) {
        const Gemm block(b.at(p, j), packed_b.data(), packed_a.data(), m, std::min(depth, k - p),
                         std::min(width, n - j), /*rounds=*/a.dtype != b.dtype);
        for (int64_t i = 0, done = 0; i < m; i += kPanelRows) {
          const int64_t rows = std::min(kPanelRows, m - i);
          block.multiply(block.panel_of_a(a.at(i, p), packed_a.data(), rows),
                         matrix<Number>(c.at(i, j)), rows, /*accumulate=*/p > 0);
          // The epilogue has a start-up cost, so narrow rows are batched until there are enough.
          const bool is_due = i + rows == m || (i + rows - done) * block.n_ >= kFewestFinished;
          if (p + depth < k || has_few_rows || !is_due) continue;
          finished(done, j, i + rows - done, block.n_);
          done = i + rows;
        }
      }
    }
    if (has_few_rows) finished(0, 0, m, n);
  }

 private:
  // Packs one block of b, [depth, n], which m rows of a will be multiplied by.
  //
  // Packing b pays only if several rows of tiles read it, and if b does not already fit in L1. A
  // last panel that ends in a partial vector is always packed, since the micro-kernel reads whole
  // vectors. So is a b that needs converting, or whose rows are not contiguous. `spare` has room
  // for one panel. `rounds` means that a is bfloat16, so a float32 b must be rounded to match.
  Gemm(const Block& b, T* packed, T* spare, int64_t m, int64_t depth, int64_t n, bool rounds)
      : b_(b), packed_(packed), depth_(depth), steps_(ceil_div(depth, kPerStep)), n_(n) {
    const bool is_ragged = n % kLanes != 0;
    const bool packs_all = rounds || b.dtype != dtype_for<T>() || b.stride != 1 ||
                           (m > kTileRows && (is_ragged || !is_small(b.row_stride)));
    first_packed_ = packs_all ? 0 : is_ragged ? n - n % kColumns : n;
    for (int64_t j = first_packed_; j < n; j += kColumns) {
      const int64_t width = std::min(kColumns, n - j);
      const int64_t pitch = round_up(width, kLanes);
      // Zero the padding lanes. Their results are discarded, but stale subnormals would be slow.
      T* const panel = packed + j * steps_;
      for (int64_t p = 1; p <= steps_ && width < pitch; ++p) {
        std::fill_n(panel + p * pitch - kLanes, kLanes, T{});
      }
      if constexpr (!kHasPairs) {
        load(panel, b.at(0, j), width, depth, pitch);
        if (rounds) round_to_bfloat16(panel, depth * pitch);
      } else if (b.stride == 1) {
        interleave_rows(panel, pitch, b.at(0, j), depth, width);
      } else {  // b is transposed, like a layer's weight, so each pair is already adjacent
        const Block columns = as_pairs(b.at(0, j).transposed(), width, depth, spare);
        load(panel, columns.transposed(), width, steps_, pitch);
      }
    }
  }

  static void round_to_bfloat16([[maybe_unused]] T* x, [[maybe_unused]] int64_t count) {
    if constexpr (std::is_same_v<T, float>) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) x[i] = std::bit_cast<float>(rounded_bits(x[i]));
    }
  }

  template <class Element>
  static Matrix<Element> matrix(const Block& x) {
    return {reinterpret_cast<Element*>(x.data), x.row_stride, x.stride};
  }
  static Matrix<const Number> matrix(const T* packed, int64_t row_stride, int64_t column_stride) {
    return {reinterpret_cast<const Number*>(packed), row_stride, column_stride};
  }

  // Whether `depth_` rows that lie `stride` apart are as fast to read as a packed copy. They are if
  // they fit in L1. Closely spaced rows may also come from L2, since the hardware prefetches them.
  bool is_small(int64_t stride) const {
    const int64_t bytes = std::abs(stride) * int64_t{sizeof(T)};
    return depth_ * bytes <= (bytes <= 256 ? 4 * kSmallBytes : kSmallBytes);
  }

  // One panel of a, packed only if need be. Rows that are contiguous along k are read in place. In
  // a large transposed a, each step along k would touch a new cache line, and lines a power
  // of two apart evict one another. So that case is packed, as is any a that needs converting.
  Matrix<const Number> panel_of_a(const Block& a, T* packed, int64_t rows) const {
    if constexpr (kHasPairs) {
      if (a.stride == 1 || a.row_stride != 1) {
        return matrix<const Number>(as_pairs(a, rows, depth_, packed));
      }
      interleave_rows(packed, kPanelRows, a.transposed(), depth_, rows);
      return matrix(packed, 1, kPanelRows);
    }
    if (a.dtype == dtype_for<T>() && (a.stride == 1 || is_small(a.stride)))
      return matrix<const Number>(a);
    if (a.stride == 1) {
      load(packed, a, depth_, rows);
      return matrix(packed, depth_, 1);
    }
    load(packed, a.transposed(), rows, depth_, kPanelRows);
    return matrix(packed, 1, kPanelRows);
  }

  // Calls the micro-kernel on each tile of c, for one panel of a and this block of b.
  void multiply(Matrix<const Number> a, Matrix<Number> c, int64_t rows, bool accumulate) const {
    for (int64_t i = 0; i < rows; i += next_tile_rows(rows - i)) {
      for (int64_t j = 0; j < n_; j += kColumns) {
        const int64_t width = std::min(kColumns, n_ - j);
        const Matrix<const Number> panel =
            j >= first_packed_ ? matrix(packed_ + j * steps_, round_up(width, kLanes), 1)
                               : matrix<const Number>(b_).from(0, j);
        multiply_tile<Number, Dot>(
            GemmTile{a.from(i, 0), panel, c.from(i, j), steps_, width, accumulate},
            next_tile_rows(rows - i));
      }
    }
  }

  Block b_;
  const T* packed_;
  int64_t depth_;
  int64_t steps_;  // of the micro-kernel, to cover that depth
  int64_t n_;
  int64_t first_packed_;  // the first column of b that is packed
};

}  // namespace

template <class T>
void gemm(Context& context, const Block& a, const Block& b, const Block& c, int64_t m, int64_t k,
          int64_t n, const Finished& finished) {
  // Vectors run along the rows of c, so short rows leave most lanes idle. The weight gradient of a
  // first layer with few inputs is such a case. But the transposed matmul c' = b' a' has long rows.
  // And if a is a transposed view, the rows of a' are already contiguous.
  if (2 * n <= kLanesOf<T> && m >= 2 * n && a.row_stride == 1 && a.dtype == b.dtype) {
    const Scratch<T> sums(context, m * n);
    const Block transposed{reinterpret_cast<std::byte*>(sums.data()), c.dtype, 1, m};
    gemm<T>(context, b.transposed(), a.transposed(), transposed, n, k, m, [](auto...) {});
    copy_block(c, transposed.transposed(), n, m);
    return finished(0, 0, m, n);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (a.dtype == DType::bfloat16 && bfloat16_dot() != BFloat16Dot::none) {
      return with_pair_dot(
          [&]<class Dot>(Dot) { Gemm<T, Dot>::run(context, a, b, c, m, k, n, finished); });
    }
  }
  Gemm<T>::run(context, a, b, c, m, k, n, finished);
}

using GemmFunction = void(Context&, const Block&, const Block&, const Block&, int64_t, int64_t,
                          int64_t, const Finished&);
template GemmFunction gemm<int64_t>;
template GemmFunction gemm<float>;
template GemmFunction gemm<double>;
template GemmFunction gemm<Complex<float>>;
template GemmFunction gemm<Complex<double>>;

}  // namespace wick::cpu
