// The gpt example's model. Its tokenizer and its command line are in examples_test.cpp.
#include "gpt.hpp"

#include "testing.hpp"

TEST_CASE("generating with the cache gives the tokens that rereading the whole text does") {
  // Prompts of one token, of several, and of more than the context. Each text ends past the
  // context.
  const int64_t length = GENERATE(1, 4, 11);
  const NoGradGuard no_grad;
  manual_seed(1);
  gpt::Model model({.vocabulary = 50, .context = 9, .width = 16, .heads = 2, .layers = 2});
  // A new model only repeats its last token. With large weights, every key and value matters.
  for (const Tensor& parameter : model.h.parameters()) nn::init::normal_(parameter, 0, 0.5);

  const Tensor prompt = randint(0, 50, {length});
  Tensor tokens = prompt;
  while (tokens.size(0) < 13) {
    const Tensor logits = model(tokens.slice(0, {.start = -9}).unsqueeze());
    tokens = cat({tokens, logits[0][-1].argmax(0, true)});
  }
  CHECK_THAT(model.generate(prompt, 13 - length, 0), Equals(tokens));
}

TEST_CASE("attention gives the same values a token at a time as all at once") {
  const NoGradGuard no_grad;
  gpt::Attention attention({.width = 8, .heads = 2});
  for (const Tensor& parameter : attention.parameters()) nn::init::normal_(parameter, 0, 0.5);
  const Tensor x = randn({2, 68, 8});  // past 64 keys, a lone query takes another kernel
  gpt::Cache cache{.capacity = 70};
  std::vector<Tensor> parts{attention(x.narrow(1, 0, 62), &cache)};
  for (int64_t i = 62; i < 68; ++i) parts.push_back(attention(x.narrow(1, i, 1), &cache));
  CHECK_THAT(cat(parts, 1), AllClose(attention(x, nullptr), 1e-5));
}
