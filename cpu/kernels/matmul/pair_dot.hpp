// The dot product of pairs, on which a bfloat16 matmul is built.
//
// Recent processors take each 32-bit lane of a vector as a *pair* of bfloat16s, and in one
// instruction add two products to a float32 sum:
//
//   sum += a.low * b.low + a.high * b.high
//
// That is twice the work of a float32 multiply-add in the same time. The instruction is VDPBF16PS
// on x86-64, and BFDOT on ARM. If each pair holds two neighbours along k, a bfloat16 matmul becomes
// a float32 matmul of half the depth, with this instruction in place of the multiply-add. So the
// GEMM packs and loads pairs as if they were floats, and only its innermost step differs.
//
// The products are exact, but each of the two instructions rounds the sum in its own way, and
// flushes subnormals to 0. That is why WICK_CPU_LEVEL can turn them off (cpu/isa_target.hpp).
#pragma once

#include "isa_target.hpp"
#include "loops/conversions.hpp"
#include "loops/elements.hpp"
#include "loops/packets.hpp"

namespace wick::cpu {

using Pair = float;  // only for its size: no arithmetic may touch one

// A portable emulation of the instruction. A bfloat16 is the top half of a float, so a shift or a
// mask widens it.
struct PlainPairDot {
  static Packet<float> apply(Packet<float> a, Packet<float> b, Packet<float> sum) {
    using Bits = std::uint32_t __attribute__((vector_size(sizeof a)));
    const auto low = [](auto x) {
      return std::bit_cast<decltype(x)>(std::bit_cast<Bits>(x) << 16);
    };
    const auto high = [](auto x) {
      return std::bit_cast<decltype(x)>(std::bit_cast<Bits>(x) & 0xFFFF0000);
    };
    return simd::pmadd(low(a), low(b), simd::pmadd(high(a), high(b), sum));
  }
};

// Inline assembly needs no compiler flag. An intrinsic would need one, and the flag would let the
// compiler use the whole ISA extension anywhere in the kernels. This way, only the micro-kernel is
// compiled a second time.
#if defined(__AVX512F__) || defined(__aarch64__)
struct PairDot {
  static Packet<float> apply(Packet<float> a, Packet<float> b, Packet<float> sum) {
#ifdef __aarch64__
    asm(".arch_extension bf16\n bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
#else
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
    return sum;
  }
};
#else
using PairDot = PlainPairDot;
#endif

// Calls function(PairDot()) if the instruction is in use, and function(PlainPairDot()) otherwise.
template <class Function>
void with_pair_dot(const Function& function) {
  if (bfloat16_dot() == BFloat16Dot::instruction) return function(PairDot());
  function(PlainPairDot());
}

// Both functions below take bfloat16s, or float32s to be rounded.

// The rows of x, each of `length` elements, viewed as rows of pairs. Contiguous, aligned bfloat16
// rows need no copy. Other rows are packed into `buffer`, and an odd length is padded with a 0.
inline Block as_pairs(const Block& x, int64_t rows, int64_t length, Pair* buffer) {
  const bool is_narrow = x.dtype == DType::bfloat16;
  const bool is_aligned = std::bit_cast<uintptr_t>(x.data) % sizeof(Pair) == 0;
  if (is_narrow && is_aligned && x.stride == 1 && length % 2 == 0 && x.row_stride % 2 == 0) {
    return {x.data, DType::float32, 1, x.row_stride / 2};
  }
  const int64_t pairs = (length + 1) / 2;
  const Block to{reinterpret_cast<std::byte*>(buffer), DType::bfloat16, 1, 2 * pairs};
  for (int64_t i = 0; i < rows; ++i) {
    buffer[(i + 1) * pairs - 1] = 0;
    if (is_narrow) continue;
    convert_row(reinterpret_cast<BFloat16*>(to.at(i, 0).data), 1,
                reinterpret_cast<const float*>(x.at(i, 0).data), x.stride, length);
  }
  if (is_narrow) copy_block(to, x, length, rows);
  return {to.data, DType::float32, 1, pairs};
}

// to[p][j] = the pair of x[2 p][j] and x[2 p + 1][j], for an x whose rows are contiguous.
inline void interleave_rows(Pair* to, int64_t pitch, const Block& x, int64_t rows,
                            int64_t columns) {
  const auto interleave = [=]<class Stored>(Stored) {
    const auto bits = [](Stored value) {  // in the top half
      if constexpr (std::is_same_v<Stored, float>) {
        return rounded_bits(value);
      } else {
        return static_cast<std::uint32_t>(value) << 16;
      }
    };
    for (int64_t p = 0; p < rows; p += 2) {
      const auto* low = reinterpret_cast<const Stored*>(x.data) + p * x.row_stride;
      const auto* high = p + 1 < rows ? low + x.row_stride : low;
      const std::uint32_t kept = p + 1 < rows ? ~0U : 0xFFFF;
#pragma omp simd
      for (int64_t j = 0; j < columns; ++j) {
        to[p / 2 * pitch + j] = std::bit_cast<Pair>((bits(low[j]) >> 16 | bits(high[j])) & kept);
      }
    }
  };
  x.dtype == DType::bfloat16 ? interleave(BFloat16{}) : interleave(float{});
}

}  // namespace wick::cpu
