// One kernel for every reduction: sum, mean, prod, max, min, argmax and argmin.
//
// The obvious kernel has one thread loop over the inputs of each output. A sum of a million numbers
// would then run on a single thread. Here the work is divided at three levels:
//
//   1. Each thread reduces a share of the inputs, in a register. Adjacent threads read adjacent
//      addresses, so the loads are coalesced.
//   2. The threads of a group (thread_groups.cuh) combine their registers, in log2(size) rounds.
//   3. A group is at most one block, and a GPU runs hundreds of blocks at once. So an output with
//      very many inputs is split into parts, with a group for each.
//
// Blocks cannot wait for one another, so how are the parts combined? Atomic additions would arrive
// in a different order in each run, and floating-point addition is not associative, so the result
// would not repeat. Instead the first pass writes each part's result to memory, and a second launch
// of the same kernel combines those in a fixed order.
//
// A Reducer says which reduction it is: `identity` is the starting value, `of` turns an element
// into a value, `combine` merges two values, and `result` turns the last value into the output.
#pragma once

#include "thread_groups.cuh"

namespace wick::cuda {

template <class T>
struct Sum {
  using Value = Wide<T>;
  __device__ static Value identity() { return {}; }
  __device__ static Value of(T x, Int) { return convert<Value>(x); }
  __device__ static Value combine(Value a, Value b) { return scalar::add(a, b); }
  __device__ static Value result(Value sum, Int) { return sum; }
};

template <class T>
struct Mean : Sum<T> {
  __device__ static Wide<T> result(Wide<T> sum, Int count) {
    if constexpr (scalar::kIsComplex<T>) {
      return {sum.re / count, sum.im / count};
    } else {
      return sum / count;
    }
  }
};

template <class T>
struct Prod : Sum<T> {
  __device__ static Wide<T> identity() { return convert<Wide<T>>(1); }
  __device__ static Wide<T> combine(Wide<T> a, Wide<T> b) { return scalar::mul(a, b); }
};

template <class T, bool Largest>
struct Extreme {
  using Value = T;
  __device__ static T identity() { return Largest ? lowest<T>() : highest<T>(); }
  __device__ static T of(T x, Int) { return x; }
  __device__ static T combine(T a, T b) {
    return Largest ? scalar::maximum(a, b) : scalar::minimum(a, b);
  }
  __device__ static T result(T best, Int) { return best; }
};

template <class T, bool Largest>
struct ArgExtreme {
  struct Value {
    T x;
    Int index;
  };
  __device__ static Value identity() { return {Extreme<T, Largest>::identity(), highest<Int>()}; }
  __device__ static Value of(T x, Int index) { return {x, index}; }
  // Values are not combined in index order, but a tie must go to the lowest index.
  __device__ static Value combine(Value a, Value b) {
    const Value earlier = a.index < b.index ? a : b;
    const Value later = a.index < b.index ? b : a;
    return scalar::displaces(later.x, earlier.x, Largest) ? later : earlier;
  }
  __device__ static Int result(Value best, Int) { return best.index; }
};

// clang-format off
template <class T> using Max = Extreme<T, true>;
template <class T> using Min = Extreme<T, false>;
template <class T> using ArgMax = ArgExtreme<T, true>;
template <class T> using ArgMin = ArgExtreme<T, false>;
// clang-format on

template <template <class> class Reducer, class T, class Y, class X, int Width, int KeptRank,
          int ReducedRank>
struct Reduce {
  using R = Reducer<T>;
  using Value = typename R::Value;

  Y* y;
  const X* x;
  Value* partials;  // [parts, outputs], if there is more than one part
  Int outputs;
  Int length;  // inputs to each output
  Int parts;
  Loop<KeptRank, 2> kept;
  Loop<ReducedRank, 1> reduced;
  ThreadGroups groups;
  Int is_second_pass;

  __device__ void run() const {
    const bool is_last_pass = is_second_pass || parts == 1;
    groups.for_each(is_last_pass ? outputs : parts * outputs, [&](Int task, bool exists) {
      Value value = R::identity();
      if (exists) value = is_second_pass ? read_parts(task) : read_inputs(task);
      value = groups.all_reduce(value, [](Value a, Value b) { return R::combine(a, b); });
      if (!exists || groups.member() != 0) return;
      if (is_last_pass) {
        y[kept.offset(0, task)] = cast<Y>(R::result(value, length));
      } else {
        partials[task] = value;
      }
    });
  }

  // The threads of all the parts of one output are interleaved along its inputs, Width elements at
  // a time, so that adjacent threads read adjacent addresses.
  __device__ Value read_inputs(Int task) const {
    const X* start = x + kept.offset(1, task % outputs);
    const Int thread = task / outputs * groups.size + groups.member();
    Value value = R::identity();
    for (Int i = thread * Width; i < length; i += parts * groups.size * Width) {
      const auto xs = load<Width>(start + reduced.offset(0, i), reduced.step(0), length - i, T{});
#pragma unroll
      for (int j = 0; j < Width; ++j) {
        if (i + j < length) value = R::combine(value, R::of(xs.lane[j], i + j));
      }
    }
    return value;
  }

  __device__ Value read_parts(Int output) const {
    Value value = R::identity();
    for (Int part = groups.member(); part < parts; part += groups.size) {
      value = R::combine(value, partials[part * outputs + output]);
    }
    return value;
  }
};

// A running sum looks sequential, but a chunk of a row needs only the sum of the chunks before it.
// So there are three steps: sum each chunk (`only_sums`), take the running sum of those sums by the
// same method, and then scan each chunk from its starting value. One thread group takes one chunk,
// with consecutive elements going to consecutive members.
template <class T, class Y, class X, int Rank>
struct Cumsum {
  Y* y;
  const X* x;
  Wide<T>* chunk_sums;   // [chunks, rows]
  Loop<Rank, 2> starts;  // of each row, in x and in y
  Int x_step;
  Int y_step;
  Int rows;
  Int length;
  Int chunks;
  Int iterations;  // of each member in a chunk
  ThreadGroups groups;
  Int only_sums;

  __device__ void run() const {
    groups.for_each(chunks * rows, [&](Int task, bool exists) {
      const X* from = x + starts.offset(0, task % rows);
      Y* to = y + starts.offset(1, task % rows);
      Wide<T> sum = {};
      if (exists && !only_sums && task >= rows) sum = chunk_sums[task - rows];
      Int i = task / rows * iterations * groups.size + groups.member();
      for (Int n = 0; n < iterations; ++n, i += groups.size) {
        const bool is_inside = exists && i < length;
        Wide<T> value = is_inside ? cast<Wide<T>>(from[i * x_step]) : Wide<T>{};
        const Wide<T> prefix = groups.scan(value);
        if (is_inside && !only_sums) to[i * y_step] = cast<Y>(scalar::add(sum, prefix));
        sum = scalar::add(sum, value);
      }
      if (exists && only_sums && groups.member() == 0) chunk_sums[task] = sum;
    });
  }
};

// The sum of the squares of many tensors, in one launch. The tensors are cut into tiles as for
// `Foreach` (elementwise.cuh), and each block writes the sum over its tiles to sums[block].
template <class T, int Width, int Tensors>
struct SumOfSquares {
  struct Tensor {
    Int first_tile;
    Int numel;
    const T* data;
  };

  double* sums;
  Tensor tensors[Tensors];
  Int tiles;

  __device__ void run() const {
    double sum = 0;
    int t = 0;
    for (Int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      while (t + 1 < Tensors && tensors[t + 1].first_tile <= tile) ++t;
      const Int index = ((tile - tensors[t].first_tile) * kThreads + threadIdx.x) * Width;
      const auto xs = load<Width>(tensors[t].data + index, 1, tensors[t].numel - index, 0.0);
#pragma unroll
      for (const double x : xs.lane) sum += x * x;
    }
    sum = whole_block().sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
  }
};

}  // namespace wick::cuda
