// The kernels that run an elementwise Program: load, compute in registers, store.
//
// Elementwise work is *memory-bound*: a GPU can do tens of arithmetic operations in the time that
// it takes to move one float. So the cost of relu(a * b + c) is its memory traffic:
//
//   a kernel for each op   5 reads and 3 writes for each element, and 3 launches
//   one fused kernel       3 reads and 1 write, and 1 launch
//
// Here `Formula` is the whole program as C++, written by runtime/jit.cpp. However long the program
// is, its intermediate values stay in registers, and each operand crosses the memory bus once.
//
// Each thread uses its index to pick Width consecutive elements, up to 16 bytes of each operand.
// Adjacent threads pick adjacent elements, so the loads and stores of a warp are coalesced.
#pragma once

#include "common.cuh"

namespace wick::cuda {

// An operand that is not in memory has one of these tags in place of its dtype.
struct Constant;  // a scalar
struct Given;     // a value that the thread has already computed, such as a matmul's sum

// One operand: an address or a scalar. A scalar is a kernel parameter and not part of the source,
// so a new learning rate needs no new compilation. `size` pads every Slot to 16 bytes.
template <class T>
union Slot {
  void* data;
  T scalar;
  Int size[2];
};

// `Stored` has the stored type of each operand, outputs first, and T is the type to compute in.
// With Width > 1, the elements of one thread lie in one row of the loop.
template <class Formula, class T, int Width, int Rank, class... Stored>
struct Elementwise {
  static constexpr int kOperands = sizeof...(Stored);
  using Values = Lanes<T, Width>;

  Int numel;
  Loop<Rank, kOperands> loop;
  Slot<T> slots[kOperands];

  __device__ void run() const {
    for (Int i = thread_index() * Width; i < numel; i += thread_count() * Width) apply(i, T{});
  }

  // All reads come before any write, because an output may be an input.
  __device__ void apply(Int index, T given) const {
    Values values[kOperands];
    read<0, Stored...>(index, given, values);
#pragma unroll
    for (int i = 0; i < Width; ++i) Formula::apply(values + Formula::kOutputs, values, i);
    write<0, Stored...>(index, values);
  }

  // Reads operand I, and then the rest. This is a recursion because each operand has its own type.
  template <int I, class S, class... Rest>
  __device__ void read(Int index, T given, Values* values) const {
    if constexpr (kIsSame<S, Constant> || kIsSame<S, Given>) {
#pragma unroll
      for (T& lane : values[I].lane) lane = kIsSame<S, Given> ? given : slots[I].scalar;
    } else if constexpr (I >= Formula::kOutputs) {
      values[I] = load<Width>(address<S>(I, index), loop.step(I), numel - index, T{});
    }
    if constexpr (I + 1 < kOperands) read<I + 1, Rest...>(index, given, values);
  }

  template <int I, class S, class... Rest>
  __device__ void write(Int index, const Values* values) const {
    store(address<S>(I, index), loop.step(I), numel - index, values[I]);
    if constexpr (I + 1 < Formula::kOutputs) write<I + 1, Rest...>(index, values);
  }

  template <class S>
  __device__ S* address(int operand, Int index) const {
    return static_cast<S*>(slots[operand].data) + loop.offset(operand, index);
  }
};

// One launch for many tensors, as in an optimizer's step, where most are too small to be worth a
// launch each. A *group* is the operands of one application of the formula: a parameter, its
// gradient and its state, say. Each group is cut into tiles of one block's worth of elements. The
// tiles of all the groups are numbered consecutively, and a block finds its group from that number.
template <class Formula, class T, int Width, int Views, int Groups>
struct Foreach {
  static constexpr int kOutputs = Formula::kOutputs;
  static constexpr int kOperands = kOutputs + Formula::kInputs;

  struct Group {
    Int first_tile;
    Int numel;
    T* data[Views];  // outputs first
  };

  Group groups[Groups];
  Int tiles;
  Int numbers;  // a bit for each view that has one element, broadcast over its group
  Slot<T> scalars[kOperands - Views + 1];  // one spare, since no array may be empty

  __device__ void run() const {
    int g = 0;
    for (Int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      while (g + 1 < Groups && groups[g + 1].first_tile <= tile) ++g;
      const Int index = ((tile - groups[g].first_tile) * kThreads + threadIdx.x) * Width;
      if (index < groups[g].numel) apply(groups[g], index);
    }
  }

  __device__ void apply(const Group& group, Int index) const {
    const Int count = group.numel - index;
    Lanes<T, Width> values[kOperands];
#pragma unroll
    for (int i = kOutputs; i < Views; ++i) {
      const Int step = (numbers >> i & 1) != 0 ? 0 : 1;
      values[i] = load<Width>(group.data[i] + index * step, step, count, T{});
    }
#pragma unroll
    for (int i = Views; i < kOperands; ++i) {
#pragma unroll
      for (T& lane : values[i].lane) lane = scalars[i - Views].scalar;
    }
#pragma unroll
    for (int i = 0; i < Width; ++i) Formula::apply(values + kOutputs, values, i);
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) store(group.data[i] + index, 1, count, values[i]);
  }
};

}  // namespace wick::cuda
