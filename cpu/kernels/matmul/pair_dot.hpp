// The dot product of pairs, on which a bfloat16 matmul is built.
//
// Recent processors take each 32-bit lane of a vector as a *pair* of bfloat16s, and in one
// instruction add two products to a float32 sum:
//
//   sum += a.low * b.low + a.high * b.high
//
// That is twice the work of a float32 multiply-add in the same time. It is VDPBF16PS on x86-64, and
// BFDOT on ARM. If a pair holds two neighbours along k, then a bfloat16 matmul is a float32 matmul
// of half the depth, with this in place of the multiply-add. So the GEMM moves pairs about as if
// they were floats, and only its innermost line differs.
//
// The products are exact, but each instruction rounds the sum in its own way, and takes subnormal
// numbers for 0. That is why it has a name in WICK_CPU_LEVEL (cpu/isa_target.hpp).
#pragma once

#include "isa_target.hpp"
#include "loops/elements.hpp"
#include "loops/packets.hpp"

namespace wick::cpu {

using Pair = float;  // only for its size: no arithmetic may touch one

// What the instruction means, in code that any processor can run. A bfloat16 is the top half of a
// float.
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

// Written as assembly, the instruction needs no compiler flag, which would let the compiler use its
// whole extension anywhere in the kernels. Only the micro-kernel is compiled again.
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

// Calls function(PairDot()), or the same with the plain form if the instruction is not in use.
template <class Function>
void with_pair_dot(const Function& function) {
  bfloat16_dot() == BFloat16Dot::instruction ? function(PairDot()) : function(PlainPairDot());
}

// The rows of x, each of `length` bfloat16s, as rows of pairs. Usually they already are. If a row's
// length or its start is odd, they are copied to `buffer`, and a 0 completes each last pair.
inline Block as_pairs(const Block& x, int64_t rows, int64_t length, Pair* buffer) {
  const bool is_aligned = std::bit_cast<uintptr_t>(x.data) % sizeof(Pair) == 0;
  if (x.stride == 1 && length % 2 == 0 && x.row_stride % 2 == 0 && is_aligned) {
    return {x.data, DType::float32, 1, x.row_stride / 2};
  }
  const int64_t pairs = (length + 1) / 2;
  auto* const bytes = reinterpret_cast<std::byte*>(buffer);
  for (int64_t i = 1; i <= rows; ++i) buffer[i * pairs - 1] = 0;
  copy_block({bytes, x.dtype, 1, 2 * pairs}, x, length, rows);
  return {bytes, DType::float32, 1, pairs};
}

// to[p][j] = the pair of x[2 p][j] and x[2 p + 1][j], for an x whose rows are contiguous.
inline void interleave_rows(Pair* to, int64_t pitch, const Block& x, int64_t rows,
                            int64_t columns) {
  for (int64_t p = 0; p < rows; p += 2, to += pitch) {
    const auto* low = reinterpret_cast<const std::uint16_t*>(x.data) + p * x.row_stride;
    const auto* high = p + 1 < rows ? low + x.row_stride : low;
    const std::uint32_t kept = p + 1 < rows ? ~0U : 0xFFFF;
#pragma omp simd
    for (int64_t j = 0; j < columns; ++j) {
      to[j] = std::bit_cast<Pair>((low[j] | std::uint32_t{high[j]} << 16) & kept);
    }
  }
}

}  // namespace wick::cpu
