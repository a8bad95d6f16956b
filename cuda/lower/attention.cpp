// Lowering for attention. nn/attention.cpp has the definition.
//
// In float32 and float64, the kernels of kernels/attention.cuh keep the scores out of memory. But
// only cuBLAS uses the tensor cores. So where TF32 is allowed, as it is for 16-bit operands, the
// matmuls go to cuBLAS, one block of queries at a time.
//
// The obvious way saves all the weights, [queries, keys], for the backward pass. But one query's
// weights depend on no other query. So a block of queries attends to all its keys, in every head at
// once, and the next block reuses the memory:
//
//   s = q k'                       one matmul
//   p = softmax(s + mask)          one kernel, in place; it saves each row's maximum and sum
//   y = p v                        one matmul
//
// The backward pass recomputes s, and the saved maximum and sum give p without any reduction:
//
//   dp = dy v'      ds = p (dp - sum(p dp))      dq = ds k      dk += ds' q      dv += p' dy
//
// Under a causal mask a block sees only the keys up to its last query, which halves the work.
#include <algorithm>
#include <cmath>

#include "launch.hpp"

namespace wick::cuda {
namespace {

// A block has as many queries as have room for their scores in kScoreBytes. The count is a multiple
// of kQueryStep, and at least that, so that the matmuls stay efficient.
constexpr int64_t kScoreBytes = 16 << 20;
constexpr int64_t kQueryStep = 64;

int64_t rows_in(const View& x) { return x.shape().last(2)[0]; }

View rows_of(const View& x, Range range) {
  return x.with(x.layout.sliced(x.layout.rank() - 2, range.first, range.count));
}

Dims resized(Dims shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape[shape.size() - 1] = columns;
  return shape;
}

// Every kind of mask, as a number to add to the score. It is -inf if `key` comes after `query`.
Expr addend_of(Expr mask, Expr is_bool, Expr query, Expr key) {
  return where(key > query, -INFINITY, where(is_bool, where(mask, 0, -INFINITY), mask));
}

Expr finite_part(Expr x) { return where(x - x == 0, x, 0); }

class Attention {
 public:
  // The scalars and the mask start at input number `settings`.
  Attention(const Instruction& in, size_t settings, Target& target)
      : in_(in),
        target_(target),
        dtype_(in.input().dtype),
        scale_(in.scalar(settings)),
        is_causal_(in.scalar(settings + 1).integer() != 0),
        confines_nan_(in.scalar(settings + 2).integer() != 0),
        mask_(in.inputs.size() > settings + 3 ? &in.input(settings + 3) : nullptr),
        queries_(rows_in(in.input(0))),
        keys_(rows_in(in.input(1))) {
    const int64_t heads = in.input().layout.numel() / queries_ / in.input().shape().back();
    const int64_t fit = kScoreBytes / size_of(dtype_) / heads / keys_ / kQueryStep * kQueryStep;
    height_ = std::min(std::max(fit, kQueryStep), queries_);
    take_copies();
    if (!is_causal_ || !uses_blas()) return;
    positions_ = target.temporary({1, std::max(queries_, keys_)}, DType::int64);
    lower({.opcode = Opcode::iota, .outputs = std::array{Argument(positions_)}}, target);
  }

  bool uses_blas() const { return in_.tf32 && dtype_ == DType::float32; }

  void forward_in_tiles() const {
    const View y = matrices(queries_, v_.shape().back());
    const Statistics stats{matrices(queries_, 1), matrices(queries_, 1), {}};
    launch_tiles(KernelCall("attention.cuh", "AttentionForward"), {y, y}, y, stats);
    copy(in_.output(0), y, target_);
    const auto both = [](Expr max, Expr sum) { return std::array{max, sum}; };
    map(Program::cached<2>(both), dtype_, {in_.output(1), in_.output(2)}, {stats.max, stats.sum},
        target_);
  }

  void backward_in_tiles() const {
    const View dy = matrices(queries_, v_.shape().back());
    const Statistics stats{matrices(queries_, 1), matrices(queries_, 1), matrices(queries_, 1)};
    const auto start = [](Expr y, Expr max, Expr sum, Expr gradient) {
      return std::array{gradient, max, sum, (gradient * y).sum_over(kLastDim)};
    };
    map(Program::cached<4>(start), dtype_, {dy, stats.max, stats.sum, stats.delta},
        {in_.input(3), in_.input(4), in_.input(5), in_.input(6)}, target_);
    launch_tiles(KernelCall("attention.cuh", "AttentionDelta"), {stats.delta, stats.delta}, dy,
                 stats);

    const View dq = matrices(queries_, q_.shape().back());
    launch_tiles(KernelCall("attention.cuh", "AttentionBackward", false), {dq, dq}, dy, stats);
    map(Program::cached<2>(std::multiplies()), dtype_, {in_.output(0)}, {dq, scale_}, target_);

    const std::array by_keys = {matrices(keys_, k_.shape().back()),
                                matrices(keys_, v_.shape().back())};
    launch_tiles(KernelCall("attention.cuh", "AttentionBackward", true), by_keys, dy, stats);
    for (size_t i = 0; i < 2; ++i) unless_padding(in_.output(1 + i), by_keys[i], Scalar(0));
  }

  // A hidden score is replaced by -inf, since adding -inf to +inf or NaN would give NaN. Its weight
  // is likewise set to 0, or a query that sees no key would get 0 / 0.
  void forward() const {
    const auto softmax = [](Expr s, Expr q_is_bad, Expr key_is_bad, auto... masking) {
      const Expr addend = addend_of(masking...);
      const Expr is_hidden = addend == -INFINITY;
      const Expr score = where(is_hidden, -INFINITY, s + addend);
      const Expr max = score.max_over(kLastDim);
      const Expr e = where(is_hidden, 0, (score - max).exp());
      const Expr sum = e.sum_over(kLastDim);
      const Expr sees_nan = where(is_hidden, 0, q_is_bad + key_is_bad).max_over(kLastDim);
      return std::array{where(is_hidden, 0, e / sum), max, sum, sees_nan};
    };
    const auto with_nan = [](Expr y, Expr sees_nan) { return where(sees_nan, NAN, y); };

    const View scores = matrices(height_, keys_);
    const View sees_nan = matrices(queries_, 1);
    for_each_block([&](Range queries, Range keys) {
      const View s = matmul(scores, rows_of(q_, queries), transposed(rows_of(k_, keys)));
      const Masking m(*this, queries, keys);
      const View q_is_bad = confines_nan_ ? rows_of(q_is_bad_, queries) : View();
      const View key_is_bad = confines_nan_ ? transposed(rows_of(key_is_bad_, keys)) : View();
      map(Program::cached<7>(softmax), dtype_,
          {s, rows_of(in_.output(1), queries), rows_of(in_.output(2), queries),
           rows_of(sees_nan, queries)},
          {s, or_zero(q_is_bad), or_zero(key_is_bad), or_zero(m.mask), m.is_bool, or_zero(m.query),
           or_zero(m.key)},
          target_);
      const View y = matmul(matrices(height_, v_.shape().back()), s, rows_of(v_, keys));
      map(Program::cached<2>(with_nan), dtype_, {rows_of(in_.output(), queries)},
          {y, rows_of(sees_nan, queries)}, target_);
    });
  }

  void backward() const {
    const auto softmax = [](Expr s, Expr dp, Expr max, Expr sum, auto... masking) {
      const Expr addend = addend_of(masking...);
      const Expr is_hidden = addend == -INFINITY;
      const Expr p = where(is_hidden, 0, (s + addend - max).exp() / sum);
      const Expr terms = where(is_hidden, 0, weigh(dp, p));
      return std::array{p, where(is_hidden, 0, terms - weigh(terms.sum_over(kLastDim), p))};
    };
    const View dy = target_.temporary(in_.input(6).shape(), dtype_);
    copy(dy, in_.input(6), target_);
    const View scores = matrices(height_, keys_);
    const View gradients = matrices(height_, keys_);
    bool is_first = true;
    for_each_block([&](Range queries, Range keys) {
      const View s = matmul(scores, rows_of(q_, queries), transposed(rows_of(k_, keys)));
      const View ds = matmul(gradients, rows_of(dy, queries), transposed(rows_of(v_, keys)));
      const Masking m(*this, queries, keys);
      map(Program::cached<8>(softmax), dtype_, {s, ds},
          {s, ds, rows_of(in_.input(4), queries), rows_of(in_.input(5), queries), or_zero(m.mask),
           m.is_bool, or_zero(m.query), or_zero(m.key)},
          target_);
      const View dq = matmul(matrices(height_, q_.shape().back()), ds, rows_of(k_, keys));
      map(Program::cached<2>(std::multiplies()), dtype_, {rows_of(in_.output(0), queries)},
          {dq, scale_}, target_);
      add_to_keys(in_.output(1), is_first, transposed(ds), rows_of(q_, queries));
      add_to_keys(in_.output(2), is_first, transposed(s), rows_of(dy, queries));
      is_first = false;
    });
  }

 private:
  // One number for each query: `row_max`, `row_sum` and `delta` of kernels/attention.cuh.
  struct Statistics {
    View max;
    View sum;
    View delta;
  };

  // Adds the template arguments and the members of an `Attention`. Its tasks cover `results`.
  void launch_tiles(KernelCall call, const std::array<View, 2>& results, const View& dy,
                    const Statistics& stats) const {
    const int side = dtype_ == DType::float64 ? 2 : 4;  // a double takes two registers
    const int64_t tile = int64_t{kBlockSide} * side;
    const Layout mask = mask_ != nullptr
                            ? mask_->layout
                            : Layout{resized(q_.shape(), 1, 1), Dims::filled(q_.layout.rank(), 0)};
    const int64_t rank = mask.rank() - 2;
    const Layout starts{mask.shape.first(rank), mask.strides.first(rank)};
    const StridedLoop heads(starts.shape, {&starts}, StridedLoop::Order::logical);
    const int64_t features = std::max(results[0].shape().back(), results[1].shape().back());
    const Dims grid{heads.numel, ceil_div(rows_in(results[0]), tile), ceil_div(features, tile)};
    const auto address = [](const View& x) { return x.storage != nullptr ? x.data() : nullptr; };

    call.add_argument(dtype_);
    call.add_argument(mask_ != nullptr ? mask_->dtype : DType::bool_);
    call.add_argument(side);
    call.add_argument(heads.rank);
    for (const View* x : {&q_, &k_, &v_, &dy, &results.front(), &results.back()}) {
      call.add(x->data(), rows_in(*x), x->shape().back());
    }
    call.add(stats.max.data(), stats.sum.data(), address(stats.delta), address(q_is_bad_),
             address(key_is_bad_), mask_ != nullptr ? mask_->data() : nullptr);
    call.add_loop(heads, 1);
    call.add(mask.strides[rank], mask.strides[rank + 1], int64_t{is_causal_}, grid.product());
    call.add_loop(grid, {{1, 0, 0}, {0, tile, 0}, {0, 0, tile}});
    call.blocks = blocks_for(grid.product(), 1);
    target_.launch(call);
  }

  // The inputs of `addend_of` for one block. A view that does not apply is left without a storage.
  struct Masking {
    Masking(const Attention& all, Range queries, Range keys) {
      if (all.mask_ != nullptr) {
        mask = transposed(rows_of(transposed(rows_of(*all.mask_, queries)), keys));
        is_bool = mask.dtype == DType::bool_;
      }
      if (all.is_causal_) {
        query = rows_of(transposed(all.positions_), queries);
        key = transposed(rows_of(transposed(all.positions_), keys));
      }
    }

    View mask;
    Scalar is_bool = false;
    View query;
    View key;
  };

  static Argument or_zero(const View& x) {
    static const Scalar kZero = 0;
    return x.storage != nullptr ? Argument(x) : kZero;
  }

  // Scratch memory for one [rows, columns] matrix in each head.
  View matrices(int64_t rows, int64_t columns) const {
    return target_.temporary(resized(in_.input().shape(), rows, columns), dtype_);
  }

  // Heads are usually slices of one projection, which cuBLAS could not take as a batch, so q, k and
  // v are copied. A hidden key has a weight of 0, but 0 times NaN is NaN. So wherever a key may be
  // hidden, the copies have 0 in place of NaN and infinities.
  void take_copies() {
    q_ = matrices(queries_, in_.input(0).shape().back());
    k_ = matrices(keys_, in_.input(1).shape().back());
    v_ = matrices(keys_, in_.input(2).shape().back());
    if (confines_nan_) {
      const auto cleaned = [](Expr x, Expr factor, Expr was_bad) {
        return std::array{finite_part(x * factor), (x - x != 0).max_over(kLastDim) + was_bad};
      };
      const View k_is_bad = matrices(keys_, 1);
      q_is_bad_ = matrices(queries_, 1);
      key_is_bad_ = matrices(keys_, 1);
      const Program& program = Program::cached<3>(cleaned);
      map(program, dtype_, {q_, q_is_bad_}, {in_.inputs[0], scale_, Scalar(0)}, target_);
      map(program, dtype_, {k_, k_is_bad}, {in_.inputs[1], Scalar(1), Scalar(0)}, target_);
      return map(program, dtype_, {v_, key_is_bad_}, {in_.inputs[2], Scalar(1), k_is_bad}, target_);
    }
    map(Program::cached<2>(std::multiplies()), dtype_, {q_}, {in_.inputs[0], scale_}, target_);
    unless_padding(k_, in_.input(1), Scalar(0));
    unless_padding(v_, in_.input(2), Scalar(0));
  }

  // to = x + rest, where each has a row for each key, except that a padding key's row becomes 0.
  // Unless `confines_nan_` is set, all queries see the same keys, so the first row of the mask says
  // which keys are padding.
  void unless_padding(const View& to, const View& x, Argument rest) const {
    const auto formula = [](Expr value, Expr more, Expr mask, Expr is_bool) {
      return where(where(is_bool, mask == 0, mask == -INFINITY), 0, value + more);
    };
    const bool has_padding = mask_ != nullptr && !confines_nan_;
    const View mask =
        has_padding ? rows_of(transposed(rows_of(*mask_, {0, 1})), {0, rows_in(to)}) : View();
    const Scalar is_bool = has_padding && mask.dtype == DType::bool_;
    map(Program::cached<4>(formula), dtype_, {to}, {x, rest, or_zero(mask), is_bool}, target_);
  }

  // Computes a b into the start of `buffer`, and returns a view of the result.
  View matmul(const View& buffer, const View& a, const View& b) const {
    View y = buffer.with(Layout::contiguous(resized(buffer.shape(), rows_in(a), b.shape().back())));
    multiply(y, a, b, in_.tf32, target_);
    return y;
  }

  // sum += a b, for the keys that a has rows for. The block that is visited first sees the most
  // keys, so it initializes `sum`.
  void add_to_keys(const View& sum, bool is_first, const View& a, const View& b) const {
    const int64_t count = rows_in(a);
    const View part = matmul(matrices(keys_, sum.shape().back()), a, b);
    const View seen = rows_of(sum, {0, count});
    unless_padding(seen, part, or_zero(is_first ? View() : seen));
    if (is_first && count < keys_) {
      map(Program::identity(), dtype_, {rows_of(sum, {count, keys_ - count})}, {Scalar(0)},
          target_);
    }
  }

  // Calls visit(queries, keys) for each block of queries, from the last block to the first.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    for (int64_t first = (queries_ - 1) / height_ * height_; first >= 0; first -= height_) {
      const int64_t end = std::min(first + height_, queries_);
      visit(Range{first, end - first}, Range{0, is_causal_ ? std::min(end, keys_) : keys_});
    }
  }

  const Instruction& in_;
  Target& target_;
  DType dtype_;
  const Scalar& scale_;
  bool is_causal_;
  bool confines_nan_;
  const View* mask_;
  int64_t queries_;
  int64_t keys_;
  int64_t height_;  // queries in a block

  View q_;  // already multiplied by the scale
  View k_;
  View v_;
  View q_is_bad_;    // with `confines_nan_`: above 0 for a query that is not finite
  View key_is_bad_;  // the same, for a key or its value
  View positions_;   // [[0, 1, 2, ...]]
};

}  // namespace

void lower_attention(const Instruction& instruction, Target& target) {
  const bool is_forward = instruction.opcode == Opcode::attention;
  const Attention attention(instruction, is_forward ? 3 : 7, target);
  if (attention.uses_blas()) return is_forward ? attention.forward() : attention.backward();
  is_forward ? attention.forward_in_tiles() : attention.backward_in_tiles();
}

}  // namespace wick::cuda
