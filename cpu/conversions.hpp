// Converting a row of elements from one C++ type to another, with vectors wherever possible.
#pragma once

#include <bit>

#include "packets.hpp"
#include "scalar_math.hpp"

namespace wick::cpu {

enum class BFloat16 : std::uint16_t {};

inline constexpr std::uint32_t kQuietNan = 0x7FC00000;

// A bfloat16 is the top half of a float. Adding just under half of its last place before the cut
// rounds to the nearest, and adding that place's own bit sends a tie to the even neighbour. A NaN
// could be rounded up into an infinity, so it is replaced.
inline std::uint16_t bfloat16_bits(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return (x != x ? kQuietNan : rounded) >> 16;
}

template <class To, class From>
To cast(const From& x) {
  if constexpr (std::is_same_v<From, BFloat16>) {
    return scalar::convert<To>(std::bit_cast<float>(static_cast<std::uint32_t>(x) << 16));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return BFloat16{bfloat16_bits(scalar::convert<float>(x))};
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

// Before AVX-512, no vector instruction converts between floats and 64-bit integers, though there
// are some for 32-bit ones. Nearly all integers are small, so look first, and go by way of those.
template <class To, class From>
constexpr bool kGoesThroughInt32 =
    (std::is_same_v<From, int64_t> && scalar::kIsFloat<To>) ||
    (scalar::kIsFloat<From> && std::is_integral_v<To> && !scalar::kIsBool<To>);

template <class T>
bool all_fit_int32(const T* x, int64_t count) {
  constexpr auto kLimit = static_cast<T>(int64_t{1} << 31);
  std::conditional_t<sizeof(T) == 4, std::int32_t, int64_t> misfits = 0;
  for (int64_t i = 0; i < count; ++i) misfits |= (x[i] >= -kLimit) & (x[i] < kLimit) ? 0 : 1;
  return misfits == 0;
}

// Converts as many elements as whole vectors hold, where the compiler does badly, and says how
// many.
template <class To, class From>
int64_t convert_vectors([[maybe_unused]] To* to, [[maybe_unused]] const From* from,
                        [[maybe_unused]] int64_t count) {
  int64_t i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<From, Eigen::half> && std::is_same_v<To, float>) {
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Eigen::half>) {
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
    }
  }
#endif
#if defined(__AVX2__) && !defined(__AVX512BW__)
  // bfloat16_bits again. Left to itself, GCC packs three intermediate values down to 16 bits.
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, BFloat16>) {
    const auto eight = [from](int64_t start) {
      using Words = std::uint32_t __attribute__((vector_size(32)));
      const __m256 x = _mm256_loadu_ps(from + start);
      const auto bits = std::bit_cast<Words>(x);
      const Words rounded = bits + 0x7FFF + (bits >> 16 & 1);
      return std::bit_cast<__m256i>((x != x ? kQuietNan : rounded) >> 16);
    };
    for (; i + 16 <= count; i += 16) {
      const __m256i packed = _mm256_packus_epi32(eight(i), eight(i + 8));  // in the order 0 2 1 3
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                          _mm256_permute4x64_epi64(packed, 0xD8));
    }
  }
#endif
  if constexpr (kGoesThroughInt32<To, From>) {
    if (!all_fit_int32(from, count)) return 0;
    for (; i < count; ++i) to[i] = static_cast<To>(static_cast<std::int32_t>(from[i]));
  }
  return i;
}

// The compiler can vectorise a loop only if it knows the strides, so the usual ones get their own.
template <class To, class From>
void convert_row(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    if constexpr (std::is_same_v<To, From> && scalar::kIsFloat<To>) {
      return copy_row(to, from, count);
    }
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
