// A whole TiledRun (core/tiled_run.hpp) in one kernel: forward through every layer of a narrow MLP,
// the loss, and back again. The idea is that of tiny-cuda-nn (Müller and others, 2021).
//
// The obvious way is a launch for each product. For a narrow layer, the launch takes longer than
// the arithmetic, and on a large batch so does writing each activation out and reading it back.
// Here a block takes a *band* of up to 32 rows through all the *stages*, one for each instruction:
//
//   activations and their gradients   stay in *tiles* of shared memory, and go no further
//   a layer's weight                  is copied to shared memory for its stage
//   the weights' gradients            grow in registers, from one band of the block to the next
//
// Only the sums over the batch cross between blocks. Each block leaves its own, and `AddParts` adds
// those up in a fixed order. With one block there is nothing to add, and no second launch.
//
// This file knows nothing of MLPs. lower/run.cpp writes each instruction as a type, such as
//
//   Layer<32, 2, 32, InMemory<...>, InMemory<...>, Apply<Formula0, List<InTile<...>>, ...>>
//
// so every size is a constant, the loops unroll, and any activation is just part of a formula.
#pragma once

#include "product.cuh"
#include "softmax.cuh"

namespace wick::cuda {

// What every stage is given.
template <class T>
struct Band {
  const Slot<T>* slots;  // the run's addresses and scalars
  const Labels& labels;
  const Alarm& alarm;
  T* tiles;
  T* weight;
  Int sums_per_block;
  Int batch;  // its rows
  Int first = 0;
  int rows = 0;

  // Where this block leaves a sum: in its part of them all, or if it is alone, in the output.
  __device__ T* sum(int slot) const {
    return static_cast<T*>(slots[slot].data) + blockIdx.x * sums_per_block;
  }
};

// ---- Operands. Each finds element (i, j), where i is a row of the band. ----

template <int Start, int RowStride, int Step, bool IsBool>
struct InTile {
  static constexpr int kStep = Step;

  template <class T>
  __device__ static T* at(const Band<T>& band, int i, int j) {
    return band.tiles + Start + i * RowStride + j * Step;
  }
  template <class T>
  __device__ static T get(const Band<T>& band, int i, int j) {
    return *at(band, i, j);
  }
  template <class T>
  __device__ static void set(const Band<T>& band, int i, int j, T value) {
    *at(band, i, j) = IsBool ? value != 0 : value;
  }
};

// `Slides` is false for a weight, whose rows are not the batch's.
template <int SlotIndex, class S, Int RowStride, Int Step, bool Slides>
struct InMemory {
  static constexpr Int kStep = Step;

  template <class T>
  __device__ static S* at(const Band<T>& band, int i, int j) {
    const Int row = (Slides ? band.first : 0) + i;
    return static_cast<S*>(band.slots[SlotIndex].data) + row * RowStride + j * Step;
  }
  template <class T>
  __device__ static T get(const Band<T>& band, int i, int j) {
    return cast<T>(*at(band, i, j));
  }
  template <class T>
  __device__ static void set(const Band<T>& band, int i, int j, T value) {
    *at(band, i, j) = cast<S>(value);
  }
};

template <int SlotIndex>
struct Number {
  template <class T>
  __device__ static T get(const Band<T>& band, int /*i*/, int /*j*/) {
    return band.slots[SlotIndex].scalar;
  }
};

// ys = Formula(xs) at one element. An epilogue is given the product, which comes before the xs.
template <class... Types>
struct List;
template <class Formula, class Outputs, class... Xs>
struct Apply;
template <class Formula, class... Ys, class... Xs>
struct Apply<Formula, List<Ys...>, Xs...> {
  template <class T, class... Given>
  __device__ static void at(const Band<T>& band, int i, int j, Given... given) {
    const Lanes<T, 1> x[] = {{{given}}..., {{Xs::get(band, i, j)}}...};
    Lanes<T, 1> y[sizeof...(Ys)];
    Formula::apply(x, y, 0);
    int k = 0;
    (Ys::set(band, i, j, y[k++].lane[0]), ...);
  }
};

// ---- Stages ----

constexpr __device__ int power_of_two_from(int n) {
  return n <= 1 ? 1 : 2 * power_of_two_from((n + 1) / 2);
}

// One thread's share of an [M, N] product: a few rows of one column. Neighbouring threads have
// neighbouring columns, so a warp reads one stretch of b, and all of it reads the same elements of
// a. Shared memory serves each of those in one go.
template <class T, int M, int N>
struct Strip {
  // With 32 rows in one warp, four would share each bank. So even one column is given two lanes.
  static constexpr int kAcross = power_of_two_from(N < 2 ? 2 : N);
  static constexpr int kHeight = (M * kAcross + kThreads - 1) / kThreads;

  int top = threadIdx.x / kAcross * kHeight;
  int column = threadIdx.x % kAcross;
  T sums[kHeight] = {};

  // Adds a b, for the first `rows` rows. A strip that hangs over the edge repeats the last.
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

// A stage has `work`, for each band. These two come before the block's first, and after its last.
struct Stage {
  template <class T>
  __device__ void start(const Band<T>& /*band*/) {}
  template <class T>
  __device__ void finish(const Band<T>& /*band*/) {}
};

template <int N, class Work>
struct Map : Stage {
  template <class T>
  __device__ void work(const Band<T>& band) {
    for (int e = threadIdx.x; e < band.rows * N; e += kThreads) Work::at(band, e / N, e % N);
  }
};

// Epilogue(x w), for x [Height, K] and w [K, N]: a layer going forward, or back to its input.
template <int Height, int K, int N, class X, class W, class Epilogue>
struct Layer : Stage {
  template <class T>
  __device__ void work(const Band<T>& band) {
    // w is read in the order of its memory, so a warp may be writing a row of the copy or a column.
    // Shared memory has 32 banks, and accesses to one bank take turns. With an odd stride, 32
    // neighbours lie in 32 different banks either way.
    constexpr int kStride = N | 1;
    for (int e = threadIdx.x; e < K * N; e += kThreads) {
      const int k = W::kStep == 1 ? e / N : e % K;
      const int j = W::kStep == 1 ? e % N : e / K;
      band.weight[k * kStride + j] = W::get(band, k, j);
    }
    __syncthreads();
    Strip<T, Height, N> strip;
    strip.add(
        band.rows, K, [&](int i, int k) { return X::get(band, i, k); },
        [&](int k, int j) { return band.weight[k * kStride + j]; });
    strip.for_each(band.rows, [&](int i, int j, T product) { Epilogue::at(band, i, j, product); });
  }
};

// a' b, for a [rows, M] and b [rows, N]: a weight's gradient.
template <class T, int M, int N, class A, class B, int SumSlot>
struct SumOfProducts : Stage {
  Strip<T, M, N> strip;

  __device__ void work(const Band<T>& band) {
    strip.add(
        M, band.rows, [&](int i, int row) { return A::get(band, row, i); },
        [&](int row, int j) { return B::get(band, row, j); });
  }
  __device__ void finish(const Band<T>& band) {
    strip.for_each(M, [&](int i, int j, T sum) { band.sum(SumSlot)[i * N + j] = sum; });
  }
};

// The sum or the mean of each column of x [rows, N], as for a bias's gradient, or of them all.
template <int N, class X, bool OfAll, bool IsMean, int SumSlot>
struct SumOfRows : Stage {
  double total = 0;  // of this thread's column

  template <class T>
  __device__ void work(const Band<T>& band) {
    T few = 0;
    for (int i = 0; i < band.rows && threadIdx.x < N; ++i) few += X::get(band, i, threadIdx.x);
    total += few;
  }
  template <class T>
  __device__ void finish(const Band<T>& band) {
    if (OfAll) total = whole_block().sum(total);
    if (IsMean) total /= band.batch * (OfAll ? N : 1);
    if (threadIdx.x < (OfAll ? 1 : N)) band.sum(SumSlot)[threadIdx.x] = total;
  }
};

// `Check` of check.cuh, for x [rows, N].
template <int N, class X, class Low, class High>
struct Within : Stage {
  template <class T>
  __device__ void work(const Band<T>& band) {
    const T low = Low::get(band, 0, 0);
    const T high = High::get(band, 0, 0);
    for (int e = threadIdx.x; e < band.rows * N; e += kThreads) {
      const T value = X::get(band, e / N, e % N);
      if (!(value >= low && value <= high)) band.alarm.raise(value, low, high);
    }
  }
};

// The stages that work along rows have a team of 8 threads for each of up to 32 rows.
__device__ inline Teams team_for_each_row() { return {kThreads / kTallestBand, 1}; }

// The sum or the mean of each row of x [rows, N], as softmax's backward pass needs.
template <int N, class X, class Y, bool IsMean>
struct SumAlongRows : Stage {
  template <class T>
  __device__ void work(const Band<T>& band) {
    const Teams teams = team_for_each_row();
    const int i = teams.team();
    T total = 0;
    for (int j = teams.member(); i < band.rows && j < N; j += teams.size)
      total += X::get(band, i, j);
    total = teams.sum(total);
    if (i < band.rows && teams.member() == 0) Y::set(band, i, 0, IsMean ? total / N : total);
  }
};

// `Softmax` of softmax.cuh.
template <int N, class X, class Y, bool Log>
struct SoftmaxOfRows : Stage {
  template <class T>
  __device__ void work(const Band<T>& band) {
    const Teams teams = team_for_each_row();
    const int i = teams.team();
    const SoftmaxRow<T, T, 1> row(X::at(band, i, 0), X::kStep, i < band.rows ? N : 0, teams);
    write_softmax<Log>(row, Y::at(band, i, 0), Y::kStep);
  }
};

// `CrossEntropy` of softmax.cuh.
template <class Logits, class Slope, bool HasSlope, int SumSlot>
struct Loss : Stage {
  Int divisor = 1;
  double total = 0;

  template <class T>
  __device__ void start(const Band<T>& band) {
    divisor = band.labels.divisor();
  }
  template <class T>
  __device__ void work(const Band<T>& band) {
    const Teams teams = team_for_each_row();
    const int i = teams.team();
    const bool exists = i < band.rows;
    const SoftmaxRow<T, T, 1> row(Logits::at(band, i, 0), Logits::kStep,
                                  exists ? band.labels.classes : 0, teams);
    T* slope = HasSlope ? Slope::at(band, i, 0) : nullptr;
    if (exists) total += band.labels.loss_of(band.first + i, row, slope, divisor);
  }
  template <class T>
  __device__ void finish(const Band<T>& band) {
    total = whole_block().sum(total);
    if (threadIdx.x == 0) *band.sum(SumSlot) = total / divisor;
  }
};

// ---- The kernels ----

// The sizes of the tiles and of the largest weight count elements.
template <class T, int Height, int TileSize, int WeightSize, int Slots, class Stages>
struct Bands;
template <class T, int Height, int TileSize, int WeightSize, int Slots, class... Stages>
struct Bands<T, Height, TileSize, WeightSize, Slots, List<Stages...>> {
  Int rows;
  Int sums_per_block;
  Labels labels;  // if there is a Loss
  Alarm alarm;    // if there is a Within
  Slot<T> slots[Slots];

  __device__ void run() const { run_stages(Stages()...); }

  __device__ void run_stages(Stages... stages) const {
    __shared__ Packet<T, 4> tiles[TileSize / 4 + 1];  // aligned, to be read four at a time
    __shared__ T weight[WeightSize];
    Band<T> band{slots, labels, alarm, tiles[0].lane, weight, sums_per_block, rows};
    (stages.start(band), ...);
    for (band.first = Int{blockIdx.x} * Height; band.first < rows;
         band.first += Int{gridDim.x} * Height) {
      band.rows = smaller(Height, rows - band.first);
      ((stages.work(band), __syncthreads()), ...);  // the next stage reads what all threads wrote
    }
    (stages.finish(band), ...);
  }
};

// Adds up the blocks' sums, [blocks, count], and deals the totals out among the outputs.
template <class T, int Outputs>
struct AddParts {
  struct Output {
    T* data;
    Int first;  // of its elements, among `count`
  };

  const T* parts;
  Int blocks;
  Int count;
  Teams teams;
  Output outputs[Outputs];

  __device__ void run() const {
    teams.for_each(count, [&](Int e, bool exists) {
      double total = 0;
      for (Int block = teams.member(); exists && block < blocks; block += teams.size) {
        total += parts[block * count + e];
      }
      total = teams.sum(total);
      if (!exists || teams.member() != 0) return;
      int k = Outputs - 1;
      while (outputs[k].first > e) --k;
      outputs[k].data[e - outputs[k].first] = total;
    });
  }
};

}  // namespace wick::cuda
