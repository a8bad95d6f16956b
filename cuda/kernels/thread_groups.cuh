// Thread groups: how the threads of a block divide rows among themselves, and reduce each row.
//
// The threads of a block run in *warps* of 32, whose *lanes* execute each instruction together.
// When the lanes of a warp load consecutive addresses, memory serves them all in a few wide
// transactions. That is called *coalescing*. Scattered addresses cost a transaction for each lane.
//
// The obvious way to reduce many rows is one thread for each row. But a few long rows would leave
// most of the GPU idle, and adjacent lanes would read a whole row apart. So each row gets a *thread
// group* of `size` threads, its *members*, which are `spacing` threads apart. The layout is chosen
// so that adjacent lanes read adjacent addresses. With eight threads and rows a and b:
//
//   size 4, spacing 1:   a a a a b b b b     if the elements of a row are adjacent in memory
//   size 4, spacing 2:   a b a b a b a b     if the rows are adjacent, as a matrix's columns are
//
// Each member reduces its share of the row in a register. The members then combine their values
// in a *butterfly*: in each round, a thread swaps values with the thread whose index differs in one
// bit. After log2(size) rounds, every member holds the result:
//
//   thread          0    1    2    3
//   at the start    1    2    3    4
//   after bit 1     3    3    7    7
//   after bit 2    10   10   10   10
//
// Within a warp the swap is a *shuffle*, which reads another lane's register directly. Between
// warps it goes through the block's *shared memory*, and needs barriers.
//
// `size` and `spacing` are powers of two, chosen in lower/geometry.cpp.
#pragma once

#include "common.cuh"

namespace wick::cuda {

// Returns the value that thread `threadIdx.x ^ bit` holds. Within a warp, this is a shuffle of each
// 32-bit word. Between warps it goes through shared memory, so the whole block must call it.
template <class V>
__device__ V shuffle_xor(V value, int bit) {
  if (bit < kWarp) {
    unsigned words[sizeof(V) / 4];
    memcpy(words, &value, sizeof(V));
#pragma unroll
    for (unsigned& word : words) word = __shfl_xor_sync(0xFFFFFFFFU, word, bit);
    memcpy(&value, words, sizeof(V));
    return value;
  }
  __shared__ V buffer[kThreads];
  __syncthreads();  // every thread has read the buffer's previous contents
  buffer[threadIdx.x] = value;
  __syncthreads();
  return buffer[threadIdx.x ^ bit];
}

// n / power and n % power for a power of two, which spares the GPU a slow division.
__device__ inline int div_pow2(int n, int power) { return n >> __popc(power - 1); }
__device__ inline int mod_pow2(int n, int power) { return n & (power - 1); }

struct ThreadGroups {
  int size;
  int spacing;

  __device__ int member() const { return mod_pow2(div_pow2(threadIdx.x, spacing), size); }
  __device__ int group() const {  // this thread's group, numbered within the block
    return mod_pow2(threadIdx.x, spacing) + div_pow2(threadIdx.x, spacing * size) * spacing;
  }
  __device__ int leader_of(int index) const {  // the thread that is member 0 of a group
    return mod_pow2(index, spacing) + div_pow2(index, spacing) * spacing * size;
  }

  // Calls visit(row, exists) for each row of this thread's group. A barrier must be reached by the
  // whole block, and `all_reduce` may contain one. So every thread of a block makes the same number
  // of calls, with `exists` false for a row past the end.
  template <class Visit>
  __device__ void for_each(Int rows, Visit visit) const {
    const Int per_block = div_pow2(kThreads, size);
    for (Int first = blockIdx.x * per_block; first < rows; first += gridDim.x * per_block) {
      visit(first + group(), first + group() < rows);
    }
  }

  // Combines the members' values in a butterfly, and returns the result to every member. The order
  // is fixed, so a floating-point sum rounds the same way in every run.
  template <class V, class Combine>
  __device__ V all_reduce(V value, Combine combine) const {
    for (int bit = spacing; bit < spacing * size; bit *= 2) {
      value = combine(value, shuffle_xor(value, bit));
    }
    return value;
  }

  // An inclusive *scan*, or prefix sum: returns the sum of the values of members 0 to this one, and
  // replaces `value` with the whole group's sum. The rounds are those of `all_reduce`, and a member
  // also adds to its prefix whatever arrives from a lower member.
  template <class V>
  __device__ V scan(V& value) const {
    V prefix = value;
    for (int bit = spacing; bit < spacing * size; bit *= 2) {
      const V other = shuffle_xor(value, bit);
      if ((threadIdx.x & bit) != 0) prefix = scalar::add(other, prefix);
      value = scalar::add(value, other);
    }
    return prefix;
  }

  template <class V>
  __device__ V sum(V value) const {
    return all_reduce(value, [](V a, V b) { return a + b; });
  }
};

__device__ inline ThreadGroups whole_block() { return {kThreads, 1}; }

}  // namespace wick::cuda
