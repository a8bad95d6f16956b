// Teams: how the threads of a block share out rows, and pool what they find.
//
// The obvious way to reduce many rows is a thread for each. But a few long rows would leave the
// GPU idle, and neighbouring threads would read far apart, when memory is fastest for a warp that
// reads one stretch. So each row gets a team, laid out whichever way keeps neighbours together.
// With eight threads and rows a and b:
//
//   size 4, spacing 1:   a a a a b b b b     when a row's elements are neighbours
//   size 4, spacing 2:   a b a b a b a b     when the rows are: the columns of a matrix
//
// Both numbers are powers of two, chosen in geometry.cpp.
#pragma once

#include "common.cuh"

namespace wick::cuda {

// The value that thread `threadIdx.x ^ bit` holds. Within a warp it comes straight from that
// thread's registers; between warps it goes through shared memory.
template <class V>
__device__ V exchange(V value, int bit) {
  if (bit < kWarp) {
    unsigned words[sizeof(V) / 4];
    memcpy(words, &value, sizeof(V));
#pragma unroll
    for (unsigned& word : words) word = __shfl_xor_sync(0xFFFFFFFFU, word, bit);
    memcpy(&value, words, sizeof(V));
    return value;
  }
  __shared__ V board[kThreads];
  __syncthreads();  // everyone has read the last exchange
  board[threadIdx.x] = value;
  __syncthreads();
  return board[threadIdx.x ^ bit];
}

// n / power and n % power for a power of two, which spares the GPU a slow division.
__device__ inline int over(int n, int power) { return n >> __popc(power - 1); }
__device__ inline int modulo(int n, int power) { return n & (power - 1); }

struct Teams {
  int size;
  int spacing;

  __device__ int member() const { return modulo(over(threadIdx.x, spacing), size); }
  __device__ int team() const {  // among those of its block
    return modulo(threadIdx.x, spacing) + over(threadIdx.x, spacing * size) * spacing;
  }
  __device__ int leader_of(int its_team) const {  // the thread that is its member 0
    return modulo(its_team, spacing) + over(its_team, spacing) * spacing * size;
  }

  // Calls visit(row, exists) for each row of this thread's team. Every thread of a block makes
  // the same number of calls, past the end if need be, so that all of them reach each `pool`.
  template <class Visit>
  __device__ void for_each(Int rows, Visit visit) const {
    const Int per_block = over(kThreads, size);
    for (Int first = blockIdx.x * per_block; first < rows; first += gridDim.x * per_block) {
      visit(first + team(), first + team() < rows);
    }
  }

  // Combines the members' values, and gives the result to all. Each round pairs the threads
  // whose numbers differ in one bit: log2(size) rounds, always in the same order.
  template <class V, class Combine>
  __device__ V pool(V value, Combine combine) const {
    for (int bit = spacing; bit < spacing * size; bit *= 2) {
      value = combine(value, exchange(value, bit));
    }
    return value;
  }

  // A *scan*: gives the sum of the values up to this member's own, and puts that of them all in
  // `value`. The rounds are those of `pool`, and a member also keeps what came from lower ones.
  template <class V>
  __device__ V scan(V& value) const {
    V up_to_mine = value;
    for (int bit = spacing; bit < spacing * size; bit *= 2) {
      const V other = exchange(value, bit);
      if ((threadIdx.x & bit) != 0) up_to_mine = scalar::add(other, up_to_mine);
      value = scalar::add(value, other);
    }
    return up_to_mine;
  }

  template <class V>
  __device__ V sum(V value) const {
    return pool(value, [](V a, V b) { return a + b; });
  }
};

__device__ inline Teams whole_block() { return {kThreads, 1}; }

}  // namespace wick::cuda
