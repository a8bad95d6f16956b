// Reduction fusion: a Program with reductions in it (core/program.hpp), such as layer norm's
//
//   c = x - mean_over(x)       y = c / sqrt(mean_over(c c) + eps)
//
// The obvious way is a launch for each reduction, and one for the elementwise work between them,
// with every intermediate value written to memory. Here a thread group (thread_groups.cuh) keeps
// one row from start to end, and makes several *passes* over it. Reductions that do not depend on
// each other share a pass, and a last pass writes the results. Each pass recomputes the formula
// from x: arithmetic is cheap beside memory traffic, and after the first pass a row of ordinary
// length is in the cache.
//
// A few long rows would leave most of the GPU idle, so they are split into parts, as in reduce.cuh.
// Blocks cannot wait for one another, so each pass is then a separate launch, which starts by
// combining the partial results of the earlier passes.
#pragma once

#include "elementwise.cuh"
#include "thread_groups.cuh"

namespace wick::cuda {

// The partial result of one reduction. Only a variance needs the squares.
template <class T>
struct Partial {
  Wide<T> value;
  Wide<T> squares;

  __device__ static Partial init(ReduceOp op) { return {op == ReduceOp::max ? lowest<T>() : 0, 0}; }
  __device__ static Partial of(T term) { return {term, Wide<T>{term} * term}; }

  __device__ static Wide<T> combine(ReduceOp op, Wide<T> a, Wide<T> b) {
    return op == ReduceOp::max ? scalar::maximum(a, b) : a + b;
  }
  __device__ void add(ReduceOp op, const Partial& other) {
    value = combine(op, value, other.value);
    if (op == ReduceOp::variance) squares += other.squares;
  }
  __device__ void all_reduce(ReduceOp op, ThreadGroups groups) {
    value = groups.all_reduce(value, [op](Wide<T> a, Wide<T> b) { return combine(op, a, b); });
    if (op == ReduceOp::variance) squares = groups.sum(squares);
  }

  // mean(x x) - mean(x)^2 cancels badly if the mean is far from 0, so a program that asks for a
  // variance should shift x towards 0 first.
  __device__ T result(ReduceOp op, Int count) const {
    if (op == ReduceOp::sum || op == ReduceOp::max) return value;
    const Wide<T> mean = value / count;
    return op == ReduceOp::mean ? mean : scalar::maximum(squares / count - mean * mean, Wide<T>{0});
  }
};

// The reduced dimensions are the innermost of `map`, so element i of a row is row * length + i.
template <class Formula, class T, int Width, int Rank, class... Stored>
struct MapReduce {
  static constexpr int kReductions = Formula::kReductions;
  using Values = Lanes<T, Width>[sizeof...(Stored)];
  using Terms = T[Width][kReductions];

  Elementwise<Formula, T, Width, Rank, Stored...> map;
  Partial<T>* partials;  // [reductions, parts, rows], if there is more than one part
  Int rows;
  Int length;
  Int parts;
  Int one_for_each_row;  // a bit for each output that has just one element in each row
  Int written;           // elements of a row that the output pass covers: all, or just 1
  Int last_pass;         // of this launch
  Int tasks;
  ThreadGroups groups;

  __device__ void run() const {
    groups.for_each(tasks, [&](Int task, bool exists) {
      T reduced[kReductions] = {};
#pragma unroll
      for (int pass = 0; pass < Formula::kPasses; ++pass) {
        if (pass <= last_pass) run_pass(pass, task, exists, reduced);
      }
      if (last_pass < Formula::kPasses || !exists) return;
      visit_row(task, written, reduced, [&](Int i, const Values& values, const Terms&) {
        write<0, Stored...>(task % rows, i, values);
      });
    });
  }

  // Each pass runs the whole formula, with 0 for the reductions that are not known yet. The pass
  // uses no value that depends on those zeros, so NVRTC removes that arithmetic as dead code.
  template <class Visit>
  __device__ void visit_row(Int task, Int end, const T* reduced, Visit visit) const {
    const Int thread = task / rows * groups.size + groups.member();
    for (Int i = thread * Width; i < end; i += parts * groups.size * Width) {
      Values values;
      Terms terms;
      map.template read<0, Stored...>(task % rows * length + i, T{}, values);
#pragma unroll
      for (int j = 0; j < Width; ++j) {
        Formula::apply(values + Formula::kOutputs, values, j, reduced, terms[j]);
      }
      visit(i, values, terms);
    }
  }

  // Calls visit(t, op) for each reduction t that this pass computes.
  template <class Visit>
  __device__ static void for_reductions_of(int pass, Visit visit) {
#pragma unroll
    for (int t = 0; t < kReductions; ++t) {
      if (Formula::pass_of(t) == pass) visit(t, Formula::op_of(t));
    }
  }

  __device__ void run_pass(int pass, Int task, bool exists, T* reduced) const {
    Partial<T> acc[kReductions];
    for_reductions_of(pass, [&](int t, ReduceOp op) { acc[t] = Partial<T>::init(op); });
    if (exists && (parts == 1 || pass == last_pass)) {
      visit_row(task, length, reduced, [&](Int i, const Values&, const Terms& terms) {
#pragma unroll
        for (int j = 0; j < Width; ++j) {
          if (i + j >= length) continue;
          for_reductions_of(
              pass, [&](int t, ReduceOp op) { acc[t].add(op, Partial<T>::of(terms[j][t])); });
        }
      });
    } else if (exists) {
      for (Int part = groups.member(); part < parts; part += groups.size) {
        for_reductions_of(pass, [&](int t, ReduceOp op) {
          acc[t].add(op, partials[(t * parts + part) * rows + task % rows]);
        });
      }
    }
    for_reductions_of(pass, [&](int t, ReduceOp op) {
      acc[t].all_reduce(op, groups);
      reduced[t] = acc[t].result(op, length);
      const bool leaves_part = exists && pass == last_pass && groups.member() == 0;
      if (leaves_part) partials[t * parts * rows + task] = acc[t];
    });
  }

  template <int I, class S, class... Rest>
  __device__ void write(Int row, Int i, const Values& values) const {
    const bool is_single = (one_for_each_row >> I & 1) != 0;
    if (!is_single || i == 0) {
      store(map.template address<S>(I, row * length + i), map.loop.step(I),
            is_single ? 1 : length - i, values[I]);
    }
    if constexpr (I + 1 < Formula::kOutputs) write<I + 1, Rest...>(row, i, values);
  }
};

}  // namespace wick::cuda
