// GPT-2 (Radford and others, 2019): given some tokens, scores for the one that comes next.
//
// Each position carries a vector. In each block, attention lets it read from earlier positions,
// and a small MLP works on what it has read. Both only *add* to the vector, so the gradient has a
// straight road back through any number of blocks.
//
// Names and layouts are those of the published weights, so that they load as they are.
#pragma once

#include <cmath>
#include <wick/wick.hpp>

namespace gpt {

using namespace wick;

struct Config {
  int64_t vocabulary = 0;
  int64_t context = 64;  // the most tokens it can look at
  int64_t width = 128;
  int64_t heads = 4;
  int64_t layers = 4;
  double eps = 1e-5;
};

// A linear layer whose weight is [in, out], the transpose of nn::Linear's.
struct Projection : nn::Module {
  Projection(int64_t in, int64_t out, double deviation = 0.02)
      : weight(add_parameter("weight", deviation * randn({in, out}))),
        bias(add_parameter("bias", zeros({out}))) {}
  Tensor forward(const Tensor& x) override { return nn::linear(x, weight.transpose(), bias); }

  Tensor& weight;
  Tensor& bias;
};

// The layers that add to the running vector start small: there are two in every block.
inline double added_deviation(const Config& c) {
  return 0.02 / std::sqrt(2.0 * static_cast<double>(c.layers));
}

struct Attention : nn::Module {
  explicit Attention(const Config& c)
      : heads(c.heads),
        c_attn(add("c_attn", Projection(c.width, 3 * c.width))),
        c_proj(add("c_proj", Projection(c.width, c.width, added_deviation(c)))) {}

  Tensor forward(const Tensor& x) override {  // [batch, length, width]
    // To [query, key or value, batch, head, length, width of a head].
    const Tensor qkv =
        c_attn(x).view({x.size(0), x.size(1), 3, heads, -1}).permute({2, 0, 3, 1, 4});
    const Tensor y = nn::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {.is_causal = true});
    return c_proj(y.transpose(1, 2).flatten(2));
  }

  int64_t heads;
  Projection& c_attn;
  Projection& c_proj;
};

struct Mlp : nn::Module {
  explicit Mlp(const Config& c)
      : c_fc(add("c_fc", Projection(c.width, 4 * c.width))),
        c_proj(add("c_proj", Projection(4 * c.width, c.width, added_deviation(c)))) {}
  Tensor forward(const Tensor& x) override {
    return c_proj(nn::gelu(c_fc(x), nn::Approximate::tanh));
  }

  Projection& c_fc;
  Projection& c_proj;
};

struct Block : nn::Module {
  explicit Block(const Config& c)
      : ln_1(add("ln_1", nn::LayerNorm(c.width, {.eps = c.eps}))),
        attn(add("attn", Attention(c))),
        ln_2(add("ln_2", nn::LayerNorm(c.width, {.eps = c.eps}))),
        mlp(add("mlp", Mlp(c))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor informed = x + attn(ln_1(x));
    return informed + mlp(ln_2(informed));
  }

  nn::LayerNorm& ln_1;
  Attention& attn;
  nn::LayerNorm& ln_2;
  Mlp& mlp;
};

struct Model : nn::Module {
  explicit Model(const Config& c)
      : config(c),
        wte(add("wte", nn::Embedding(c.vocabulary, c.width))),
        wpe(add("wpe", nn::Embedding(c.context, c.width))),
        h(add("h", nn::Sequential())),
        ln_f(add("ln_f", nn::LayerNorm(c.width, {.eps = c.eps}))) {
    for (int64_t i = 0; i < c.layers; ++i) h.append(Block(c));
    nn::init::normal_(wte.weight, 0, 0.02);
    nn::init::normal_(wpe.weight, 0, 0.02);
  }

  // [batch, length] tokens to [batch, length, vocabulary] logits. A token's score is how well the
  // final vector matches that token's own embedding.
  Tensor forward(const Tensor& tokens) override {
    const Tensor x = wte(tokens) + wpe(arange(tokens.size(1), {.device = tokens.device()}));
    return nn::linear(ln_f(h(x)), wte.weight);
  }

  // Every position is a training example: its target is the token after it.
  Tensor loss(const Tensor& text) {  // [batch, length + 1]
    const Tensor logits = (*this)(text.slice(1, {.stop = -1}));
    return nn::cross_entropy(logits.flatten(0, 1), text.slice(1, {.start = 1}).flatten());
  }

  // Appends `count` tokens. At a temperature of 0, each is the likeliest. Otherwise noise is added
  // first, of just the kind (Gumbel's) that makes the winner a draw from the softmax.
  Tensor generate(Tensor tokens, int64_t count, double temperature) {
    const NoGradGuard no_grad;
    for (int64_t i = 0; i < count; ++i) {
      Tensor logits = (*this)(tokens.slice(0, {.start = -config.context}).unsqueeze())[0][-1];
      if (temperature > 0) logits = logits - temperature * (-rand_like(logits).log()).log();
      tokens = cat({tokens, logits.argmax(0, true)});
    }
    return tokens;
  }

  Config config;
  nn::Embedding& wte;  // what each token is
  nn::Embedding& wpe;  // where it is
  nn::Sequential& h;
  nn::LayerNorm& ln_f;
};

}  // namespace gpt
