// Attention's scores, scale q k' + mask, a tile at a time. Both passes of attention.cpp use them.
//
// A *chunk* of queries is copied to scratch memory, and then meets the keys and values one *block*
// at a time. The copies cost little beside the matmuls, whatever the operands' strides. Copying is
// also the chance to replace a masked NaN with 0. A tile is one block by one *panel* of the chunk:
//
//                    chunk
//             panel  panel  panel
//   block   [ tile | tile | tile ]      A tile is stored [keys, queries], the transpose of the
//   block   [ tile | tile | tile ]      textbook's. Each lane of a vector is then one query, so the
//   block   [  --  | tile | tile ]      softmax's maximum and sum never have to cross lanes.
//
// A fully masked tile (--) is never computed. Under a causal mask, that is half of the tiles.
#pragma once

#include <cmath>
#include <span>

#include "instruction.hpp"
#include "loops/elements.hpp"
#include "loops/packets.hpp"
#include "math/lanes.hpp"
#include "matmul/micro_kernel.hpp"
#include "parallel.hpp"

namespace wick::cpu::attention {

inline constexpr int kLanes = 16;  // queries that the softmax handles at once, one in each lane

// A float32 tile is 16 KiB, so it stays in the L1 cache and needs no packing.
inline constexpr int64_t kPanel = 64;
inline constexpr int64_t kBlock = 64;
inline constexpr int64_t kChunk = 4 * kPanel;

// Matrix number `head` of a view, counting through all of its dimensions but the last two.
inline Block head_of(const View& view, int64_t head) {
  const auto& [shape, strides, offset] = view.layout;
  const int64_t batch_rank = shape.size() - 2;
  int64_t start = 0;
  for (int64_t d = batch_rank - 1; d >= 0; head /= shape[d--])
    start += head % shape[d] * strides[d];
  return {view.data() + start * size_of(view.dtype), view.dtype, strides.back(),
          strides[batch_rank]};
}

// The operands that the forward and backward instructions share: q, k and v, and then the scalars
// and the mask, which start at input number `settings`.
struct Problem {
  Problem(const Instruction& instruction, size_t settings)
      : q(instruction.input(0)),
        k(instruction.input(1)),
        v(instruction.input(2)),
        mask(instruction.inputs.size() > settings + 3 ? &instruction.input(settings + 3) : nullptr),
        scale(instruction.scalar(settings).real()),
        is_causal(instruction.scalar(settings + 1).integer() != 0),
        confines_nan(instruction.scalar(settings + 2).integer() != 0) {}

  const View& q;
  const View& k;
  const View& v;
  const View* mask;
  double scale;
  bool is_causal;
  bool confines_nan;

  int64_t heads = q.shape().first(q.layout.rank() - 2).product();
  int64_t queries = q.shape()[q.layout.rank() - 2];
  int64_t keys = k.shape()[k.layout.rank() - 2];
  int64_t key_features = k.shape().back();
  int64_t value_features = v.shape().back();
};

// Up to kCapacity contiguous rows in scratch memory. Only the part in use is ever touched.
template <class T, int64_t kCapacity>
class Rows {
 public:
  void take(const Block& from, Range range, int64_t features) {
    count_ = range.count;
    features_ = features;
    load(values_, from.at(range.first, 0), features_, count_);
  }
  void clear(int64_t count, int64_t features) {
    count_ = count;
    features_ = features;
    std::fill_n(values_, count_ * features_, T{0});
  }
  void store_to(const Block& to) const { store(to, values_, features_, count_); }
  void add_row_to(const Block& to, int64_t i) const {
    T* sum = reinterpret_cast<T*>(to.at(i, 0).data);
    for (int64_t j = 0; j < features_; ++j) sum[j * to.stride] += values_[i * features_ + j];
  }

  std::span<T> operator[](int64_t i) { return {values_ + i * features_, size_t(features_)}; }
  Matrix<T> to_write(int64_t first) { return {values_ + first * features_, features_, 1}; }
  Matrix<const T> to_read(int64_t first) const {
    return {values_ + first * features_, features_, 1};
  }

  bool is_finite() const { return is_finite(values_, count_ * features_); }
  bool is_finite(int64_t i) const { return is_finite(values_ + i * features_, features_); }
  void make_finite(int64_t i) {
    for (T& value : (*this)[i]) value = std::isfinite(value) ? value : 0;
  }

  // Transposes each panel of rows into a matrix [features, kPanel], and scales it by `factor`.
  // Lanes past the last row are set to 0.
  void transpose_panels(T* panels, T factor) {
    const int64_t padded = round_up(count_, kLanes);
    std::fill(values_ + count_ * features_, values_ + padded * features_, T{0});
    for (int64_t first = 0; first < padded; first += kPanel) {
      T* panel = panels + first * features_;
      const int64_t lanes = std::min(kPanel, padded - first);
      copy_transposed(panel, kPanel, values_ + first * features_, features_, features_, lanes);
      for (int64_t j = 0; j < features_ && factor != 1; ++j) {
        for (int64_t i = 0; i < lanes; ++i) panel[j * kPanel + i] *= factor;
      }
    }
  }

 private:
  static bool is_finite(const T* x, int64_t count) {
    int has_other = 0;
    for (int64_t i = 0; i < count; ++i) has_other |= x[i] - x[i] != 0 ? 1 : 0;
    return has_other == 0;
  }

  alignas(64) T values_[kCapacity * kMaxHeadFeatures];
  int64_t count_;
  int64_t features_;
};

// The position and size of one tile of the scores.
struct ScoreTile {
  int64_t first;  // its first query, counted from the start of the chunk
  int64_t queries;
  int64_t keys;

  int64_t lanes() const { return round_up(queries, kLanes); }
};

// Computes tiles of scores. Call `take_chunk`, and then `for_each_tile` for each block of keys.
template <class T>
class Scores {
 public:
  Rows<T, kChunk> q;
  Rows<T, kBlock> k;
  Rows<T, kBlock> v;
  alignas(64) T values[kBlock][kPanel];

  // A query *sees* a key that the mask does not hide from it. These report on the tiles so far, for
  // each query of the chunk and each key of the block.
  bool sees_a_key(int64_t query) const { return last_seen_[query] != kHidden; }
  bool sees_nan(int64_t query) const { return sees_nan_[query]; }
  bool is_seen(int64_t key) const { return is_seen_[key]; }

  void take_chunk(const Problem& problem, int64_t head, Range chunk) {
    problem_ = &problem;
    head_ = head;
    chunk_ = chunk;
    q.take(head_of(problem.q, head), chunk, problem.key_features);
    const bool has_nan = problem.confines_nan && !q.is_finite();
    for (int64_t i = 0; i < chunk.count; ++i) {
      sees_nan_[i] = has_nan && !q.is_finite(i);
      if (sees_nan_[i]) q.make_finite(i);
    }
    q.transpose_panels(q_panels_, static_cast<T>(problem.scale));
    std::fill_n(last_seen_, round_up(chunk.count, kLanes), kHidden);
  }

  // The keys that the causal mask, if there is one, leaves to at least one query of the chunk.
  Range keys() const {
    return {0, problem_->is_causal ? std::min(problem_->keys, chunk_.end()) : problem_->keys};
  }

  // Calls visit(tile), with its scores in `values`, for each tile in which a query sees a key.
  template <class Visit>
  void for_each_tile(Range block, const Visit& visit) {
    take_block(block);
    for (int64_t first = 0; first < chunk_.count; first += kPanel) {
      const Range panel = chunk_.part(chunk_.first + first, kPanel);
      const int64_t reach = problem_->is_causal ? panel.end() - block.first : block.count;
      const ScoreTile tile{first, panel.count, std::min(block.count, reach)};
      if (tile.keys > 0 && compute(tile, panel.first, block.first)) visit(tile);
    }
  }

 private:
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  void take_block(Range block) {
    k.take(head_of(problem_->k, head_), block, problem_->key_features);
    v.take(head_of(problem_->v, head_), block, problem_->value_features);
    const bool hides_keys = problem_->confines_nan || problem_->mask != nullptr;
    const bool has_nan = hides_keys && !(k.is_finite() && v.is_finite());
    for (int64_t j = 0; j < block.count; ++j) {
      holds_nan_[j] = has_nan && !(k.is_finite(j) && v.is_finite(j));
      is_seen_[j] = false;
    }
  }

  // Returns false, and computes nothing, if the mask hides the whole tile.
  bool compute(const ScoreTile& tile, int64_t first_query, int64_t first_key) {
    const bool is_on_diagonal = problem_->is_causal && first_key + tile.keys - 1 > first_query;
    const bool is_masked = problem_->mask != nullptr || is_on_diagonal;
    if (is_masked) {
      load_mask(tile, first_query, first_key);
      if (!note_what_is_seen(tile)) return false;
    } else {
      std::fill_n(last_seen_ + tile.first, tile.queries, T{0});
      std::fill_n(is_seen_, tile.keys, true);
    }
    for (int64_t j = 0; j < tile.keys; ++j) {
      if (holds_nan_[j]) confine_nan(tile, j, is_masked);
    }

    const int64_t features = problem_->key_features;
    const int64_t lanes = tile.lanes();
    const Matrix<const T> panel{q_panels_ + tile.first * features, kPanel, 1};
    multiply_tiles<T>(k.to_read(0), panel, Matrix<T>{values[0], kPanel, 1}, tile.keys, features,
                      lanes, false);
    // A masked score is replaced with -inf. Adding -inf would give NaN for a score of +inf or NaN.
    for (int64_t j = 0; j < tile.keys && is_masked; ++j) {
#pragma omp simd
      for (int64_t i = 0; i < lanes; ++i) {
        const T sum = values[j][i] + mask_bias_[j][i];
        values[j][i] = mask_bias_[j][i] == kHidden ? kHidden : sum;
      }
    }
    return true;
  }

  // Converts any kind of mask to an additive bias, in which -inf hides a key. Padding lanes are
  // hidden too.
  void load_mask(const ScoreTile& tile, int64_t first_query, int64_t first_key) {
    const int64_t lanes = tile.lanes();
    if (const View* mask = problem_->mask) {
      T* rows = values[0];  // free until the matmul
      const int64_t count = tile.queries * tile.keys;
      load(rows, head_of(*mask, head_).at(first_query, first_key), tile.keys, tile.queries);
      if (mask->dtype == DType::bool_) {
        for (int64_t i = 0; i < count; ++i) rows[i] = rows[i] != 0 ? 0 : kHidden;
      }
      std::fill(rows + count, rows + lanes * tile.keys, kHidden);
      copy_transposed(mask_bias_[0], kPanel, rows, tile.keys, tile.keys, lanes);
    } else {
      std::fill_n(mask_bias_[0], tile.keys * kPanel, T{0});
    }
    for (int64_t j = 0; j < tile.keys && problem_->is_causal; ++j) {
      std::fill_n(mask_bias_[j], std::max<int64_t>(first_key + j - first_query, 0), kHidden);
    }
  }

  // Returns whether any query of the tile sees any key.
  bool note_what_is_seen(const ScoreTile& tile) {
    const int64_t lanes = tile.lanes();
    T* seen = last_seen_ + tile.first;
    bool sees_any = false;
    for (int64_t j = 0; j < tile.keys; ++j) {
      int is_seen = 0;
      for (int64_t i = 0; i < lanes; ++i) {
        const T bias = mask_bias_[j][i];
        is_seen |= bias != kHidden ? 1 : 0;
        seen[i] = bias != kHidden ? bias : seen[i];
      }
      is_seen_[j] = is_seen_[j] || is_seen != 0;
      sees_any = sees_any || is_seen != 0;
    }
    return sees_any;
  }

  // A masked key has a weight of 0, but 0 times NaN is NaN. So the NaNs and infinities in key j and
  // its value are replaced with 0 before the matmuls, and the queries that do see the key are
  // flagged. Without `confines_nan`, either all queries see a key or none does. A key that all of
  // them see is left alone, and its NaN propagates.
  void confine_nan(const ScoreTile& tile, int64_t j, bool is_masked) {
    if (is_seen_[j] && !problem_->confines_nan) return;
    k.make_finite(j);
    v.make_finite(j);
    for (int64_t i = 0; i < tile.queries; ++i) {
      if (!is_masked || mask_bias_[j][i] != kHidden) sees_nan_[tile.first + i] = true;
    }
  }

  alignas(64) T q_panels_[kChunk * kMaxHeadFeatures];
  alignas(64) T mask_bias_[kBlock][kPanel];
  alignas(64) T last_seen_[kChunk];  // the mask bias of the last key that each query saw
  bool sees_nan_[kChunk];
  bool holds_nan_[kBlock];
  bool is_seen_[kBlock];
  const Problem* problem_;
  int64_t head_;
  Range chunk_;
};

}  // namespace wick::cpu::attention
