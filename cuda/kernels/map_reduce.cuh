// A Program with totals in it (core/program.hpp), such as layer norm's
//
//   c = x - mean_over(x)       y = c / sqrt(mean_over(c c) + eps)
//
// The obvious way is a launch for each total, and one for each stretch of elementwise work between
// them, with every intermediate value going out to memory. Here a team (teams.cuh) keeps one row
// from start to end. It walks the row once for each round of totals, and once more to write the
// results. Each walk computes the formula from x again, since arithmetic is cheap beside a trip to
// memory, and after the first walk a row of ordinary length is in the cache.
//
// Few long rows would leave most of the GPU idle, so those are split into parts, as in reduce.cuh.
// Blocks cannot wait for one another, so each walk is then a launch of its own, which starts by
// adding up what the parts of the earlier ones left.
#pragma once

#include "elementwise.cuh"
#include "teams.cuh"

namespace wick::cuda {

// What a total has seen so far. Only a variance needs the squares.
template <class T>
struct Tally {
  Wide<T> value;
  Wide<T> squares;

  __device__ static Tally none(Total kind) { return {kind == Total::max ? lowest<T>() : 0, 0}; }
  __device__ static Tally of(T term) { return {term, Wide<T>{term} * term}; }

  __device__ static Wide<T> combine(Total kind, Wide<T> a, Wide<T> b) {
    return kind == Total::max ? scalar::maximum(a, b) : a + b;
  }
  __device__ void add(Total kind, const Tally& other) {
    value = combine(kind, value, other.value);
    if (kind == Total::variance) squares += other.squares;
  }
  __device__ void pool(Total kind, Teams teams) {
    value = teams.pool(value, [kind](Wide<T> a, Wide<T> b) { return combine(kind, a, b); });
    if (kind == Total::variance) squares = teams.sum(squares);
  }

  // mean(x x) - mean(x)^2 cancels badly if the mean is far from 0, so shift x towards 0 first.
  __device__ T result(Total kind, Int count) const {
    if (kind == Total::sum || kind == Total::max) return value;
    const Wide<T> mean = value / count;
    return kind == Total::mean ? mean : scalar::maximum(squares / count - mean * mean, Wide<T>{0});
  }
};

// The reduced dimensions are the innermost of `map`, so element i of a row is row * length + i.
template <class Formula, class T, int Width, int Rank, class... Stored>
struct MapReduce {
  static constexpr int kTotals = Formula::kTotals;
  using Values = Lanes<T, Width>[sizeof...(Stored)];
  using Terms = T[Width][kTotals];

  Elementwise<Formula, T, Width, Rank, Stored...> map;
  Tally<T>* partials;  // [totals, parts, rows], if there is more than one part
  Int rows;
  Int length;
  Int parts;
  Int one_for_each_row;  // a bit for each output that has just one element in each row
  Int written;           // how much of a row the last walk covers: all, or 1 if that is enough
  Int last_walk;         // of this launch
  Int tasks;
  Teams teams;

  __device__ void run() const {
    teams.for_each(tasks, [&](Int task, bool exists) {
      T totals[kTotals] = {};
#pragma unroll
      for (int walk = 0; walk < Formula::kWalks; ++walk) {
        if (walk <= last_walk) find_totals(walk, task, exists, totals);
      }
      if (last_walk < Formula::kWalks || !exists) return;
      visit_row(task, written, totals, [&](Int i, const Values& values, const Terms&) {
        write<0, Stored...>(task % rows, i, values);
      });
    });
  }

  // Each walk runs the whole formula, with 0 for the totals that are not known yet. It uses nothing
  // that depends on those, so NVRTC removes that arithmetic as dead code.
  template <class Visit>
  __device__ void visit_row(Int task, Int end, const T* totals, Visit visit) const {
    const Int turn = task / rows * teams.size + teams.member();
    for (Int i = turn * Width; i < end; i += parts * teams.size * Width) {
      Values values;
      Terms terms;
      map.template read<0, Stored...>(task % rows * length + i, T{}, values);
#pragma unroll
      for (int j = 0; j < Width; ++j) {
        Formula::apply(values + Formula::kOutputs, values, j, totals, terms[j]);
      }
      visit(i, values, terms);
    }
  }

  // Calls visit(t, its kind) for each total that one walk finds.
  template <class Visit>
  __device__ static void for_totals_of(int walk, Visit visit) {
#pragma unroll
    for (int t = 0; t < kTotals; ++t) {
      if (Formula::walk_of(t) == walk) visit(t, Formula::kind_of(t));
    }
  }

  __device__ void find_totals(int walk, Int task, bool exists, T* totals) const {
    Tally<T> tallies[kTotals];
    for_totals_of(walk, [&](int t, Total kind) { tallies[t] = Tally<T>::none(kind); });
    if (exists && (parts == 1 || walk == last_walk)) {
      visit_row(task, length, totals, [&](Int i, const Values&, const Terms& terms) {
#pragma unroll
        for (int j = 0; j < Width; ++j) {
          if (i + j >= length) continue;
          for_totals_of(
              walk, [&](int t, Total kind) { tallies[t].add(kind, Tally<T>::of(terms[j][t])); });
        }
      });
    } else if (exists) {
      for (Int part = teams.member(); part < parts; part += teams.size) {
        for_totals_of(walk, [&](int t, Total kind) {
          tallies[t].add(kind, partials[(t * parts + part) * rows + task % rows]);
        });
      }
    }
    for_totals_of(walk, [&](int t, Total kind) {
      tallies[t].pool(kind, teams);
      totals[t] = tallies[t].result(kind, length);
      const bool leaves_part = exists && walk == last_walk && teams.member() == 0;
      if (leaves_part) partials[t * parts * rows + task] = tallies[t];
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
