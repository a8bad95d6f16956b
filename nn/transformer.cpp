// A transformer layer (Vaswani and others, 2017) has two sublayers. Attention moves information
// between positions, and the MLP works on each position separately. Each sublayer's output is added
// to its input. That *residual connection* gives gradients a direct path back through any number
// of layers.
#include <wick/transformer.hpp>

namespace wick::nn {

namespace {

LayerNorm make_norm(int64_t d_model, const TransformerOptions& options) {
  return LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias});
}

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(int64_t d_model, int64_t nhead,
                                                 const TransformerOptions& options)
    : self_attn(add("self_attn",
                    MultiheadAttention(d_model, nhead,
                                       {options.dropout, options.bias, options.batch_first}))),
      linear1(add("linear1", Linear(d_model, options.dim_feedforward, {options.bias}))),
      linear2(add("linear2", Linear(options.dim_feedforward, d_model, {options.bias}))),
      norm1(add("norm1", make_norm(d_model, options))),
      norm2(add("norm2", make_norm(d_model, options))),
      options_(options) {}

Tensor TransformerEncoderLayer::forward(const Tensor& x, const MultiheadMasks& masks) {
  const auto drop = [&](const Tensor& y) { return dropout(y, options_.dropout, is_training()); };
  const auto attend = [&](const Tensor& y) { return drop(self_attn(y, y, y, masks)); };
  const auto mlp = [&](const Tensor& y) {
    return drop(linear2(drop(options_.activation(linear1(y)))));
  };
  if (options_.norm_first) {
    const Tensor y = x + attend(norm1(x));
    return y + mlp(norm2(y));
  }
  const Tensor y = norm1(x + attend(x));
  return norm2(y + mlp(y));
}

TransformerEncoder::TransformerEncoder(int64_t d_model, int64_t nhead, int64_t num_layers,
                                       const TransformerOptions& options, bool final_norm)
    : layers(add("layers", ModuleList<TransformerEncoderLayer>())) {
  for (int64_t i = 0; i < num_layers; ++i)
    layers.append(TransformerEncoderLayer(d_model, nhead, options));
  if (final_norm) norm = &add("norm", make_norm(d_model, options));
}

Tensor TransformerEncoder::forward(const Tensor& x, const MultiheadMasks& masks) {
  Tensor y = x;
  for (TransformerEncoderLayer& layer : layers) y = layer(y, masks);
  return norm != nullptr ? (*norm)(y) : y;
}

}  // namespace wick::nn
