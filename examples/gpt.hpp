// GPT-2 (Radford and others, 2019): given some tokens, it computes logits for the next token.
//
// Each position carries a vector, the *residual stream*. In each block, attention lets a position
// read from earlier positions, and an MLP then processes each position separately. Both only *add*
// to the stream, so the gradient has a direct path back through any number of blocks.
//
// The names and layouts are those of the published weights, so that those load unchanged.
#pragma once

#include <cmath>
#include <functional>
#include <wick/wick.hpp>

namespace gpt {

using namespace wick;

struct Config {
  int64_t vocabulary = 0;
  int64_t context = 64;  // the most tokens that the model can attend to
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

// The initial standard deviation of a layer that adds to the residual stream. There are two such
// layers in each block, and their variances add up, so it is divided by sqrt(2 * layers).
inline double added_deviation(const Config& c) {
  return 0.02 / std::sqrt(2.0 * static_cast<double>(c.layers));
}

// Attention is causal: a position reads only from itself and earlier positions. So a new token
// changes nothing that has been computed, and needs only each block's past keys and values. Keeping
// them in a "KV cache" lets generation run the model on one token per step, not on the whole text.
struct Cache {
  // Appends the keys and values of new positions, and returns those of all positions so far. Both
  // are [key or value, batch, head, length, head width]. The buffer is allocated once and written
  // in place, since `cat` would copy the whole cache at every step.
  Tensor append(const Tensor& more) {
    if (!room.defined()) {
      room = empty({2, more.size(1), more.size(2), capacity, more.size(4)},
                   {.dtype = more.dtype(), .device = more.device()});
    }
    room.narrow(3, length, more.size(3)).copy_(more);
    length += more.size(3);
    return room.narrow(3, 0, length);
  }

  int64_t capacity;
  int64_t length = 0;
  Tensor room{};
};

struct Attention : nn::ModuleOf<Attention> {
  explicit Attention(const Config& c)
      : heads(c.heads),
        c_attn(add("c_attn", Projection(c.width, 3 * c.width))),
        c_proj(add("c_proj", Projection(c.width, c.width, added_deviation(c)))) {}

  // x is [batch, length, width]: a text from its start, or the one token after those in the cache.
  Tensor forward(const Tensor& x, Cache* cache) {
    // Split into heads: [query, key or value, batch, head, length, head width].
    const Tensor qkv =
        c_attn(x).view({x.size(0), x.size(1), 3, heads, -1}).permute({2, 0, 3, 1, 4});
    const auto attend = [&](const Tensor& keys, const Tensor& values) {
      // The newest token may attend to every key, so a single token needs no causal mask.
      return nn::scaled_dot_product_attention(qkv[0], keys, values, {.is_causal = x.size(1) > 1});
    };
    const Tensor kept = cache != nullptr ? cache->append(qkv.narrow(0, 1, 2)) : Tensor();
    const Tensor y = kept.defined() ? attend(kept[0], kept[1]) : attend(qkv[1], qkv[2]);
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

struct Block : nn::ModuleOf<Block> {
  explicit Block(const Config& c)
      : ln_1(add("ln_1", nn::LayerNorm(c.width, {.eps = c.eps}))),
        attn(add("attn", Attention(c))),
        ln_2(add("ln_2", nn::LayerNorm(c.width, {.eps = c.eps}))),
        mlp(add("mlp", Mlp(c))) {}

  Tensor forward(const Tensor& x, Cache* cache) {
    const Tensor informed = x + attn(ln_1(x), cache);
    return informed + mlp(ln_2(informed));
  }

  nn::LayerNorm& ln_1;
  Attention& attn;
  nn::LayerNorm& ln_2;
  Mlp& mlp;
};

struct Blocks : nn::ModuleOf<Blocks> {
  explicit Blocks(const Config& c) {
    for (int64_t i = 0; i < c.layers; ++i) blocks.push_back(&add(std::to_string(i), Block(c)));
  }

  // `caches` has a KV cache for each block, or is empty.
  Tensor forward(Tensor x, std::span<Cache> caches) {
    for (size_t i = 0; i < blocks.size(); ++i) {
      x = (*blocks[i])(x, caches.empty() ? nullptr : &caches[i]);
    }
    return x;
  }

  std::vector<Block*> blocks;
};

struct Model : nn::Module {
  explicit Model(const Config& c)
      : config(c),
        wte(add("wte", nn::Embedding(c.vocabulary, c.width))),
        wpe(add("wpe", nn::Embedding(c.context, c.width))),
        h(add("h", Blocks(c))),
        ln_f(add("ln_f", nn::LayerNorm(c.width, {.eps = c.eps}))) {
    nn::init::normal_(wte.weight, 0, 0.02);
    nn::init::normal_(wpe.weight, 0, 0.02);
  }

  // [batch, length] tokens to [batch, length, vocabulary] logits.
  Tensor forward(const Tensor& tokens) override { return scores(read(tokens, {})); }

  // Every position is a training example: its target is the token after it.
  Tensor loss(const Tensor& text) {  // [batch, length + 1]
    const Tensor logits = (*this)(text.slice(1, {.stop = -1}));
    return nn::cross_entropy(logits.flatten(0, 1), text.slice(1, {.start = 1}).flatten());
  }

  // Appends `count` tokens. At a temperature of 0, each is the likeliest token (greedy decoding).
  // Otherwise it is sampled by the Gumbel-max trick: for uniform u, the argmax of
  // logits - temperature * log(-log u) is a draw from softmax(logits / temperature).
  // `goes_on` is called with each new token, and may return false to stop.
  Tensor generate(Tensor tokens, int64_t count, double temperature,
                  const std::function<bool(int64_t)>& goes_on = {}) {
    const NoGradGuard no_grad;
    const int64_t capacity =
        std::min(config.context, tokens.size(0) + std::min(count, config.context));
    std::vector<Cache> caches(config.layers, Cache{capacity});
    for (int64_t i = 0; i < count; ++i) {
      // Past the context length, the model sees a sliding window of the latest tokens. Each step
      // shifts every token's position, which invalidates the cached keys and values.
      if (tokens.size(0) > config.context) caches.clear();
      const int64_t unread = i == 0 || caches.empty() ? config.context : 1;
      const Tensor x = read(tokens.slice(0, {.start = -unread}).unsqueeze(), caches);
      Tensor logits = scores(x[0][-1]);  // only the last position predicts a new token
      if (temperature > 0) logits = logits - temperature * (-rand_like(logits).log()).log();
      const Tensor next = logits.argmax(0, true);
      tokens = cat({tokens, next});
      if (goes_on && !goes_on(next.item<int64_t>())) break;
    }
    return tokens;
  }

  Config config;
  nn::Embedding& wte;  // the token embedding: what each token is
  nn::Embedding& wpe;  // the position embedding: where it is
  Blocks& h;
  nn::LayerNorm& ln_f;

 private:
  // Each token's residual stream after the last block. The positions continue from the caches.
  Tensor read(const Tensor& tokens, std::span<Cache> caches) {
    const int64_t first = caches.empty() ? 0 : caches[0].length;
    const Tensor positions = first + arange(tokens.size(1), {.device = tokens.device()});
    return h(wte(tokens) + wpe(positions), caches);
  }

  // Weight tying: a token's logit is the dot product of the final vector and its embedding.
  Tensor scores(const Tensor& x) { return nn::linear(ln_f(x), wte.weight); }
};

}  // namespace gpt
