// Converting a row of elements from one C++ type to another, with vectors wherever possible.
#pragma once

#include <bit>

#include "packets.hpp"
#include "scalar_math.hpp"

namespace wick::cpu {

enum class BFloat16 : std::uint16_t {};

inline constexpr std::uint32_t kQuietNan = 0x7FC00000;

// Rounds a float to bfloat16, which is its top 16 bits. Adding just under half a unit in the last
// place before truncating rounds to nearest. Also adding the lowest kept bit breaks ties to even.
// Rounding could turn a NaN into an infinity, so a NaN is replaced instead.
inline std::uint32_t rounded_bits(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return (x != x ? kQuietNan : rounded) & 0xFFFF0000;
}

template <class To, class From>
To cast(const From& x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return scalar::convert<To>(std::bit_cast<float>(static_cast<std::uint32_t>(x) << 16));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return static_cast<BFloat16>(rounded_bits(scalar::convert<float>(x)) >> 16);
  } else if constexpr (std::is_same_v<From, Eigen::half>) {
    return scalar::convert<To>(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, Eigen::half>) {
    return To(scalar::convert<float>(x));
  } else if constexpr (std::is_same_v<From, bool>) {
    // Read as a byte: memory from a file or a user may hold other values than 0 and 1.
    return scalar::convert<To>(reinterpret_cast<const std::uint8_t&>(x) != 0 ? 1 : 0);
  } else {
    return scalar::convert<To>(x);
  }
}

// Before AVX-512, vector instructions convert between floats and 32-bit integers, but not 64-bit
// ones. Nearly all integers are small, so check the range first, and convert through int32.
template <class To, class From>
constexpr bool kGoesThroughInt32 =
    (std::is_same_v<From, int64_t> && scalar::kIsFloat<To>) ||
    (scalar::kIsFloat<From> && std::is_integral_v<To> && !scalar::kIsBool<To>);

template <class T>
bool all_fit_int32(const T* x, int64_t count) {
  constexpr auto kLimit = static_cast<T>(int64_t{1} << 31);
  std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t> misfits = 0;
  for (int64_t i = 0; i < count; ++i) misfits |= ((x[i] >= -kLimit) & (x[i] < kLimit)) ? 0 : 1;
  return misfits == 0;
}

#if defined(__AVX2__) && defined(__F16C__)

// Converting sixteen 16-bit floats to float32 and back, with intrinsics. GCC does not vectorise
// float16 at all, and for bfloat16 it narrows every intermediate value to 16 bits. The floats move
// in the widest vectors available, to match the arithmetic that will read them. A load that spans
// two recent stores cannot be forwarded from either, and stalls.
#ifdef __AVX512F__
using Floats = __m512;
#else
using Floats = __m256;
#endif
using Words = std::uint32_t __attribute__((vector_size(sizeof(Floats))));

[[gnu::always_inline]] inline Words bfloat16_words(const float* from) {
  Words bits;
  std::memcpy(&bits, from, sizeof bits);
  const auto x = std::bit_cast<Floats>(bits);
  return (x != x ? kQuietNan : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

template <class Half>
[[gnu::always_inline]] inline void convert_sixteen(float* to, const Half* from) {
  constexpr bool kIsBFloat16 = std::is_same_v<Half, BFloat16>;
#ifdef __AVX512F__
  const __m256i x = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  const __m512i shifted = _mm512_slli_epi32(_mm512_cvtepu16_epi32(x), 16);
  _mm512_storeu_ps(to, kIsBFloat16 ? _mm512_castsi512_ps(shifted) : _mm512_cvtph_ps(x));
#else
  for (int i = 0; i < 16; i += 8) {
    const __m128i x = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    const __m256i shifted = _mm256_slli_epi32(_mm256_cvtepu16_epi32(x), 16);
    _mm256_storeu_ps(to + i, kIsBFloat16 ? _mm256_castsi256_ps(shifted) : _mm256_cvtph_ps(x));
  }
#endif
}

[[gnu::always_inline]] inline void convert_sixteen(BFloat16* to, const float* from) {
#ifdef __AVX512F__
  const __m256i y = _mm512_cvtepi32_epi16(std::bit_cast<__m512i>(bfloat16_words(from)));
#else
  const __m256i packed = _mm256_packus_epi32(std::bit_cast<__m256i>(bfloat16_words(from)),
                                             std::bit_cast<__m256i>(bfloat16_words(from + 8)));
  // The pack leaves the four 64-bit quarters in the order 0 2 1 3, so swap the middle two.
  const __m256i y = _mm256_permute4x64_epi64(packed, 0xD8);
#endif
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), y);
}

[[gnu::always_inline]] inline void convert_sixteen(Eigen::half* to, const float* from) {
#ifdef __AVX512F__
  const __m256i y = _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), y);
#else
  for (int i = 0; i < 16; i += 8) {
    const __m128i y = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), y);
  }
#endif
}

#endif

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Eigen::half> || std::is_same_v<T, BFloat16>;

// Converts the leading elements for which there is a fast path, and returns how many it converted.
template <class To, class From>
int64_t convert_vectors([[maybe_unused]] To* to, [[maybe_unused]] const From* from,
                        [[maybe_unused]] int64_t count) {
  int64_t i = 0;
#if defined(__AVX2__) && defined(__F16C__)
  if constexpr ((kIsHalf<From> && std::is_same_v<To, float>) ||
                (kIsHalf<To> && std::is_same_v<From, float>)) {
    for (; i + 16 <= count; i += 16) {
      // The caller computes on this tile next, so prefetch the following tile in the meantime.
      if constexpr (kIsHalf<From>) __builtin_prefetch(from + i + 1024);
      convert_sixteen(to + i, from + i);
    }
  }
#endif
  if constexpr (kGoesThroughInt32<To, From>) {
    if (!all_fit_int32(from, count)) return 0;
    for (; i < count; ++i) to[i] = static_cast<To>(static_cast<std::int32_t>(from[i]));
  }
  return i;
}

// Converts one row. The compiler can vectorise a loop only if it knows the strides, so the common
// strides get separate loops.
template <class To, class From>
void convert_row(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    if constexpr (std::is_same_v<To, From>) return copy_row(to, from, count);
    const int64_t done = convert_vectors(to, from, count);
#pragma omp simd
    for (int64_t i = done; i < count; ++i) to[i] = cast<To>(from[i]);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, cast<To>(*from));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = cast<To>(from[i * from_stride]);
  }
}

}  // namespace wick::cpu
