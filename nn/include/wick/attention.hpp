// Attention: each query takes a mean of the values, weighted by how well it matches each key.
#pragma once

#include <wick/layers.hpp>

namespace wick::nn {

// Which keys a query may see, and how the scores are scaled and dropped out.
struct AttentionOptions {
  Tensor attn_mask{};  // bool, true where attention is allowed; or floating, added to the scores
  double dropout_p = 0;
  bool is_causal = false;         // query i sees keys 0..i
  std::optional<double> scale{};  // by default, 1 / sqrt(features)
};

// softmax(scale q k' + mask) v, for q [..., queries, features], k [..., keys, features] and
// v [..., keys, value features]. A query that may see nothing gives zeros. A NaN or an infinity in
// a key or a value reaches neither the result nor the gradient of a query that may not see it.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

// Dropout applies to the attention weights, and only in training mode.
struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  bool batch_first = false;  // [batch, length, features] rather than [length, batch, features]
};

// As in PyTorch's module, and unlike the function above, true means "may not attend" here.
struct MultiheadMasks {
  Tensor key_padding_mask{};  // [batch, keys]
  Tensor attn_mask{};         // [queries, keys] or [batch * heads, queries, keys]
  bool is_causal = false;
};

// Several attention heads in parallel, each on a different projection of the inputs. An input
// without a batch is [length, features]. It returns only the result, not the attention weights.
class MultiheadAttention : public Module {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads, MultiheadAttentionOptions options = {});

  // With one argument, it is self-attention. The result has the shape of the query.
  using Module::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const MultiheadMasks& masks = {});

  Tensor& in_proj_weight;  // the query, key and value projections, stacked along dimension 0
  Tensor& in_proj_bias;
  Linear& out_proj;

 protected:
  Tensor forward(const Tensor& x) override { return attend(x, x, x, {}); }
  std::string extra_repr() const override;

 private:
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
                const MultiheadMasks& masks);

  int64_t heads_;
  MultiheadAttentionOptions options_;
};

}  // namespace wick::nn
