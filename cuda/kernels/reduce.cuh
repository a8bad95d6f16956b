// One kernel for every reduction. A Reducer says what an element counts as, how two such values
// combine, and what the last one means.
//
// The obvious kernel has one thread loop over each output's inputs. Here a team shares them out
// (teams.cuh), and each member keeps its total in a register until they pool at the end.
//
// A team is at most a block, which for a sum of everything would still leave most of the GPU idle.
// So an output with very many inputs is split into parts, with a team each. Adding the parts up
// with atomics would round differently from run to run, so the first pass leaves them in memory
// and a second pass of the same kernel combines them in a fixed order.
#pragma once

#include "teams.cuh"

namespace wick::cuda {

template <class T>
struct Sum {
  using Value = Wide<T>;
  __device__ static Value none() { return {}; }
  __device__ static Value of(T x, Int) { return convert<Value>(x); }
  __device__ static Value combine(Value a, Value b) { return scalar::add(a, b); }
  __device__ static Value result(Value total, Int) { return total; }
};

template <class T>
struct Mean : Sum<T> {
  __device__ static Wide<T> result(Wide<T> total, Int count) {
    if constexpr (scalar::kIsComplex<T>) {
      return {total.re / count, total.im / count};
    } else {
      return total / count;
    }
  }
};

template <class T>
struct Prod : Sum<T> {
  __device__ static Wide<T> none() { return convert<Wide<T>>(1); }
  __device__ static Wide<T> combine(Wide<T> a, Wide<T> b) { return scalar::mul(a, b); }
};

template <class T, bool Largest>
struct Extreme {
  using Value = T;
  __device__ static T none() { return Largest ? lowest<T>() : highest<T>(); }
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
  __device__ static Value none() { return {Extreme<T, Largest>::none(), highest<Int>()}; }
  __device__ static Value of(T x, Int index) { return {x, index}; }
  // Values meet in any order, but a tie must go to the first.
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
  Teams teams;
  Int is_second_pass;

  __device__ void run() const {
    const bool is_last_pass = is_second_pass || parts == 1;
    teams.for_each(is_last_pass ? outputs : parts * outputs, [&](Int task, bool exists) {
      Value value = R::none();
      if (exists) value = is_second_pass ? read_parts(task) : read_inputs(task);
      value = teams.pool(value, [](Value a, Value b) { return R::combine(a, b); });
      if (!exists || teams.member() != 0) return;
      if (is_last_pass) {
        y[kept.offset(0, task)] = cast<Y>(R::result(value, length));
      } else {
        partials[task] = value;
      }
    });
  }

  // The threads of all an output's parts take turns along it, Width elements at a time.
  __device__ Value read_inputs(Int task) const {
    const X* start = x + kept.offset(1, task % outputs);
    const Int turn = task / outputs * teams.size + teams.member();
    Value value = R::none();
    for (Int i = turn * Width; i < length; i += parts * teams.size * Width) {
      const auto xs = load<Width>(start + reduced.offset(0, i), reduced.step(0), length - i, T{});
#pragma unroll
      for (int j = 0; j < Width; ++j) {
        if (i + j < length) value = R::combine(value, R::of(xs.lane[j], i + j));
      }
    }
    return value;
  }

  __device__ Value read_parts(Int output) const {
    Value value = R::none();
    for (Int part = teams.member(); part < parts; part += teams.size) {
      value = R::combine(value, partials[part * outputs + output]);
    }
    return value;
  }
};

// A running sum looks sequential, but a chunk of it needs only the total of the chunks before.
// So: total each chunk, take the running sum of those totals in the same way, and then walk each
// chunk from there. A team takes a chunk, with neighbouring elements for neighbouring members.
template <class T, class Y, class X, int Rank>
struct Cumsum {
  Y* y;
  const X* x;
  Wide<T>* totals;       // [chunks, rows]
  Loop<Rank, 2> starts;  // of each row, in x and in y
  Int x_step;
  Int y_step;
  Int rows;
  Int length;
  Int chunks;
  Int turns;  // of each member in a chunk
  Teams teams;
  Int only_totals;

  __device__ void run() const {
    teams.for_each(chunks * rows, [&](Int task, bool exists) {
      const X* from = x + starts.offset(0, task % rows);
      Y* to = y + starts.offset(1, task % rows);
      Wide<T> sum = {};
      if (exists && !only_totals && task >= rows) sum = totals[task - rows];
      Int i = task / rows * turns * teams.size + teams.member();
      for (Int turn = 0; turn < turns; ++turn, i += teams.size) {
        const bool is_inside = exists && i < length;
        Wide<T> value = is_inside ? cast<Wide<T>>(from[i * x_step]) : Wide<T>{};
        const Wide<T> up_to_mine = teams.scan(value);
        if (is_inside && !only_totals) to[i * y_step] = cast<Y>(scalar::add(sum, up_to_mine));
        sum = scalar::add(sum, value);
      }
      if (exists && only_totals && teams.member() == 0) totals[task] = sum;
    });
  }
};

// The squares of many tensors in one launch, cut into tiles as for `Foreach` (elementwise.cuh).
// Each block leaves the sum for its tiles in sums[block].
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
