// Kernels that compute each element from nothing but its index.
//
// That includes random numbers. Philox (philox.hpp) is a counter-based generator, a function of a
// seed and an index, so threads share no generator and keep no state.
#pragma once

#include "common.cuh"
#include "philox.hpp"

namespace wick::cuda {

template <class T>
struct Iota {
  T* y;
  Int numel;

  __device__ void run() const {
    for (Int i = thread_index(); i < numel; i += thread_count()) y[i] = i;
  }
};

// A thread makes one Philox block, which is 16 bytes of y.
template <bool Normal, class T>
struct Random {
  static constexpr int kWidth = philox::kLanes<T>;

  T* y;
  Int numel;
  scalar::Unsigned seed;
  scalar::Unsigned offset;
  scalar::Unsigned range;  // of integers

  __device__ void run() const {
    for (Int i = thread_index() * kWidth; i < numel; i += thread_count() * kWidth) {
      const philox::Block block = philox::block(seed, offset + i / kWidth);
      Lanes<T, kWidth> draws;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) draws.lane[lane] = draw(block, lane);
      store(y + i, 1, numel - i, draws);
    }
  }

  __device__ T draw(const philox::Block& block, int lane) const {
    if constexpr (!scalar::kIsFloat<T>) {
      return philox::integer(block, lane, range);
    } else if constexpr (Normal) {
      return philox::normal<T>(block, lane);
    } else {
      return philox::uniform<T>(block, lane);
    }
  }
};

}  // namespace wick::cuda
