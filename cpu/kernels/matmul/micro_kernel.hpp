// The GEMM micro-kernel: the innermost loop of matmul, convolution and attention. It computes one
// tile of c = a b, and keeps the tile's sums in registers.
//
// gemm.cpp explains why that is fast. The loop needs only that a(i, j) gives an element, and that
// the rows of b and c are contiguous. So each operand may be a Matrix or a ListedRows, which lets a
// convolution use its im2col matrix without writing it out.
#pragma once

#include <array>

#include "loops/packets.hpp"
#include "parallel.hpp"

namespace wick::cpu {

#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

// A tile is kTileRows by kTileVectors vectors, which takes three quarters of the vector registers.
// Integer and complex multiplications need registers for temporaries, so their tiles are at most 2
// vectors wide.
template <class T>
inline constexpr int kTileVectors = std::is_floating_point_v<T> ? kRegisters / 8 : 2;
inline constexpr int kTileRows = 6;
template <class T>
inline constexpr int64_t kTileColumns = kTileVectors<T> * kPacketSize<T>;

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  T& operator()(int64_t i, int64_t j) const { return data[i * row_stride + j * column_stride]; }
  Matrix from(int64_t i, int64_t j) const { return {&(*this)(i, j), row_stride, column_stride}; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// A matrix whose rows are contiguous, but start wherever a list says. They may overlap.
template <class T>
struct ListedRows {
  T* data;
  const int32_t* starts;

  T& operator()(int64_t i, int64_t j) const { return data[starts[i] + j]; }
  ListedRows from(int64_t i, int64_t j) const { return {data + j, starts + i}; }
};

// The operands of one call of the micro-kernel, each starting at the tile's corner.
template <class A, class B, class C>
struct GemmTile {
  A a;
  B b;  // `depth` rows, each of which must be readable in whole vectors
  C c;
  int64_t depth;
  int64_t columns;
  bool accumulate;  // add to c, instead of overwriting it
};
template <class A, class B, class C>
GemmTile(A, B, C, int64_t, int64_t, bool) -> GemmTile<A, B, C>;

// The innermost step, sum + a b in each lane. pair_dot.hpp has a replacement for bfloat16.
struct MultiplyAdd {
  template <class P>
  static P apply(const P& a, const P& b, const P& sum) {
    return simd::pmadd(a, b, sum);
  }
};

// Computes a tile of kRows rows by kVectors vectors. The loops over i and v have constant bounds
// and are fully unrolled, which is what lets the compiler keep the array `sums` in registers.
template <class T, class Dot, int kRows, int kVectors, class AnyTile>
void multiply_tile_of_size(const AnyTile& tile) {
  constexpr int64_t kSize = kPacketSize<T>;
  Packet<T> sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[i][v] = simd::pset1<Packet<T>>(0);
      __builtin_prefetch(&tile.c(i, 0) + v * kSize, 1);
    }
  }

  // Each step adds the outer product of column p of a and row p of b. It loads the row once, and
  // broadcasts each element of the column to all lanes. The sums are independent of one another, so
  // the processor can overlap their multiply-adds.
  for (int64_t p = 0; p < tile.depth; ++p) {
    const T* b = &tile.b(p, 0);
    Packet<T> row[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) row[v] = simd::ploadu<Packet<T>>(b + v * kSize);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const Packet<T> factor = simd::pset1<Packet<T>>(tile.a(i, p));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[i][v] = Dot::apply(factor, row[v], sums[i][v]);
    }
  }

  // Store the tile. At the right edge of c, only the first `tail` lanes of the last vector belong
  // to c, so that vector goes through the buffer `edge`.
  const auto c = tile.c;
  const bool accumulate = tile.accumulate;
  const int64_t tail = tile.columns % kSize;
  T edge[kRows][kSize];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    T* const start = &c(i, 0);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      T* place = start + v * kSize;
      if (v == kVectors - 1 && tail != 0) {
        simd::pstoreu(edge[i], sums[i][v]);
      } else {
        simd::pstoreu(place, accumulate ? simd::padd(sums[i][v], simd::ploadu<Packet<T>>(place))
                                        : sums[i][v]);
      }
    }
  }
  if (tail == 0) return;
#pragma GCC unroll 1
  for (int i = 0; i < kRows; ++i) {
    T* place = &c(i, 0) + (kVectors - 1) * kSize;
    accumulate ? add_row(place, edge[i], tail) : copy_row(place, edge[i], tail);
  }
}

// A table of micro-kernels for every tile size up to the full one. Small ones cover the edges.
template <class T, class Dot, class AnyTile, int... kIndex>
constexpr auto tile_kernels(std::integer_sequence<int, kIndex...>) {
  return std::array{multiply_tile_of_size<T, Dot, kIndex / kTileVectors<T> + 1,
                                          kIndex % kTileVectors<T> + 1, AnyTile>...};
}

template <class T, class Dot = MultiplyAdd, class AnyTile>
void multiply_tile(const AnyTile& tile, int64_t rows) {
  static constexpr auto kKernels =
      tile_kernels<T, Dot, AnyTile>(std::make_integer_sequence<int, kTileRows * kTileVectors<T>>());
  kKernels[(rows - 1) * kTileVectors<T> + ceil_div(tile.columns, kPacketSize<T>) - 1](tile);
}

// How many of the remaining rows the next tile takes. A tile of 1 or 2 rows has too few independent
// sums to hide the multiply-add's latency, and takes as long as a tile of 4. So 8 rows are cut as
// 4 + 4, not 6 + 2.
constexpr int64_t next_tile_rows(int64_t left) {
  return left <= kTileRows ? left : left <= kTileRows + 2 ? 4 : kTileRows;
}

// c = a b or c += a b, for [m, k] by [k, n], where the caller has already put b in the cache.
template <class T, class Dot = MultiplyAdd, class A, class B, class C>
void multiply_tiles(A a, B b, C c, int64_t m, int64_t k, int64_t n, bool accumulate) {
  for (int64_t i = 0; i < m; i += next_tile_rows(m - i)) {
    for (int64_t j = 0; j < n; j += kTileColumns<T>) {
      multiply_tile<T, Dot>(GemmTile{a.from(i, 0), b.from(0, j), c.from(i, j), k,
                                     std::min(kTileColumns<T>, n - j), accumulate},
                            next_tile_rows(m - i));
    }
  }
}

}  // namespace wick::cpu
