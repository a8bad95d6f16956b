// Eigen's *packets*: a packet is one SIMD register, with the same operations on every processor.
//
// This file also has vectorised copies, for the shapes that compilers vectorise badly.
#pragma once

#include <Eigen/Core>
#include <array>
#include <bit>
#include <cstring>
#include <wick/dims.hpp>

#include "scalar_math.hpp"

namespace wick::cpu {

// Packets are not in Eigen's public API, so only this line names their namespace.
namespace simd = Eigen::internal;

template <class T>
using Packet = typename simd::packet_traits<T>::type;

template <class T>
inline constexpr int64_t kPacketSize = simd::packet_traits<T>::size;

// Eigen's name for a compute type. Integers are unsigned there, so that overflow wraps.
template <class T>
struct ForEigen : std::conditional<std::is_integral_v<T>, uint64_t, T> {};
template <class T>
struct ForEigen<scalar::Complex<T>> : std::type_identity<std::complex<T>> {};

// A register's worth of bytes, whatever type its lanes have.
using Vector = float __attribute__((vector_size(std::max<size_t>(sizeof(Packet<float>), 16))));

template <class T>
inline constexpr int kLanesOf = sizeof(Vector) / sizeof(T);

inline Vector load_vector(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}
inline void store_vector(void* to, Vector vector) { std::memcpy(to, &vector, sizeof vector); }

// Whether a comparison was true in any lane. Eigen 3.4 has a fast test only for floats, so a mask
// of doubles is reinterpreted as twice as many floats.
template <class T>
bool any_lane(const Packet<T>& mask) {
  if constexpr (sizeof(Packet<T>) == sizeof(Packet<float>)) {
    return simd::predux_any(std::bit_cast<Packet<float>>(mask));
  } else {
    return simd::predux_any(mask);
  }
}

// A copy that is fast on short rows too, where a call to memcpy or a scalar tail would be most of
// the work. A partial last chunk is copied as a whole chunk that overlaps the previous one.
template <class T, int64_t kChunk = 64 / sizeof(T)>
[[gnu::always_inline]] inline void copy_row(T* to, const T* from, int64_t count) {
  if (count >= kChunk) {
    for (int64_t i = 0; i + kChunk < count; i += kChunk) {
      std::memcpy(to + i, from + i, sizeof(T) * kChunk);
    }
    std::memcpy(to + count - kChunk, from + count - kChunk, sizeof(T) * kChunk);
  } else if constexpr (kChunk > 1) {
    copy_row<T, kChunk / 2>(to, from, count);
  }
}

// Loads the first `count` lanes, and zeros the rest. The row may end where its allocation ends, so
// the other lanes must not be read. Recent processors have *masked* loads and stores for this.
template <class T>
Vector load_partial(const T* from, int64_t count) {
#ifdef __AVX512BW__
  return std::bit_cast<Vector>(_mm512_maskz_loadu_epi8(_bzhi_u64(~0ULL, count * sizeof(T)), from));
#else
#ifdef __AVX2__
  if constexpr (sizeof(T) >= 4) {
    const __m256i words = _mm256_set1_epi32(static_cast<int>(count * sizeof(T) / 4));
    const __m256i mask = _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return _mm256_maskload_ps(reinterpret_cast<const float*>(from), mask);
  }
#endif
  if (count == kLanesOf<T>) return load_vector(from);
  std::array<T, kLanesOf<T>> lanes;
  for (int i = 0; i < kLanesOf<T>; ++i) lanes[i] = i < count ? from[i] : T{};
  return std::bit_cast<Vector>(lanes);
#endif
}

template <class T>
[[gnu::always_inline]] inline void store_partial(T* to, Vector vector, int64_t count) {
#ifdef __AVX512BW__
  _mm512_mask_storeu_epi8(to, _bzhi_u64(~0ULL, count * sizeof(T)), std::bit_cast<__m512i>(vector));
#else
  T lanes[kLanesOf<T>];
  store_vector(lanes, vector);
  copy_row<T, std::max(kLanesOf<T> / 2, 1)>(to, lanes, count);
#endif
}

// to[i] += from[i], with an overlapping last vector as in copy_row. The last vector's sum is
// computed first, so that nothing in the overlap is added twice.
template <class T, int64_t kChunk = kPacketSize<T>>
[[gnu::always_inline]] inline void add_row(T* to, const T* from, int64_t count) {
  if (count >= kChunk) {
    using Chunk = Eigen::Array<T, kChunk, 1>;
    const auto sum = [&](int64_t i) -> Chunk { return Chunk::Map(to + i) + Chunk::Map(from + i); };
    const Chunk last = sum(count - kChunk);
    for (int64_t i = 0; i + kChunk < count; i += kChunk) Chunk::Map(to + i) = sum(i);
    Chunk::Map(to + count - kChunk) = last;
  } else if constexpr (kChunk > 1) {
    add_row<T, kChunk / 2>(to, from, count);
  }
}

// to[i][j] = from[j][i], for `rows` rows of `to`. Element by element, one side would use a single
// value from each cache line that it touches. This loads square tiles and transposes them in
// registers, so both sides read or write whole vectors.
template <class T>
void copy_transposed(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t rows,
                     int64_t columns) {
  constexpr int64_t kSide = kPacketSize<T>;
  if (rows < kSide || columns < kSide) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) to[i * to_stride + j] = from[j * from_stride + i];
    }
    return;
  }
  // Writing only 64 rows at a time keeps their half-written cache lines in the cache. The last
  // square in each direction overlaps the previous one, and copies some elements twice.
  for (int64_t top = 0; top < rows; top += 64) {
    for (int64_t column = 0; column < columns; column += kSide) {
      for (int64_t row = top; row < std::min(top + 64, rows); row += kSide) {
        const int64_t i = std::min(row, rows - kSide);
        const int64_t j = std::min(column, columns - kSide);
        simd::PacketBlock<Packet<T>, kSide> square;
        for (int k = 0; k < kSide; ++k) {
          square.packet[k] = simd::ploadu<Packet<T>>(from + (j + k) * from_stride + i);
        }
        simd::ptranspose(square);
        for (int k = 0; k < kSide; ++k)
          simd::pstoreu(to + (i + k) * to_stride + j, square.packet[k]);
      }
    }
  }
}

}  // namespace wick::cpu
