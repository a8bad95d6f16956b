#include <numbers>

#include "testing.hpp"

namespace {

using Inputs = const std::vector<Tensor>&;

Tensor random_leaf(const Dims& shape) { return randn(shape, kFloat64).requires_grad_(); }

}  // namespace

TEST_CASE("a convolution slides its kernel without flipping it") {
  const Tensor x = arange(9.0).view({1, 3, 3});
  const Tensor w = tensor({{1.0, 0.0}, {0.0, 10.0}}).view({1, 1, 2, 2});
  CHECK_THAT(nn::conv2d(x, w, tensor({0.5})), Equals({{{40.5, 51.5}, {73.5, 84.5}}}));
  CHECK_THAT(nn::conv2d(x, w, {}, {.stride = 2, .padding = 1}), Equals({{{0, 20}, {60, 84}}}));
  CHECK_THAT(nn::conv2d(x, w, {}, {.dilation = 2}), Equals({{{80}}}));
  nn::Sequential net{nn::Conv2d(3, 4, 3)};
  CHECK_THROWS_WITH(net(ones({1, 2, 5, 5})),
                    Mentions("2 channels", "expects 3", "module 0 (Conv2d)"));
  CHECK_THROWS_WITH(net(ones({1, 3, 2, 5})), Mentions("kernel covers [3, 3]"));
  CHECK_THROWS_WITH(nn::Conv2d(3, 4, 3, {.groups = 2}), Mentions("2 groups"));
}

TEST_CASE("a convolution's derivatives are right to second order") {
  manual_seed(0);
  const nn::Conv2dOptions options =
      GENERATE(nn::Conv2dOptions{.padding = {1, 0}, .groups = 2},
               nn::Conv2dOptions{.stride = {1, 2}, .padding = 1, .dilation = {2, 1}, .groups = 2});
  const auto function = [&](Inputs x) { return nn::conv2d(x[0], x[1], x[2], options); };
  const std::vector<Tensor> inputs = {random_leaf({2, 2, 3, 3}), random_leaf({2, 1, 2, 2}),
                                      random_leaf({2})};
  CHECK(gradcheck(function, inputs));
  CHECK(gradgradcheck(function, inputs));
}

TEST_CASE("a convolution's scratch memory does not grow with the batch") {
  manual_seed(0);
  // Sums of small whole numbers are exact in any order, and a short last chunk may take another.
  const Tensor w = randint(-9, 10, {2, 4, 7, 7}).to(DType::float32).requires_grad_();
  const Tensor image = randint(-9, 10, {1, 4, 32, 32}).to(DType::float32);
  const auto scratch = [&](int64_t batch) {
    const Tensor x = image.repeat({batch, 1, 1, 1});
    reset_peak_memory();
    const int64_t before = memory_stats().live_bytes;
    const Tensor y = nn::conv2d(x, w, {}, {.padding = 3});
    const Tensor dw = grad(y.sum(), {w})[0];
    const int64_t used = memory_stats().peak_bytes - before - y.numel() * 4;
    CHECK_THAT(y[-1], Equals(y[0]));
    CHECK_THAT(dw / batch,
               AllClose(grad(nn::conv2d(image, w, {}, {.padding = 3}).sum(), {w})[0], 1e-4));
    return used;
  };
  CHECK(scratch(257) <= scratch(129) * 9 / 8);
}

TEST_CASE("max pooling keeps NaN, and sends the gradient to the first of equals") {
  const Tensor x = tensor({{{1.0, 5.0, kNan, 0.0}, {5.0, 5.0, 9.0, 0.0}}}).requires_grad_();
  const Tensor y = nn::max_pool2d(x, 2);
  CHECK_THAT(y, Equals({{{5.0, kNan}}}));
  CHECK_THAT(grad(y.sum(), {x})[0], Equals({{{0, 1, 1, 0}, {0, 0, 0, 0}}}));

  const Tensor lowest = full({1, 1, 1}, -kInf).requires_grad_();
  CHECK_THAT(grad(nn::max_pool2d(lowest, 3, {.padding = 1}).sum(), {lowest})[0], Equals({{{1}}}));
}

TEST_CASE("pooling's derivatives are right to second order") {
  manual_seed(0);
  const std::vector<TensorFunction> functions = {
      [](Inputs x) { return nn::max_pool2d(x[0], 2).square(); },
      [](Inputs x) { return nn::max_pool2d(x[0], 3, {.stride = 2, .padding = 1}).square(); },
      [](Inputs x) { return nn::avg_pool2d(x[0], {2, 3}, {.stride = 1, .padding = 1}).square(); },
      [](Inputs x) { return nn::adaptive_avg_pool2d(x[0], {2, 3}).square(); }};
  for (const TensorFunction& function : functions) {
    CHECK(gradcheck(function, {random_leaf({1, 4, 5})}));
    CHECK(gradgradcheck(function, {random_leaf({1, 4, 5})}));
  }
}

TEST_CASE("attention is a weighted mean of what a query may see") {
  const Tensor same = zeros({3, 2});
  const Tensor values = tensor({{3.0}, {9.0}, {0.0}}).requires_grad_();
  CHECK_THAT(nn::scaled_dot_product_attention(same, same, values, {.is_causal = true}),
             AllClose({{3}, {6}, {4}}));
  const Tensor mask = tensor({{false, false, false}, {false, true, false}, {true, false, true}});
  const Tensor y = nn::scaled_dot_product_attention(same, same, values, {.attn_mask = mask});
  CHECK_THAT(y, AllClose({{0.0}, {9.0}, {1.5}}));
  CHECK_THAT(grad(y.sum(), {values})[0], AllClose({{0.5}, {1.0}, {0.5}}));

  manual_seed(0);
  CHECK(gradgradcheck(
      [&](Inputs x) {
        return nn::scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = mask});
      },
      {random_leaf({2, 3, 2}), random_leaf({3, 2}), random_leaf({3, 1})}));
}

TEST_CASE("multi-head attention is its heads side by side") {
  manual_seed(0);
  nn::MultiheadAttention attention(4, 2);
  nn::init::normal_(attention.in_proj_bias);
  CHECK(attention.state_dict().contains("out_proj.weight"));
  const Tensor x = randn({3, 2, 4});  // [length, batch, features]
  const Tensor y = attention(
      x, x, x, {.key_padding_mask = tensor({{false, false, false}, {false, false, true}})});

  const Tensor projected =
      nn::linear(x.select(1, 1), attention.in_proj_weight, attention.in_proj_bias);
  const std::vector<Tensor> parts = projected.split(2, 1);
  const auto head = [&](int h) {
    return nn::scaled_dot_product_attention(parts[h], parts[2 + h].narrow(0, 0, 2),
                                            parts[4 + h].narrow(0, 0, 2));
  };
  CHECK_THAT(y.select(1, 1), AllClose(attention.out_proj(cat({head(0), head(1)}, 1)), 1e-5));
  CHECK_THAT(y.select(1, 0), AllClose(attention(x.select(1, 0)), 1e-5));
  CHECK_THAT(attention(x, x, x, {.attn_mask = ones({3, 3}, {DType::bool_}).triu(1)}),
             AllClose(attention(x, x, x, {.is_causal = true})));
}

TEST_CASE("an infinite pixel reaches only the weights that saw it") {
  const Tensor x = ones({1, 3, 3});
  x.set({0, 0, 2}, kInf);
  const Tensor w = ones({1, 1, 2, 2}).requires_grad_();
  CHECK_THAT(grad(nn::conv2d(x, w).sum(), {w})[0][0][0], Equals({{4.0, kInf}, {4.0, 4.0}}));
}

TEST_CASE("a finite mask stays finite, however narrow the scores are") {
  const Tensor values = tensor({{1.0, 2.0}, {3.0, 6.0}});
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const AutocastGuard autocast(GENERATE(false, true));
  const Tensor mask = full_lowest({2, 2}, {dtype});
  mask.set({1, 1}, 0);
  CHECK_THAT(nn::scaled_dot_product_attention(eye(2), eye(2), values, {.attn_mask = mask}),
             Equals({{2, 4}, {3, 6}}));
}

TEST_CASE("a key that a query may not see cannot affect its result") {
  const Tensor values = tensor({{1.0, 2.0}, {3.0, 6.0}});
  const AutocastGuard autocast(GENERATE(false, true));
  const Tensor keys = tensor({{1.0, 0.0}, {GENERATE(kNan, kInf), 1.0}});
  for (const nn::AttentionOptions& options :
       {nn::AttentionOptions{.is_causal = true},
        nn::AttentionOptions{.attn_mask = tensor({{true, false}, {true, true}})},
        nn::AttentionOptions{.attn_mask = tensor({{0.0, -kInf}, {0.0, 0.0}})}}) {
    const auto attend = [&] {
      return nn::scaled_dot_product_attention(eye(2), keys, values, options);
    };
    CHECK_THAT(attend(), Equals({{1.0, 2.0}, {kNan, kNan}}));
    CHECK_THAT(compile(attend)(), Equals({{1.0, 2.0}, {kNan, kNan}}));
  }
}

TEST_CASE("padding may hold NaN, and reaches no result and no gradient") {
  const Tensor queries = eye(2).requires_grad_();
  const Tensor padded = tensor({{1.0, 2.0}, {kNan, kInf}}).requires_grad_();
  const Tensor y = nn::scaled_dot_product_attention(queries, padded, padded,
                                                    {.attn_mask = tensor({true, false})});
  CHECK_THAT(y, Equals({{1, 2}, {1, 2}}));
  y.sum().backward();
  CHECK_THAT(queries.grad(), Equals(zeros({2, 2})));
  CHECK_THAT(padded.grad(), Equals({{2, 2}, {0, 0}}));
  CHECK_THROWS_AS(
      nn::scaled_dot_product_attention(queries, padded, padded, {.attn_mask = zeros({3, 2, 2})}),
      ShapeError);
}

TEST_CASE("under is_causal, the values past the last query may hold NaN") {
  const Tensor k = zeros({3, 2});
  const Tensor v = tensor({{1.0, 2.0}, {3.0, 6.0}, {kNan, kNan}});
  CHECK_THAT(nn::scaled_dot_product_attention(eye(2), k, v, {.is_causal = true}),
             AllClose({{1, 2}, {2, 4}}));
}

TEST_CASE("a NaN reaches the queries that see it, and no other result or gradient") {
  const AutocastGuard autocast(GENERATE(false, true));
  const int spoiled = GENERATE(0, 1, 2);  // the last row of the queries, the keys or the values
  const double bad = GENERATE(kNan, kInf);
  CAPTURE(spoiled, bad);
  const Tensor lower = ones({3, 3}, {DType::bool_}).tril();
  for (const nn::AttentionOptions& options :
       {nn::AttentionOptions{.is_causal = true}, nn::AttentionOptions{.attn_mask = lower},
        nn::AttentionOptions{.attn_mask = where(lower, 0.0, -kInf)}}) {
    // The result, and the gradients of its first two rows, which do not depend on any last row.
    const auto attend = [&](double last) {
      manual_seed(0);
      const std::vector<Tensor> x = {randn({2, 3, 2}), randn({2, 3, 2}), randn({2, 3, 2})};
      x[spoiled][0][2].fill_(last);
      for (const Tensor& input : x) input.requires_grad_();
      const Tensor y = nn::scaled_dot_product_attention(x[0], x[1], x[2], options);
      const Tensor gradients = stack(grad(y.narrow(1, 0, 2).square().sum(), x));
      const NoGradGuard no_grad;
      CHECK_THAT(nn::scaled_dot_product_attention(x[0], x[1], x[2], options), Equals(y));
      return std::pair(y.detach(), gradients);
    };
    const auto [expected, expected_gradients] = attend(1);
    expected[0][2].fill_(kNan);
    const auto [y, gradients] = attend(bad);
    CHECK_THAT(y, Equals(expected));
    CHECK_THAT(gradients, Equals(expected_gradients));
  }
}

TEST_CASE("a query whose scores all overflow gives NaN, and not the 0 of one that sees no key") {
  const Tensor q = tensor({{-kInf}, {0.0}});
  CHECK_THAT(nn::scaled_dot_product_attention(q, ones({3, 1}), ones({3, 1})),
             Equals({{kNan}, {1.0}}));
}

TEST_CASE("a mask of one column hides every key from a query, or none") {
  const Tensor v = tensor({{1.0}, {kNan}, {3.0}});
  const auto attend = [&] {
    return nn::scaled_dot_product_attention(eye(2), zeros({3, 2}), v,
                                            {.attn_mask = tensor({{false}, {true}})});
  };
  CHECK_THAT(attend(), Equals({{0.0}, {kNan}}));
  CHECK_THAT(compile(attend)(), Equals({{0.0}, {kNan}}));
}

TEST_CASE("a causal encoder does not look ahead") {
  nn::TransformerEncoder encoder(4, 2, 2,
                                 {.dim_feedforward = 8, .norm_first = GENERATE(false, true)});
  encoder.eval();
  const Tensor x = randn({5, 2, 4});
  CHECK_THAT(encoder(x, {.is_causal = true}).narrow(0, 0, 3),
             AllClose(encoder(x.narrow(0, 0, 3), {.is_causal = true}), 1e-5));
}

TEST_CASE("layers along one dimension, a transposed convolution, and group norm") {
  const Tensor x = tensor({{1.0, 2.0, 4.0}});
  const Tensor kernel = tensor({{{1.0, 10.0}}});
  CHECK_THAT(nn::conv1d(x, kernel), Equals({{21, 42}}));
  CHECK_THAT(nn::conv_transpose1d(x, kernel, ones({1}), {.stride = 2, .output_padding = 1}),
             Equals({{2, 11, 3, 21, 5, 41, 1}}));
  CHECK_THAT(nn::MaxPool1d(2, {.stride = 1})(x) + nn::AvgPool1d(3)(3 * x), AllClose({{9, 11}}));

  nn::GroupNorm norm(2, 4, {.eps = 0});
  nn::init::constant_(norm.bias, 5);
  CHECK_THAT(norm(tensor({{1.0, 3.0, 50.0, 10.0}})), AllClose({{4, 6, 6, 4}}));
  CHECK_THAT(nn::GroupNorm(2, 2)(tensor({{1.0, 3.0}})), Equals({{0, 0}}));
}

TEST_CASE("Dropout2d drops whole channels") {
  manual_seed(0);
  const Tensor totals = nn::Dropout2d(0.5)(ones({8, 8, 2, 3})).sum({2, 3});
  CHECK(((totals == 0) | (totals == 12)).all().item<bool>());
  CHECK_THAT(totals.mean(), AllClose(6, 0.3));
}

TEST_CASE("unit vectors, gates and the divergence of two distributions") {
  CHECK_THAT(nn::normalize(tensor({{3.0, 4.0}, {0.0, 0.0}})), AllClose({{0.6, 0.8}, {0.0, 0.0}}));
  CHECK_THAT(nn::CosineSimilarity()(tensor({{1e30, 0.0}}), tensor({{1e30, 1e30}})),
             AllClose({std::sqrt(0.5)}));
  CHECK_THAT(nn::GLU()(tensor({4.0, 0.0})), Equals({2}));
  CHECK_THAT(nn::ELU(2)(tensor({-kInf, 3.0})) + nn::LogSigmoid()(tensor({-200.0, kInf})),
             Equals({-202, 3}));
  const nn::KLDivLoss divergence({.reduction = nn::Reduction::batchmean});
  CHECK_THAT(divergence(tensor({{0.5, 0.5}, {1.0, 0.0}}).log(), tensor({{1.0, 0.0}, {1.0, 0.0}})),
             AllClose(std::log(2) / 2));
}

TEST_CASE("orthogonal_ gives orthonormal rows, or columns") {
  const Tensor wide = nn::init::orthogonal_(empty({5, 2, 4}), 2).flatten(1);
  const Tensor tall = nn::init::orthogonal_(empty({9, 7}));
  CHECK_THAT(matmul(wide, wide.t()), AllClose(4 * eye(5), 1e-5));
  CHECK_THAT(matmul(tall.t(), tall), AllClose(eye(7), 1e-5));
}

TEST_CASE("a Categorical and a Normal") {
  manual_seed(0);
  const Tensor logits = tensor({{0.0, std::log(3.0), -kInf}}).requires_grad_();
  const auto choice = distributions::Categorical::from_logits(logits);
  CHECK_THAT(choice.probs(),
             AllClose(distributions::Categorical(tensor({{1.0, 3.0, 0.0}})).probs()));
  CHECK_THAT(choice.log_prob(tensor({1})), AllClose({std::log(0.75)}));
  CHECK_THAT(choice.entropy(), AllClose({-0.25 * std::log(0.25) - 0.75 * std::log(0.75)}));
  CHECK(grad(choice.entropy().sum(), {logits})[0].isfinite().all().item<bool>());
  CHECK(choice.sample().shape() == Dims{1});
  CHECK_THAT(choice.sample({2000}).to(DType::float32).mean(0), AllClose({0.75}, 0.03));

  const Tensor scale = tensor({2.0}).requires_grad_();
  const distributions::Normal normal(1, scale);
  const double log_peak = -std::log(2 * std::sqrt(2 * std::numbers::pi));
  CHECK_THAT(normal.log_prob(tensor({3.0})), AllClose({log_peak - 0.5}));
  CHECK_THAT(normal.entropy(), AllClose({0.5 - log_peak}));
  CHECK_THAT(grad(normal.rsample({2000}).std(), {scale})[0], AllClose({1}, 0.03));
  CHECK(!normal.sample().requires_grad());
}

TEST_CASE("an integer mask is refused, with advice that gives the right result") {
  const Tensor q = zeros({1, 1, 1});
  const Tensor v = tensor({2.0, 4.0, 100.0}).view({1, 3, 1});
  const Tensor real = tensor({{1, 1, 0}}).to(GENERATE(DType::int64, DType::uint8));
  const auto attend = [&](const Tensor& mask) {
    return nn::scaled_dot_product_attention(q, zeros_like(v), v, {.attn_mask = mask});
  };
  CHECK_THROWS_WITH(attend(real), Mentions("bool mask", "may be seen", "mask != 0"));
  CHECK_THAT(attend(real != 0).flatten(), AllClose({3}));

  nn::MultiheadAttention attention(1, 1, {.bias = false, .batch_first = true});
  for (const Tensor& weight : attention.parameters()) weight.detach().fill_(1);
  const Mentions advice("bool mask", "is hidden", "mask == 0");
  CHECK_THROWS_WITH(attention(q, v, v, {.key_padding_mask = real}), advice);
  CHECK_THROWS_WITH(attention(q, v, v, {.attn_mask = real}), advice);
  CHECK_THAT(attention(q, v, v, {.key_padding_mask = real == 0}).flatten(), AllClose({3}));
}

TEST_CASE("no error advises a conversion that would change the answer") {
  CHECK_THROWS_WITH(nn::cross_entropy(arange(3), ones({3})), Mentions("scores come first"));
  CHECK_THROWS_WITH(nn::kl_div(ones({3}), arange(3)), Mentions("nll_loss"));
  CHECK_THROWS_WITH(nn::dropout(ones({3}).to(DType::complex64), 0.5), Mentions("real()"));
  CHECK_THROWS_WITH(matmul(arange(3), ones({3})), Mentions("to(DType::float32)"));
}

TEST_CASE("a Categorical has finite gradients where a softmax has underflowed") {
  const double far = GENERATE(80.0, 87.0, 90.0, 200.0);
  const Tensor w = tensor({{1.0, 0.0}}).requires_grad_();
  const Tensor scores = matmul(tensor({{1.0}, {far}}), w);
  distributions::Categorical(scores.softmax(1)).log_prob(tensor({1, 1})).mean().backward();
  CHECK_THAT(w.grad(), AllClose({{-0.36553, 0.36553}}, 1e-5));
}

TEST_CASE("a distribution refuses parameters that make no sense") {
  using distributions::Categorical;
  using distributions::Normal;
  for (const double scale : {-0.5, 0.0, kNan}) {
    CHECK_THROWS_WITH(Normal(0, scale).sample().item<float>(), Mentions("scale", "out of range"));
    CHECK_THROWS_AS(Normal(0, tensor({1.0, scale})).entropy().cpu().sum().item<float>(),
                    ValueError);
  }
  CHECK_THROWS_WITH(Normal(kNan, 1).sample().item<float>(), Mentions("loc"));
  for (const Tensor& logits : {tensor({0.0, kNan}), tensor({0.0, kInf}), tensor({-kInf, -kInf})}) {
    CHECK_THROWS_AS(Categorical::from_logits(logits).entropy().item<float>(), ValueError);
  }
  CHECK(Categorical::from_logits(tensor({0.0, -kInf})).entropy().item<float>() == 0);
}
