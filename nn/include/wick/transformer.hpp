// The transformer's encoder: layers of self-attention, each followed by a small MLP.
#pragma once

#include <wick/attention.hpp>

namespace wick::nn {

// For a layer, or for each layer of an encoder. The defaults are PyTorch's.
struct TransformerOptions {
  int64_t dim_feedforward = 2048;  // the width of the MLP
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;  // pre-norm: normalise each sublayer's input, not the residual sum
  bool bias = true;
};

// One layer. Its input is [length, batch, d_model], or any shape that MultiheadAttention accepts.
class TransformerEncoderLayer : public ModuleOf<TransformerEncoderLayer> {
 public:
  TransformerEncoderLayer(int64_t d_model, int64_t nhead, const TransformerOptions& options = {});

  // For a causal mask, {.is_causal = true} is all that it takes.
  Tensor forward(const Tensor& x, const MultiheadMasks& masks = {});

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  TransformerOptions options_;
};

// A stack of such layers. Each is initialised independently, whereas PyTorch starts them all as
// copies of one layer.
class TransformerEncoder : public ModuleOf<TransformerEncoder> {
 public:
  TransformerEncoder(int64_t d_model, int64_t nhead, int64_t num_layers,
                     const TransformerOptions& options = {}, bool final_norm = false);

  // Every layer gets the same masks. The result has the shape of x.
  Tensor forward(const Tensor& x, const MultiheadMasks& masks = {});

  ModuleList<TransformerEncoderLayer>& layers;
  LayerNorm* norm = nullptr;  // if there is a final one
};

}  // namespace wick::nn
