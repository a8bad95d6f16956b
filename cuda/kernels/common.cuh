// What every kernel is made of: dtypes, strided loops, and vectorized loads and stores.
//
// A kernel is a struct. Its members are its parameters, and `run` is what each thread executes. The
// host writes the members in order as 8-byte words (KernelCall, in launch.hpp), so the size of each
// member is a multiple of 8 bytes. The template arguments are chosen at run time, when the kernel
// is first needed (jit.hpp).
//
// A launch is a *grid* of blocks, and a block has kThreads threads. Every kernel is a *grid-stride
// loop*: a thread starts at its own index and advances by the number of threads in the grid. So no
// problem is too large for a launch, and the result is correct for any number of blocks.
//
// Read next: elementwise.cuh.
#pragma once

#include "shared.hpp"

namespace wick::cuda {

using scalar::Complex;
using scalar::convert;

template <class A, class B>
inline constexpr bool kIsSame = false;
template <class A>
inline constexpr bool kIsSame<A, A> = true;

__device__ inline Int thread_index() { return Int{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline Int thread_count() { return Int{gridDim.x} * kThreads; }
__device__ inline Int smaller(Int a, Int b) { return a < b ? a : b; }

// ---- Dtypes. Elements are stored as S and computed on as T. ----

struct Bool {
  unsigned char byte;  // data from a file or a user may hold other values than 0 and 1
};
struct Half {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;  // the upper half of a float
};

__device__ inline int widen(Bool x) { return x.byte != 0; }
__device__ inline float widen(Half x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}
__device__ inline float widen(BFloat16 x) { return __uint_as_float(unsigned{x.bits} << 16); }
template <class S>
__device__ S widen(S x) {
  return x;
}

__device__ inline Half to_half(float x) {
  Half y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
}

// Keeps the upper 16 bits, rounded to nearest even. Adding 0x7FFF, just under half of the last kept
// place, rounds to nearest, and adding the last kept bit as well sends ties to even. NaN is handled
// apart, because the carry could turn it into infinity or zero.
__device__ inline BFloat16 to_bfloat16(float x) {
  const unsigned bits = __float_as_uint(x);
  const unsigned rounded = bits + 0x7FFFU + (bits >> 16 & 1U);
  return {static_cast<unsigned short>(x != x ? 0x7FC0U : rounded >> 16)};
}

// `convert`, extended to the three types above.
template <class To, class From>
__device__ To cast(From x) {
  if constexpr (kIsSame<To, Bool>) {
    return {convert<bool>(widen(x))};
  } else if constexpr (kIsSame<To, Half>) {
    return to_half(convert<float>(widen(x)));
  } else if constexpr (kIsSame<To, BFloat16>) {
    return to_bfloat16(convert<float>(widen(x)));
  } else {
    return convert<To>(widen(x));
  }
}

// Long sums accumulate in Wide<T>. In a float, 2^24 + 1 rounds back to 2^24, so a sum of ones would
// stop growing there.
// clang-format off
template <class T> struct Widest { using Type = T; };
template <> struct Widest<float> { using Type = double; };
template <> struct Widest<Complex<float>> { using Type = Complex<double>; };
template <class T> using Wide = typename Widest<T>::Type;
// clang-format on

template <class T>
__device__ T highest() {
  if constexpr (scalar::kIsFloat<T>) {
    return __uint_as_float(0x7F800000U);  // infinity
  } else {
    return 0x7FFFFFFFFFFFFFFF;
  }
}
template <class T>
__device__ T lowest() {
  return -highest<T>() - 1;
}

// The compiler is told not to turn a * b + c into a fused multiply-add by itself (see jit.cpp). So
// a kernel that wants one, as a matmul does, has to call these.
__device__ inline float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }
template <class T>
__device__ T multiply_add(T a, T b, T c) {
  return scalar::add(scalar::mul(a, b), c);
}

// ---- Loops ----

// A GPU's registers have 32 bits, and 64-bit arithmetic takes several instructions. So offsets are
// computed in 32 bits, unless the host has found that one of this kernel's loops needs more.
#ifdef WICK_HUGE_LOOPS
using Position = scalar::Unsigned;
using Offset = Int;
__device__ inline Position quotient(Position n, const Divisor& by) { return n / by.size; }
#else
using Position = unsigned;
using Offset = int;
__device__ inline Position quotient(Position n, const Divisor& by) {
  return (__umulhi(n, by.fraction) + n) >> by.shift;
}
#endif

// Maps a flat index to each operand's offset, like StridedLoop, but with the rank known to the
// compiler. So the loop over dimensions unrolls, the operands share its divisions, and a contiguous
// tensor (rank 1) needs no division at all.
template <int Rank, int Operands>
struct Loop {
  Divisor shape[Rank];
  Int strides[Operands][Rank];

  // Unsigned arithmetic wraps around, so a negative stride still gives the right bits.
  __device__ Int offset(int operand, Int index) const {
    auto rest = static_cast<Position>(index);
    Position result = 0;
#pragma unroll
    for (int d = Rank - 1; d > 0; --d) {
      const Position outer = quotient(rest, shape[d]);
      result += (rest - outer * Position(shape[d].size)) * Position(strides[operand][d]);
      rest = outer;
    }
    return static_cast<Offset>(result + rest * Position(strides[operand][0]));
  }
  __device__ Int step(int operand) const { return strides[operand][Rank - 1]; }
};

// ---- Vectorized loads and stores ----
//
// The obvious kernel gives each thread one element. But memory has a long latency, and reaches its
// full bandwidth only if many bytes are in flight at once. So a thread takes Width consecutive
// elements, and moves them with one instruction if they are contiguous and aligned. The thread
// tests that itself. If the host chose Width by the address, the order of a sum, and so its
// rounding, would depend on where a tensor happens to lie.
//
// `Lanes` holds those elements in registers. They are lanes in the SIMD sense, all in one thread,
// and not the 32 lanes of a warp. `Packet` is the same vector as it is stored in memory.

template <class T, int Width>
struct Lanes {
  T lane[Width];
};

template <class S, int Width>
struct alignas(sizeof(S) * Width) Packet {
  S lane[Width];

  __device__ static bool fits(const S* first, Int step, Int count) {
    return Width > 1 && step == 1 && count >= Width &&
           reinterpret_cast<scalar::Unsigned>(first) % sizeof(Packet) == 0;
  }
};

// first[0], first[step], ... of which only `count` exist. The other lanes get `padding`.
template <int Width, class T, class S>
__device__ Lanes<T, Width> load(const S* first, Int step, Int count, T padding) {
  // Neither branch uses the values that it loads, so the thread does not stall here, and the loads
  // of several operands can overlap.
  Packet<S, Width> packet{};
  if (Packet<S, Width>::fits(first, step, count)) {
    packet = *reinterpret_cast<const Packet<S, Width>*>(first);
  } else {
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (i < count) packet.lane[i] = first[i * step];
    }
  }
  Lanes<T, Width> x;
#pragma unroll
  for (int i = 0; i < Width; ++i) x.lane[i] = i < count ? cast<T>(packet.lane[i]) : padding;
  return x;
}

// Stores a packet with one instruction. In plain C++, when the compiler sees that `step` is 1, it
// merges the two branches of `store` below, and so splits the vector store into scalar stores. Each
// of those uses only a quarter of the 32-byte sectors that it touches. The compiler cannot split
// inline assembly.
template <class S, int Width>
__device__ void store_whole(S* first, const Packet<S, Width>& packet) {
  if constexpr (sizeof packet == 16) {
    unsigned words[4];
    memcpy(words, &packet, sizeof words);
    asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(first), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
                 : "memory");
  } else {
    *reinterpret_cast<Packet<S, Width>*>(first) = packet;
  }
}

template <int Width, class T, class S>
__device__ void store(S* first, Int step, Int count, const Lanes<T, Width>& y) {
  Packet<S, Width> packet;
#pragma unroll
  for (int i = 0; i < Width; ++i) packet.lane[i] = cast<S>(y.lane[i]);
  if (Packet<S, Width>::fits(first, step, count)) {
    store_whole(first, packet);
  } else {
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (i < count) first[i * step] = packet.lane[i];
    }
  }
}

}  // namespace wick::cuda
