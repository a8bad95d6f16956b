// Attention without its matrix of weights (Dao and others, "FlashAttention", 2022).
//
// The obvious way computes all of softmax(scores), [queries, keys], and multiplies it by v. For
// 8,000 tokens that is 256 MB for each head, which is written and read several times. Here only one
// tile of that matrix exists at a time (attention_scores.hpp), and the tile stays in the cache.
//
// A softmax seems to need its whole row first, to find the maximum. The *online softmax* avoids
// that by keeping three running values for each query:
//
//   row_max = the largest score so far
//   sum_exp = the sum of e^(score - row_max), which is the softmax's denominator
//   y       = the sum of e^(score - row_max) v
//
// When a tile raises row_max by d, multiply sum_exp and y by e^-d. The result is y / sum_exp.
//
// The backward pass recomputes each tile's weights p from the final row_max and sum_exp. Then
//
//   dv += p' dy       ds = p (dy v' - delta)       dq += scale ds k       dk += scale ds' q
//
// where `delta` is the sum of p (dy v') over all of a query's keys, as in softmax's derivative.
// Since y = p v, delta is just the dot product of the query's dy and y, and needs no tile.
#include <numeric>

#include "attention_scores.hpp"
#include "kernels.hpp"
#include "loops/fold.hpp"

namespace wick::cpu {

namespace attention {

namespace {

// How the threads divide the work. With few heads, each head is split into `shares`, and its chunks
// of queries are dealt to the shares round-robin. Contiguous halves would be unbalanced: under
// a causal mask the later queries see far more keys.
struct WorkSplit {
  WorkSplit(const Context& context, const Problem& problem) {
    const int64_t work_per_query = std::min<int64_t>(problem.keys, 4096) *
                                   (4 + (problem.key_features + problem.value_features) / 16);
    const int64_t panels = ceil_div(problem.queries, kPanel);
    threads = std::min(threads_for(context, problem.heads * problem.queries * work_per_query),
                       problem.heads * panels);
    if (problem.heads < 4 * threads) {
      shares = std::min(threads / std::gcd(threads, problem.heads), panels);
    }
    if (shares > 1) chunk = std::clamp(panels / (4 * shares) * kPanel, kPanel, kChunk);
    tasks = problem.heads * shares;
  }

  // Calls body(workspace, head, share) for every head and share. Each thread has its own workspace.
  template <class Workspace, class Body>
  void run(Context& caller, const Body& body) const {
    share_tasks<Workspace>(caller, tasks, threads, [&](Workspace& work, int64_t task) {
      body(work, task / shares, task % shares);
    });
  }

  // Cuts `all` into parts of `size`, and calls visit(part) on the parts that belong to `share`.
  template <class Visit>
  void for_each_part(Range all, int64_t size, int64_t share, const Visit& visit) const {
    for (int64_t i = share * size; i < all.count; i += shares * size) visit(all.part(i, size));
  }

  int64_t threads;
  int64_t shares = 1;
  int64_t chunk = kChunk;
  int64_t tasks;
};

// A query whose keys are all masked has a denominator of 0, and its weights are defined as 0.
template <class T>
T inverse_of(T sum_exp) {
  return sum_exp == 0 ? 0 : 1 / sum_exp;
}

template <class T>
struct Forward {
  // Computes y, row_max and sum_exp for a chunk of queries. `store_results` puts back any confined
  // NaN.
  void attend(const Problem& problem, int64_t head, Range chunk) {
    scores.take_chunk(problem, head, chunk);
    y.clear(chunk.count, problem.value_features);
    // If row_max began at -inf, a fully masked first tile would give e^(-inf + inf) = NaN.
    std::fill_n(row_max, round_up(chunk.count, kLanes), std::numeric_limits<T>::lowest());
    std::fill_n(sum_exp, round_up(chunk.count, kLanes), T{0});

    const Range keys = scores.keys();
    for (int64_t first = 0; first < keys.count; first += kBlock) {
      scores.for_each_tile(keys.part(first, kBlock), [&](const ScoreTile& tile) {
        for (int64_t i = 0; i < tile.queries; i += kLanes) exponentiate(tile, i, first > 0);
        const Matrix<const T> weights{scores.values[0], 1, kPanel};
        multiply_tiles<T>(weights, scores.v.to_read(0), y.to_write(tile.first), tile.queries,
                          tile.keys, problem.value_features, /*accumulate=*/true);
      });
    }
    for (int64_t i = 0; i < chunk.count; ++i) {
      // If a query's scores are all -inf without being masked, its softmax is NaN.
      if (sum_exp[i] == 0 && scores.sees_a_key(i)) sum_exp[i] = NAN;
      const T factor = inverse_of(sum_exp[i]);
      for (T& value : y[i]) value *= factor;
    }
  }

  // One step of the online softmax, for kLanes queries. It replaces their scores with
  // e^(score - row_max), updates row_max and sum_exp, and rescales y.
  void exponentiate(const ScoreTile& tile, int64_t lane, bool has_sums) {
    const int64_t first = tile.first + lane;
    using Queries = Eigen::Array<T, kLanes, 1>;
    const auto scores_of = [&](int64_t key) { return Queries::Map(&scores.values[key][lane]); };
    Queries largest = Queries::Map(row_max + first);
    for (int64_t j = 0; j < tile.keys; ++j) largest = largest.max(scores_of(j));

    Queries sum = Queries::Zero();
    for (int64_t j = 0; j < tile.keys; ++j) {
      T* row = &scores.values[j][lane];
#pragma omp simd
      for (int i = 0; i < kLanes; ++i) row[i] = exponential(row[i] - largest[i]);
      sum += scores_of(j);
    }

    T rescale[kLanes];
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) {
      rescale[i] = exponential(row_max[first + i] - largest[i]);
      sum_exp[first + i] = sum_exp[first + i] * rescale[i] + sum[i];
      row_max[first + i] = largest[i];
    }
    for (int64_t i = 0; i < std::min<int64_t>(kLanes, tile.queries - lane) && has_sums; ++i) {
      const T factor = rescale[i];
      for (T& value : y[first + i]) value *= factor;
    }
  }

  void store_results(const Instruction& instruction, int64_t head, Range chunk) {
    for (int64_t i = 0; i < chunk.count; ++i) {
      if (scores.sees_nan(i) && scores.sees_a_key(i)) std::ranges::fill(y[i], NAN);
    }
    const auto output = [&](size_t i) {
      return head_of(instruction.output(i), head).at(chunk.first, 0);
    };
    y.store_to(output(0));
    store(output(1), row_max, 1, chunk.count);
    store(output(2), sum_exp, 1, chunk.count);
  }

  Scores<T> scores;
  Rows<T, kChunk> y;
  alignas(64) T row_max[kChunk];
  alignas(64) T sum_exp[kChunk];
};

template <class T>
class Backward {
 public:
  void clear_gradients(const Instruction& instruction, size_t output, int64_t head, Range rows) {
    const View& gradient = instruction.output(output);
    dq_.clear(rows.count, gradient.shape().back());
    dq_.store_to(head_of(gradient, head).at(rows.first, 0));
  }

  // Adds the contribution of one chunk of queries and one share of the keys to dq, dk and dv.
  void add_gradients(const Instruction& instruction, const Problem& problem, int64_t head,
                     Range chunk, const WorkSplit& split, int64_t key_share) {
    take_chunk(instruction, problem, head, chunk);
    dq_.clear(chunk.count, problem.key_features);
    Scores<T>& scores = forward_.scores;
    split.for_each_part(scores.keys(), kBlock, key_share, [&](Range block) {
      dk_.clear(block.count, problem.key_features);
      dv_.clear(block.count, problem.value_features);
      scores.for_each_tile(block, [&](const ScoreTile& tile) { add_tile(problem, tile); });
      const Block dk = head_of(instruction.output(1), head).at(block.first, 0);
      const Block dv = head_of(instruction.output(2), head).at(block.first, 0);
      for (int64_t j = 0; j < block.count; ++j) {
        if (!scores.is_seen(j)) continue;  // padding gets 0, even if dy holds a NaN
        dk_.add_row_to(dk, j);
        dv_.add_row_to(dv, j);
      }
    });
    const Block dq = head_of(instruction.output(0), head).at(chunk.first, 0);
    for (int64_t i = 0; i < chunk.count; ++i) dq_.add_row_to(dq, i);
  }

 private:
  void take_chunk(const Instruction& instruction, const Problem& problem, int64_t head,
                  Range chunk) {
    auto& [scores, y, row_max, sum_exp] = forward_;
    const auto input = [&](size_t i) { return head_of(instruction.input(i), head); };
    y.take(input(3), chunk, problem.value_features);
    // The gradient is taken at the finite y that the forward pass replaced with NaN. Recompute it.
    if (problem.confines_nan && !y.is_finite()) forward_.attend(problem, head, chunk);
    scores.take_chunk(problem, head, chunk);
    load(row_max, input(4).at(chunk.first, 0), 1, chunk.count);
    load(sum_exp, input(5).at(chunk.first, 0), 1, chunk.count);
    dy_.take(input(6), chunk, problem.value_features);

    for (int64_t i = 0; i < chunk.count; ++i) {
      if (sum_exp[i] == 0) std::ranges::fill(dy_[i], T{0});
      const std::span<T> terms = y[i];
      const std::span<T> dy = dy_[i];
      for (size_t j = 0; j < terms.size(); ++j) terms[j] *= dy[j];
      delta_[i] = sum_of(terms.data(), problem.value_features);
      inverse_sum_[i] = inverse_of(sum_exp[i]);
    }
    for (int64_t i = chunk.count; i < round_up(chunk.count, kLanes); ++i) {
      row_max[i] = delta_[i] = inverse_sum_[i] = 0;
    }
    dy_.transpose_panels(dy_panels_, 1);
  }

  void add_tile(const Problem& problem, const ScoreTile& tile) {
    Scores<T>& scores = forward_.scores;
    const auto& [first, queries, keys] = tile;
    const int64_t lanes = tile.lanes();
    const int64_t f = problem.key_features;
    const int64_t g = problem.value_features;
    const Matrix<const T> dy_panel{dy_panels_ + first * g, kPanel, 1};
    multiply_tiles<T>(scores.v.to_read(0), dy_panel, Matrix<T>{ds_[0], kPanel, 1}, keys, g, lanes,
                      false);

    const auto scale = static_cast<T>(problem.scale);
    const T* row_max = forward_.row_max + first;
    const T* inverse_sum = inverse_sum_ + first;
    const T* delta = delta_ + first;
    for (int64_t j = 0; j < keys; ++j) {
      T* weights = scores.values[j];
      T* ds = ds_[j];
#pragma omp simd
      for (int64_t i = 0; i < lanes; ++i) {
        const T weight = exponential(weights[i] - row_max[i]) * inverse_sum[i];
        weights[i] = weight;
        ds[i] = scalar::weigh(weight, scale * (ds[i] - delta[i]));
      }
    }

    const Matrix<const T> weights{scores.values[0], kPanel, 1};
    const Matrix<const T> ds{ds_[0], kPanel, 1};
    multiply_tiles<T>(weights, dy_.to_read(first), dv_.to_write(0), keys, queries, g,
                      /*accumulate=*/true);
    multiply_tiles<T>(ds, scores.q.to_read(first), dk_.to_write(0), keys, queries, f,
                      /*accumulate=*/true);
    multiply_tiles<T>(ds.transposed(), scores.k.to_read(0), dq_.to_write(first), queries, keys, f,
                      /*accumulate=*/true);
  }

  Forward<T> forward_;
  Rows<T, kChunk> dy_;
  Rows<T, kChunk> dq_;
  Rows<T, kBlock> dk_;
  Rows<T, kBlock> dv_;
  alignas(64) T dy_panels_[kChunk * kMaxHeadFeatures];
  alignas(64) T ds_[kBlock][kPanel];
  alignas(64) T inverse_sum_[kChunk];
  alignas(64) T delta_[kChunk];
};

template <class T>
void run_forward(Context& context, const Instruction& instruction) {
  const Problem problem(instruction, 3);
  const WorkSplit split(context, problem);
  split.run<Forward<T>>(context, [&](Forward<T>& forward, int64_t head, int64_t share) {
    split.for_each_part({0, problem.queries}, split.chunk, share, [&](Range chunk) {
      forward.attend(problem, head, chunk);
      forward.store_results(instruction, head, chunk);
    });
  });
}

// Every query adds to the gradient of every key, so two threads on one head would race. Hence the
// keys are split into shares too. In round r, share s of the queries is paired with share s + r of
// the keys, modulo the number of shares. No two tasks of a round write the same row, and each sum
// has a fixed order, so the result is deterministic.
template <class T>
void run_backward(Context& context, const Instruction& instruction) {
  const Problem problem(instruction, 7);
  const WorkSplit split(context, problem);
  for (int64_t round = 0; round < split.shares; ++round) {
    split.run<Backward<T>>(context, [&](Backward<T>& backward, int64_t head, int64_t share) {
      if (round == 0) {
        split.for_each_part({0, problem.keys}, kBlock, share, [&](Range block) {
          backward.clear_gradients(instruction, 1, head, block);
          backward.clear_gradients(instruction, 2, head, block);
        });
      }
      split.for_each_part({0, problem.queries}, split.chunk, share, [&](Range chunk) {
        if (round == 0) backward.clear_gradients(instruction, 0, head, chunk);
        backward.add_gradients(instruction, problem, head, chunk, split,
                               (share + round) % split.shares);
      });
    });
  }
}

}  // namespace

}  // namespace attention

void run_attention(Context& context, const Instruction& instruction) {
  with_float_type(instruction.output().dtype, [&]<class T>(T) {
    instruction.opcode == Opcode::attention ? attention::run_forward<T>(context, instruction)
                                            : attention::run_backward<T>(context, instruction);
  });
}

}  // namespace wick::cpu
