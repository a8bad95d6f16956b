// Attention with dropout, in memory that is linear in the sequence length.
//
// The definition saves the weights and the dropout mask for the backward pass, and each has
// queries * keys elements. But queries are independent. So here the forward pass takes a chunk of
// queries at a time and saves no weights, and the backward pass recomputes each chunk, this time on
// the tape. Trading computation for memory in this way is called *gradient checkpointing*.
//
// The catch is that both passes need the same dropout mask. A random number depends only on the
// seed and its position in the sequence (core/philox.hpp), so each chunk can generate its own part
// of the mask that one large draw would give.
#include <wick/random.hpp>

#include "attention.hpp"
#include "fused_layer.hpp"

namespace wick::nn {

namespace {

constexpr int64_t kDrawsInABlock = 4;  // RandomState::offset counts blocks

// Merges all the batch dimensions into one. In this file, each entry along it is called a head.
Tensor by_head(const Tensor& x) {
  return x.reshape({x.shape().first(x.dim() - 2).product(), x.size(-2), x.size(-1)});
}

// Either several whole heads, or some queries of one head. In both cases, the chunk's scores are a
// contiguous range of all the scores.
struct Chunk {
  Tensor of_keys(const Tensor& x) const { return x.narrow(0, first_head, heads); }
  Tensor of_queries(const Tensor& x) const { return of_keys(x).narrow(1, first_query, queries); }

  int64_t first_head;
  int64_t heads;
  int64_t first_query;
  int64_t queries;
};

struct ChunkedAttention {
  std::vector<Chunk> chunks() const {
    const int64_t heads = batch.product();
    const int64_t queries_each = std::clamp<int64_t>(kScoresInAChunk / keys, 1, queries);
    const int64_t heads_each = std::max<int64_t>(kScoresInAChunk / (queries * keys), 1);
    std::vector<Chunk> all;
    for (int64_t h = 0; h < heads; h += heads_each) {
      for (int64_t i = 0; i < queries; i += queries_each) {
        all.push_back({h, std::min(heads_each, heads - h), i, std::min(queries_each, queries - i)});
      }
    }
    return all;
  }

  // The chunk's part of the mask. A mask that is broadcast over heads is read with index_select,
  // since expanding and reshaping it would copy it for every head.
  Tensor mask_of(const Chunk& chunk, Tensor mask, Device device) const {
    if (mask.defined()) {
      while (mask.dim() < 3) mask = mask.unsqueeze(0);
      if (mask.size(-2) > 1) mask = mask.narrow(-2, chunk.first_query, chunk.queries);
      const Dims own = mask.shape().first(mask.dim() - 2);
      const Tensor index =
          arange(own.product(), {.device = device}).view(own).expand(batch.empty() ? own : batch);
      mask = by_head(mask).index_select(0, chunk.of_keys(index.flatten()));
    }
    if (!is_causal) return mask;
    const Tensor query = chunk.first_query + arange(chunk.queries, {.device = device}).unsqueeze(1);
    Tensor is_past = arange(keys, {.device = device}) <= query;
    if (!mask.defined()) return is_past;
    return mask.dtype() == DType::bool_ ? mask & is_past : where(is_past, mask, -INFINITY);
  }

  // Attention for one chunk. `qkv` holds the chunk's slices of q, k and v.
  Tensor attend(const Chunk& chunk, const std::vector<Tensor>& qkv, const Tensor& mask) const {
    const auto drop = [&](const Tensor& weights) {
      const int64_t start = (chunk.first_head * queries + chunk.first_query) * keys;
      const int64_t skipped = start % kDrawsInABlock;
      const RandomState present = get_rng_state();
      set_rng_state({noise.seed, noise.offset + start / kDrawsInABlock});
      const Tensor draws = rand({skipped + weights.numel()}, {DType::float32, weights.device()});
      set_rng_state(present);
      const Tensor is_kept = draws.narrow(0, skipped, weights.numel()).view(weights.shape()) >= p;
      return where(is_kept, weights * (p < 1 ? 1 / (1 - p) : 0), 0);
    };
    const AutocastGuard forward_autocast(autocasts);
    return plain_attention(qkv[0], qkv[1], qkv[2],
                           {.attn_mask = mask_of(chunk, mask, qkv[0].device())}, scale, drop)
        .to(qkv[0].dtype());
  }

  // The joint backward function: recomputes each chunk, and accumulates its gradients.
  std::vector<Tensor> operator()(const BackwardContext& context, const Tensor& q, const Tensor& k,
                                 const Tensor& v, const Tensor& mask) const {
    if (is_grad_enabled()) {
      return recorded_gradients(context, {q, k, v}, [&](const std::vector<Tensor>& qkv) {
        return attend({0, batch.product(), 0, queries}, qkv, mask);
      });
    }
    const std::vector<Tensor> sums{zeros_like(q), zeros_like(k), zeros_like(v)};
    for (const Chunk& chunk : chunks()) {
      std::vector<Tensor> parts{chunk.of_queries(q), chunk.of_keys(k), chunk.of_keys(v)};
      for (Tensor& part : parts) part = part.detach().requires_grad_();
      const GradModeGuard recording(true);
      const std::vector<Tensor> found =
          grad(attend(chunk, parts, mask), parts,
               {.grad_outputs = {chunk.of_queries(context.grad_output())}});
      chunk.of_queries(sums[0]).add_(found[0]);
      chunk.of_keys(sums[1]).add_(found[1]);
      chunk.of_keys(sums[2]).add_(found[2]);
    }
    return sums;
  }

  Dims batch;
  int64_t queries;
  int64_t keys;
  double scale;
  double p;
  bool is_causal;
  bool autocasts = detail::modes.autocast;
  RandomState noise = get_rng_state();
};

}  // namespace

Tensor attention_in_chunks(const Tensor& query, const Tensor& key, const Tensor& value,
                           const AttentionOptions& options, double scale) {
  const Tensor& mask = options.attn_mask;
  const Op op("scaled_dot_product_attention", query, key, value, mask);
  const ChunkedAttention attention{query.shape().first(query.dim() - 2),
                                   query.size(-2),
                                   key.size(-2),
                                   scale,
                                   options.dropout_p,
                                   options.is_causal};
  const Tensor q = by_head(query);
  const Tensor k = by_head(key);
  const Tensor v = by_head(value);

  const Tensor y = empty({q.size(0), q.size(1), v.size(2)}, options_of(q));
  for (const Chunk& chunk : attention.chunks()) {
    const NoGradGuard no_grad;
    chunk.of_queries(y).copy_(
        attention.attend(chunk, {chunk.of_queries(q), chunk.of_keys(k), chunk.of_keys(v)}, mask));
  }
  // Advance the generator as one large draw would have.
  const int64_t draws = q.size(0) * attention.queries * attention.keys;
  set_rng_state({attention.noise.seed,
                 attention.noise.offset + (draws + kDrawsInABlock - 1) / kDrawsInABlock});

  const Dims shape = with_length(query.shape(), -1, v.size(2));
  return op.record(y, wrt_all({q, k, v}, attention, q, k, v, mask)).view(shape);
}

}  // namespace wick::nn
