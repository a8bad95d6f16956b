// A fast matrix product, built from Eigen's vector primitives.
//
// The obvious three loops do one multiply-add for every two loads, and wait on memory nearly all
// the time. Two ideas (Goto and van de Geijn, 2008) keep the arithmetic units busy instead.
//
// 1. Reuse in registers. Hold a tile of c in them, 6 rows by 4 vectors with AVX-512. Each step
//    along k loads 4 vectors of b and 6 numbers of a, and does 24 vector multiply-adds. That loop
//    is in register_tile.hpp.
//
// 2. Reuse in the cache. Copy ("pack") a block of b, small enough for the L2 cache, into the very
//    order in which the tiles will read it. Then pass all the rows of a over it.
//
// On one AVX2 core, the two make a 512 x 512 product about 8 times as fast as the loops.
//
// Eigen's own product works the same way. This one has a tile shaped for 32 registers, skips the
// packing that small products cannot repay, and hands over each part of c while it is warm.
#include "gemm.hpp"

#include "register_tile.hpp"
#include "scratch.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kBandRows = 8 * kTileRows;  // rows of a that are packed, and finished, together
constexpr int64_t kMostDepth = 512;           // steps along k in one block
constexpr int64_t kBlockBytes = kTileVectors * (128 << 10);  // half of the L2 that such chips have
constexpr int64_t kSmallBytes = 16 << 10;  // an operand this small stays in L1, unpacked

// Copies `rows` rows of `from` to rows that lie `stride` apart.
template <class T>
void pack(T* to, int64_t stride, Matrix<const T> from, int64_t rows, int64_t columns) {
  if (from.row_stride == 1 && from.column_stride != 1) {
    return copy_transposed(to, stride, from.data, from.column_stride, rows, columns);
  }
  for (int64_t i = 0; i < rows; ++i, to += stride) {
    if (from.column_stride == 1) {
      copy_row(to, &from(i, 0), columns);
    } else {
      for (int64_t j = 0; j < columns; ++j) to[j] = from(i, j);
    }
  }
}

template <class T>
struct alignas(64) Room {
  T b[kBlockBytes / sizeof(T)];
  T a[kBandRows * kMostDepth];
};

// The panel of b that one column of tiles reads: its rows follow one another in memory.
template <class T>
int64_t panel_stride(int64_t columns_left) {
  return std::min(kTileColumns<T>, round_up(columns_left, kPacketSize<T>));
}

template <class T>
void pack_panels(T* panels, Matrix<const T> b, int64_t depth, int64_t columns) {
  for (int64_t j = 0; j < columns; j += kTileColumns<T>) {
    const int64_t width = std::min(kTileColumns<T>, columns - j);
    const int64_t stride = panel_stride<T>(width);
    // Lanes past the edge are thrown away, but stale subnormals there could be slow to multiply.
    for (int64_t p = 1; p <= depth && width < stride; ++p) {
      simd::pstoreu(panels + j * depth + p * stride - kPacketSize<T>, simd::pset1<Packet<T>>(0));
    }
    pack(panels + j * depth, stride, b.from(0, j), depth, width);
  }
}

// All of a's rows against one block of b.
template <class T>
void multiply_block(const Product<T>& block, bool accumulate, const auto& band_done) {
  const auto& [a, b, c, m, depth, n] = block;
  Room<T>& room = thread_scratch<Room<T>>();
  // Whether `depth` lines that lie this far apart are as quick to read as a packed copy. Close ones
  // are even from the L2 cache, since the processor sees them coming and fetches ahead.
  const auto is_small = [depth = depth](int64_t stride) {
    const int64_t bytes = std::abs(stride) * int64_t{sizeof(T)};
    return depth * bytes <= (bytes <= 256 ? 4 * kSmallBytes : kSmallBytes);
  };

  // b is read where it is if it is used once, or fits in L1 anyway. A last panel that ends in part
  // of a vector is always packed, since reading the whole vector could run past the end of b.
  const bool is_ragged = n % kPacketSize<T> != 0;
  const bool packs_all =
      b.column_stride != 1 || (m > kTileRows && (is_ragged || !is_small(b.row_stride)));
  const int64_t first_packed = packs_all ? 0 : is_ragged ? n - n % kTileColumns<T> : n;
  if (first_packed < n)
    pack_panels(room.b + first_packed * depth, b.from(0, first_packed), depth, n - first_packed);
  // Rows of a that run along k are read where they are. Otherwise each step along k would touch
  // a new cache line, and lines a power of two apart evict one another.
  const bool packs_a = a.column_stride != 1 && !is_small(a.column_stride);

  for (int64_t first = 0; first < m; first += kBandRows) {
    const int64_t rows = std::min(kBandRows, m - first);
    Matrix<const T> band = a.from(first, 0);
    if (packs_a) {
      pack(room.a, kBandRows, band.transposed(), depth, rows);
      band = {room.a, 1, kBandRows};
    }
    for (int64_t i = 0; i < rows; i += next_tile_rows(rows - i)) {
      for (int64_t j = 0; j < n; j += kTileColumns<T>) {
        const Matrix<const T> panel =
            j >= first_packed ? Matrix<const T>{room.b + j * depth, panel_stride<T>(n - j), 1}
                              : b.from(0, j);
        multiply_tile<T>(Tile{band.from(i, 0), panel, c.from(first + i, j), depth,
                              std::min(kTileColumns<T>, n - j), accumulate},
                         next_tile_rows(rows - i));
      }
    }
    band_done(first, rows);
  }
}

}  // namespace

template <class T>
void blocked_product(const Product<T>& product, const Finished& finished, bool accumulate) {
  const auto& [a, b, c, m, k, n] = product;
  const int64_t depth = even_piece(k, kMostDepth, kPacketSize<T>);
  const int64_t most_columns =
      kBlockBytes / int64_t{sizeof(T)} / depth / kTileColumns<T> * kTileColumns<T>;
  const int64_t width = even_piece(n, most_columns, kTileColumns<T>);

  for (int64_t j = 0; j < n; j += width) {
    for (int64_t p = 0; p < k; p += depth) {
      const Product<T> block{a.from(0, p),           b.from(p, j),          c.from(0, j), m,
                             std::min(depth, k - p), std::min(width, n - j)};
      const bool is_last = p + depth >= k;
      multiply_block(block, accumulate || p > 0, [&](int64_t row, int64_t rows) {
        if (is_last && finished) finished(row, j, rows, block.n);
      });
    }
  }
}

template void blocked_product(const Product<float>&, const Finished&, bool);
template void blocked_product(const Product<double>&, const Finished&, bool);

}  // namespace wick::cpu
