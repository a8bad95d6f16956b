// A *fully fused MLP*: one kernel goes forward through every layer of a narrow MLP, computes the
// loss, and goes backward again. The idea is that of tiny-cuda-nn (Müller and others, 2021). The
// instructions come as a TiledRun (core/tiled_run.hpp).
//
// The obvious way is a launch for each matmul. For a narrow layer, the launch takes longer than the
// arithmetic, and on a large batch so does writing each activation out and reading it back. Here a
// block takes a *batch tile* of up to 32 rows through all the *stages*, one for each instruction:
//
//   activations and their gradients   stay in buffers of shared memory
//   a layer's weight                  is copied to shared memory for its stage
//   the weights' gradients            accumulate in registers, over all the block's batch tiles
//
// Only the sums over the batch involve more than one block. Each block writes its partial sums, and
// `SumPartials` adds them in a fixed order. With a single block, that second launch is not needed.
//
// No network is built into this file. lower/fused_mlp.cpp writes each instruction as a type:
//
//   Layer<32, 2, 32, InShared<...>, InGlobal<...>, Apply<Formula0, List<InShared<...>>, ...>>
//
// So every size is a constant, the loops unroll, and any activation is just part of a formula.
#pragma once

#include "matmul.cuh"
#include "softmax.cuh"

namespace wick::cuda {

// What every stage is given: the kernel's operands, and the rows that the block is working on.
template <class T>
struct BatchTile {
  const Slot<T>* slots;  // the operands' addresses, and the scalars
  const Labels& labels;
  const FaultReporter& reporter;
  T* buffers;
  T* weight;
  Int sums_per_block;
  Int batch;  // rows in the whole batch
  Int first = 0;
  int rows = 0;

  // Where this block writes a sum over the batch: in its own row of the partial sums, or straight
  // to the output if it is the only block.
  __device__ T* sum(int slot) const {
    return static_cast<T*>(slots[slot].data) + blockIdx.x * sums_per_block;
  }
};

// ---- Operands. Each reads or writes element (i, j), where i is a row of the batch tile. ----

template <int Start, int RowStride, int Step, bool IsBool>
struct InShared {
  static constexpr int kStep = Step;

  template <class T>
  __device__ static T* at(const BatchTile<T>& tile, int i, int j) {
    return tile.buffers + Start + i * RowStride + j * Step;
  }
  template <class T>
  __device__ static T get(const BatchTile<T>& tile, int i, int j) {
    return *at(tile, i, j);
  }
  template <class T>
  __device__ static void set(const BatchTile<T>& tile, int i, int j, T value) {
    *at(tile, i, j) = IsBool ? value != 0 : value;
  }
};

// `IsBatched` is false for a weight, which is the same for every batch tile.
template <int SlotIndex, class S, Int RowStride, Int Step, bool IsBatched>
struct InGlobal {
  static constexpr Int kStep = Step;

  template <class T>
  __device__ static S* at(const BatchTile<T>& tile, int i, int j) {
    const Int row = (IsBatched ? tile.first : 0) + i;
    return static_cast<S*>(tile.slots[SlotIndex].data) + row * RowStride + j * Step;
  }
  template <class T>
  __device__ static T get(const BatchTile<T>& tile, int i, int j) {
    return cast<T>(*at(tile, i, j));
  }
  template <class T>
  __device__ static void set(const BatchTile<T>& tile, int i, int j, T value) {
    *at(tile, i, j) = cast<S>(value);
  }
};

template <int SlotIndex>
struct Number {
  template <class T>
  __device__ static T get(const BatchTile<T>& tile, int /*i*/, int /*j*/) {
    return tile.slots[SlotIndex].scalar;
  }
};

// ys = Formula(xs) at one element. In an epilogue, the matmul's result is `given`, and is the
// formula's first input.
template <class... Types>
struct List;
template <class Formula, class Outputs, class... Xs>
struct Apply;
template <class Formula, class... Ys, class... Xs>
struct Apply<Formula, List<Ys...>, Xs...> {
  template <class T, class... Given>
  __device__ static void at(const BatchTile<T>& tile, int i, int j, Given... given) {
    const Lanes<T, 1> x[] = {{{given}}..., {{Xs::get(tile, i, j)}}...};
    Lanes<T, 1> y[sizeof...(Ys)];
    Formula::apply(x, y, 0);
    int k = 0;
    (Ys::set(tile, i, j, y[k++].lane[0]), ...);
  }
};

// ---- Stages ----

constexpr __device__ int power_of_two_from(int n) {
  return n <= 1 ? 1 : 2 * power_of_two_from((n + 1) / 2);
}

// One thread's register tile of an [M, N] matmul: a few rows of one column. Adjacent lanes have
// adjacent columns, so they read consecutive elements of b, which lie in different banks. They read
// the same element of a, which shared memory broadcasts. Neither read is a bank conflict.
template <class T, int M, int N>
struct ThreadTile {
  // A buffer's rows start in 8 different banks, so a warp that spanned 32 rows would have a 4-way
  // bank conflict. So even a single column is given two lanes, and a warp spans at most 16 rows.
  static constexpr int kAcross = power_of_two_from(N < 2 ? 2 : N);
  static constexpr int kHeight = (M * kAcross + kThreads - 1) / kThreads;

  int top = threadIdx.x / kAcross * kHeight;
  int column = threadIdx.x % kAcross;
  T sums[kHeight] = {};

  // sums += a b, for the first `rows` rows. Past the edge, the last row is repeated and not used.
  template <class A, class B>
  __device__ void add(int rows, int depth, A a, B b) {
    if (top >= rows || column >= N) return;
#pragma unroll 4
    for (int k = 0; k < depth; ++k) {
      const T factor = b(k, column);
#pragma unroll
      for (int u = 0; u < kHeight; ++u) {
        sums[u] = multiply_add(a(top + u < rows ? top + u : rows - 1, k), factor, sums[u]);
      }
    }
  }

  template <class Visit>
  __device__ void for_each(int rows, Visit visit) const {
#pragma unroll
    for (int u = 0; u < kHeight; ++u) {
      if (top + u < rows && column < N) visit(top + u, column, sums[u]);
    }
  }
};

// A stage's `work` runs for each batch tile. `start` runs before a block's first batch tile, and
// `finish` after its last.
struct Stage {
  template <class T>
  __device__ void start(const BatchTile<T>& /*tile*/) {}
  template <class T>
  __device__ void finish(const BatchTile<T>& /*tile*/) {}
};

template <int N, class Work>
struct Map : Stage {
  template <class T>
  __device__ void work(const BatchTile<T>& tile) {
    for (int e = threadIdx.x; e < tile.rows * N; e += kThreads) Work::at(tile, e / N, e % N);
  }
};

// Epilogue(x w), for x [Height, K] and w [K, N]: a layer's output, or the gradient of its input.
template <int Height, int K, int N, class X, class W, class Epilogue>
struct Layer : Stage {
  template <class T>
  __device__ void work(const BatchTile<T>& tile) {
    // w is read in memory order, so that the loads are coalesced. A warp may therefore be writing
    // a row of the copy or a column. With an odd stride, 32 consecutive elements of either lie in
    // 32 different banks of shared memory. So there is no bank conflict, unless the rows or columns
    // are shorter than a warp.
    constexpr int kStride = N | 1;
    for (int e = threadIdx.x; e < K * N; e += kThreads) {
      const int k = W::kStep == 1 ? e / N : e % K;
      const int j = W::kStep == 1 ? e % N : e / K;
      tile.weight[k * kStride + j] = W::get(tile, k, j);
    }
    __syncthreads();
    ThreadTile<T, Height, N> mine;
    mine.add(
        tile.rows, K, [&](int i, int k) { return X::get(tile, i, k); },
        [&](int k, int j) { return tile.weight[k * kStride + j]; });
    mine.for_each(tile.rows, [&](int i, int j, T value) { Epilogue::at(tile, i, j, value); });
  }
};

// a' b, for a [rows, M] and b [rows, N]: a weight's gradient.
template <class T, int M, int N, class A, class B, int SumSlot>
struct WeightGradient : Stage {
  ThreadTile<T, M, N> mine;

  __device__ void work(const BatchTile<T>& tile) {
    mine.add(
        M, tile.rows, [&](int i, int row) { return A::get(tile, row, i); },
        [&](int row, int j) { return B::get(tile, row, j); });
  }
  __device__ void finish(const BatchTile<T>& tile) {
    mine.for_each(M, [&](int i, int j, T sum) { tile.sum(SumSlot)[i * N + j] = sum; });
  }
};

// The sum or the mean of each column of x [rows, N], as for a bias's gradient. With `OfAll`, the
// sum or the mean of all of x, as for a loss.
template <int N, class X, bool OfAll, bool IsMean, int SumSlot>
struct ColumnSums : Stage {
  double sum = 0;  // of this thread's column

  template <class T>
  __device__ void work(const BatchTile<T>& tile) {
    T partial = 0;
    for (int i = 0; i < tile.rows && threadIdx.x < N; ++i) partial += X::get(tile, i, threadIdx.x);
    sum += partial;
  }
  template <class T>
  __device__ void finish(const BatchTile<T>& tile) {
    if (OfAll) sum = whole_block().sum(sum);
    if (IsMean) sum /= tile.batch * (OfAll ? N : 1);
    if (threadIdx.x < (OfAll ? 1 : N)) tile.sum(SumSlot)[threadIdx.x] = sum;
  }
};

// `Check` of check.cuh, for x [rows, N].
template <int N, class X, class Low, class High>
struct CheckRange : Stage {
  template <class T>
  __device__ void work(const BatchTile<T>& tile) {
    const T low = Low::get(tile, 0, 0);
    const T high = High::get(tile, 0, 0);
    for (int e = threadIdx.x; e < tile.rows * N; e += kThreads) {
      const T value = X::get(tile, e / N, e % N);
      if (!(value >= low && value <= high)) tile.reporter.raise(value, low, high);
    }
  }
};

// The stages that reduce along rows give each of up to 32 rows a group of 8 threads.
__device__ inline ThreadGroups group_for_each_row() { return {kThreads / kMostTileRows, 1}; }

// The sum or the mean of each row of x [rows, N], as softmax's backward pass needs.
template <int N, class X, class Y, bool IsMean>
struct RowSums : Stage {
  template <class T>
  __device__ void work(const BatchTile<T>& tile) {
    const ThreadGroups groups = group_for_each_row();
    const int i = groups.group();
    T sum = 0;
    for (int j = groups.member(); i < tile.rows && j < N; j += groups.size)
      sum += X::get(tile, i, j);
    sum = groups.sum(sum);
    if (i < tile.rows && groups.member() == 0) Y::set(tile, i, 0, IsMean ? sum / N : sum);
  }
};

// `Softmax` of softmax.cuh.
template <int N, class X, class Y, bool Log>
struct RowSoftmax : Stage {
  template <class T>
  __device__ void work(const BatchTile<T>& tile) {
    const ThreadGroups groups = group_for_each_row();
    const int i = groups.group();
    const SoftmaxRow<T, T, 1> row(X::at(tile, i, 0), X::kStep, i < tile.rows ? N : 0, groups);
    write_softmax<Log>(row, Y::at(tile, i, 0), Y::kStep);
  }
};

// `CrossEntropy` of softmax.cuh.
template <class Logits, class Gradient, bool HasGradient, int SumSlot>
struct Loss : Stage {
  Int divisor = 1;
  double sum = 0;

  template <class T>
  __device__ void start(const BatchTile<T>& tile) {
    divisor = tile.labels.divisor();
  }
  template <class T>
  __device__ void work(const BatchTile<T>& tile) {
    const ThreadGroups groups = group_for_each_row();
    const int i = groups.group();
    const bool exists = i < tile.rows;
    const SoftmaxRow<T, T, 1> row(Logits::at(tile, i, 0), Logits::kStep,
                                  exists ? tile.labels.classes : 0, groups);
    T* gradient = HasGradient ? Gradient::at(tile, i, 0) : nullptr;
    if (exists) sum += tile.labels.loss_of(tile.first + i, row, gradient, divisor);
  }
  template <class T>
  __device__ void finish(const BatchTile<T>& tile) {
    sum = whole_block().sum(sum);
    if (threadIdx.x == 0) *tile.sum(SumSlot) = sum / divisor;
  }
};

// ---- The kernels ----

// BufferSize counts the elements of all the buffers, and WeightSize those of the largest weight.
template <class T, int Height, int BufferSize, int WeightSize, int Slots, class Stages>
struct FusedMlp;
template <class T, int Height, int BufferSize, int WeightSize, int Slots, class... Stages>
struct FusedMlp<T, Height, BufferSize, WeightSize, Slots, List<Stages...>> {
  Int rows;
  Int sums_per_block;
  Labels labels;           // if there is a Loss
  FaultReporter reporter;  // if there is a CheckRange
  Slot<T> slots[Slots];

  __device__ void run() const { run_stages(Stages()...); }

  __device__ void run_stages(Stages... stages) const {
    __shared__ Packet<T, 4> buffers[BufferSize / 4 + 1];  // aligned, for vector loads
    __shared__ T weight[WeightSize];
    BatchTile<T> tile{slots, labels, reporter, buffers[0].lane, weight, sums_per_block, rows};
    (stages.start(tile), ...);
    for (tile.first = Int{blockIdx.x} * Height; tile.first < rows;
         tile.first += Int{gridDim.x} * Height) {
      tile.rows = smaller(Height, rows - tile.first);
      ((stages.work(tile), __syncthreads()), ...);  // the next stage reads what all threads wrote
    }
    (stages.finish(tile), ...);
  }
};

// Sums the blocks' partial sums, [blocks, count], over the blocks. Each output gets its own range
// of the `count` results.
template <class T, int Outputs>
struct SumPartials {
  struct Output {
    T* data;
    Int first;  // where its range starts
  };

  const T* parts;
  Int blocks;
  Int count;
  ThreadGroups groups;
  Output outputs[Outputs];

  __device__ void run() const {
    groups.for_each(count, [&](Int e, bool exists) {
      double sum = 0;
      for (Int block = groups.member(); exists && block < blocks; block += groups.size) {
        sum += parts[block * count + e];
      }
      sum = groups.sum(sum);
      if (!exists || groups.member() != 0) return;
      int k = Outputs - 1;
      while (outputs[k].first > e) --k;
      outputs[k].data[e - outputs[k].first] = sum;
    });
  }
};

}  // namespace wick::cuda
