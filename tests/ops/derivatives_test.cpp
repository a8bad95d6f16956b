// Every derivative against finite differences, to first and second order.
#include "testing.hpp"

namespace {

using Inputs = const std::vector<Tensor>&;

struct Case {
  const char* name;
  std::vector<Dims> shapes;
  TensorFunction function;
};

// Values in (0.2, 0.8): inside every domain, and with near certainty on no kink.
void check_all(const std::vector<Case>& cases) {
  for (const Case& c : cases) {
    CAPTURE(c.name);
    manual_seed(0);
    std::vector<Tensor> inputs;
    inputs.reserve(c.shapes.size());
    for (const Dims& shape : c.shapes)
      inputs.push_back((0.2 + 0.6 * rand(shape, kFloat64)).requires_grad_());
    CHECK(gradcheck(c.function, inputs));
    CHECK(gradgradcheck(c.function, inputs));
  }
}

// The expression, in terms of x[0], x[1], ..., is also the case's name.
#define CASE(shapes, ...)                                                \
  Case {                                                                 \
    #__VA_ARGS__, shapes, [](Inputs x) -> Tensor { return __VA_ARGS__; } \
  }

const std::vector<Dims> kMatrix = {{2, 3}};
const std::vector<Dims> kCube = {{2, 3, 2}};
const std::vector<Dims> kPair = {{2, 3}, {2, 3}};
const std::vector<Dims> kBroadcast = {{2, 1, 2}, {3, 2}};
const std::vector<Dims> kAffine = {{4, 3}, {3}, {3}};

}  // namespace

TEST_CASE("derivatives of elementwise ops") {
  check_all({CASE(kMatrix, -x[0]),
             CASE(kMatrix, (x[0] - 0.5).abs()),
             CASE(kMatrix, x[0].sign()),
             CASE(kMatrix, x[0].floor() + x[0].ceil() + x[0].round()),
             CASE(kMatrix, x[0].square()),
             CASE(kMatrix, x[0].reciprocal()),
             CASE(kMatrix, x[0].sqrt()),
             CASE(kMatrix, x[0].rsqrt()),
             CASE(kMatrix, x[0].exp()),
             CASE(kMatrix, x[0].expm1()),
             CASE(kMatrix, x[0].log()),
             CASE(kMatrix, x[0].log1p()),
             CASE(kMatrix, x[0].sin()),
             CASE(kMatrix, x[0].cos()),
             CASE(kMatrix, x[0].tanh()),
             CASE(kMatrix, x[0].sigmoid()),
             CASE(kMatrix, x[0].erf()),
             CASE(kMatrix, (x[0] - 0.5).relu().square()),
             CASE(kMatrix, x[0].conj().real()),
             CASE(kMatrix, x[0].clamp(0.4, 0.6).square()),
             CASE(kMatrix, x[0].pow(2) + x[0].pow(1.7) + pow(3, x[0])),
             CASE(kMatrix, 2 / x[0] + x[0] / 3),
             CASE(kBroadcast, x[0] + x[1]),
             CASE(kBroadcast, x[0] - x[1]),
             CASE(kBroadcast, x[0] * x[1]),
             CASE(kBroadcast, x[0] / x[1]),
             CASE(kBroadcast, weigh(x[0], x[1])),
             CASE(kBroadcast, pow(x[0], x[1])),
             CASE(kBroadcast, (3 * x[0]) % x[1]),
             CASE(kBroadcast, floor_divide(x[0], x[1])),
             CASE(kBroadcast, maximum(x[0], x[1]).square()),
             CASE(kBroadcast, minimum(x[0], x[1]).square()),
             CASE(kBroadcast, where(x[0] > 0.5, x[0], x[1]).square()),
             CASE(kPair, x[0].masked_fill(x[0] > 0.5, x[1][0][0]))});
}

TEST_CASE("derivatives of reductions and of ops along a dimension") {
  check_all({CASE(kCube, x[0].sum({0, 2})), CASE(kCube, x[0].mean(1, true)),
             CASE(kCube, x[0].prod({2, 1})),
             CASE(kMatrix, (x[0] - x[0].detach().ceil() * tensor({1.0, 0.0, 0.0})).prod()),
             CASE(kCube, x[0].amax({0, 1}) * x[0].amin({0, 1})), CASE(kCube, x[0].var({0, 2})),
             CASE(kCube, x[0].std(1)), CASE(kCube, x[0].logsumexp({1})),
             CASE(kCube, x[0].sum_to_size({3, 1})),
             CASE(kMatrix, vector_norm(x[0]) + vector_norm(x[0], 1) + vector_norm(x[0], 3) +
                               vector_norm(x[0], kInf)),
             CASE(kCube, x[0].max(1).values * x[0].min(1).values), CASE(kCube, x[0].sort(1).values),
             CASE(kCube, x[0].topk(2, 1).values), CASE(kCube, x[0].cumsum(1)),
             CASE(kCube, x[0].softmax(1)), CASE(kCube, x[0].log_softmax(0))});

  // Zeros are where dividing the product by a factor would fail.
  const Tensor with_zeros = tensor({{0.0, 2.0, 3.0}, {0.0, 0.0, 5.0}}, kFloat64).requires_grad_();
  CHECK(gradgradcheck([](Inputs x) { return x[0].prod(1); }, {with_zeros}));
}

TEST_CASE("derivatives of views, indexing and joins") {
  check_all({CASE(kCube, x[0][1]),
             CASE(kCube, x[0].slice(1, {.step = -2})),
             CASE(kCube, x[0].narrow(1, 1, 2)),
             CASE(kCube, x[0].flip({0, 1})),
             CASE(kCube, x[0].permute({1, 2, 0})),
             CASE(kCube, x[0].transpose().reshape({4, 3})),
             CASE(kMatrix, x[0].unsqueeze(1).expand({2, 2, 3}).squeeze()),
             CASE(kMatrix, x[0].as_strided({2, 2, 2}, {2, 1, 1})),
             CASE(kMatrix, x[0].repeat({2, 1, 2})),
             CASE(kMatrix, x[0].tril() + 2 * x[0].triu(1)),
             CASE(kMatrix, x[0].split(2, 1)[1] * x[0].chunk(3, 1)[0]),
             CASE(kPair, cat({x[0], x[1], x[0]}, 1)),
             CASE(kPair, stack({x[0], x[1]}, 1)),
             CASE(kMatrix, x[0][tensor({1, 1, 0})]),
             CASE(kMatrix, x[0][x[0] > 0.5]),
             CASE(kMatrix, x[0].index_select(1, tensor({2, 2}))),
             CASE(kMatrix, x[0].gather(1, tensor({{2, 0, 2, 1}}))),
             CASE(kPair, x[0].scatter_add(1, tensor({{2, 2}}), x[1])),
             CASE(kPair, x[0].index_add(0, tensor({1, 1}), x[1])),
             CASE(kPair, x[0].clone().index_put_(tensor({1, 1}), x[1])),
             CASE(kPair, x[0].clone().index_put_(tensor({1, 1}), x[1], true)),
             CASE(kMatrix, x[0].cpu().square())});
}

TEST_CASE("derivatives of matmuls, and of dot and outer products") {
  const std::vector<Dims> batches = {{2, 2, 3}, {2, 3, 2}, {2}};
  check_all({CASE(kPair, mm(x[0], x[1].transpose())), CASE(kPair, matmul(x[0], x[1][0])),
             CASE(kPair, matmul(x[0][0], x[1].transpose())), CASE(kPair, dot(x[0][0], x[1][1])),
             CASE(kPair, outer(x[0][0], x[1][1])), CASE(batches, bmm_add(x[0], x[1], x[2])),
             CASE(batches, matmul(x[0], x[1][0])), CASE(batches, matmul(x[0].unsqueeze(1), x[1])),
             CASE(batches, baddbmm(x[2], x[0], x[1], {.beta = 0.5, .alpha = 2})),
             CASE(batches, nn::linear(x[0], x[1][0].transpose(), x[2]).tanh())});
}

TEST_CASE("derivatives of activations, norms and losses") {
  using namespace nn;
  check_all(
      {CASE(kMatrix, gelu(4 * x[0] - 2)), CASE(kMatrix, gelu(4 * x[0] - 2, Approximate::tanh)),
       CASE(kMatrix, silu(4 * x[0] - 2)), CASE(kMatrix, softplus(4 * x[0] - 2, 2, 1)),
       CASE(kMatrix, leaky_relu(x[0] - 0.5).square()),
       CASE(kMatrix, (manual_seed(3), dropout(x[0]).square())),
       CASE(kMatrix, embedding(tensor({{1, 0, 1}}), x[0])),
       CASE(kAffine, layer_norm(x[0], 3, x[1], x[2])), CASE(kAffine, rms_norm(x[0], 3, x[1])),
       CASE(kAffine, batch_norm(x[0], {.weight = x[1], .bias = x[2], .training = true})),
       CASE(kPair, mse_loss(x[0], x[1])), CASE(kPair, l1_loss(x[0], x[1], {Reduction::sum})),
       CASE(kPair, huber_loss(x[0], x[1], {Reduction::none, 0.2})),
       CASE(kPair, binary_cross_entropy(x[0], x[1])),
       CASE(kPair, binary_cross_entropy_with_logits(x[0], x[1], {.pos_weight = x[1][0]})),
       CASE(kAffine, cross_entropy(x[0], tensor({2, 0, -100, 1}))),
       CASE(kAffine,
            cross_entropy(x[0], tensor({2, 0, -100, 1}), {.weight = x[1], .label_smoothing = 0.1})),
       CASE(kPair, cross_entropy(x[0], x[1])), CASE(kMatrix, nll_loss(x[0], tensor({2, 0})))});
}

TEST_CASE("derivatives through in-place ops and writes to views") {
  const auto written = [](const char* name, void (*write)(const Tensor& y, const Tensor& v)) {
    return Case{name, kPair, [write](Inputs x) {
                  const Tensor y = x[0] * 1;
                  const Tensor earlier_view = y.transpose().flip(0);
                  write(y, x[1]);
                  return earlier_view.square();
                }};
  };
  using T = const Tensor&;
  check_all({written("add", [](T y, T v) { y += v[0]; }),
             written("sub", [](T y, T v) { y[1] -= v[0]; }),
             written("mul", [](T y, T v) { y.select(1, 2) *= v.select(1, 0); }),
             written("div", [](T y, T v) { y /= v; }), written("itself", [](T y, T) { y *= y; }),
             written("overlap", [](T y, T) { y *= y.flip(1); }),
             written("assign", [](T y, T v) { y.slice(1, {.step = -2}) = v.narrow(1, 0, 1); }),
             written("fill", [](T y, T) { y.set({0, 1}, 5); }),
             written("fill all", [](T y, T) { y.fill_(5); }),
             written("relu", [](T y, T) { (y -= 0.5)[0].relu_(); }),
             written("clamp", [](T y, T) { y.clamp_(0.5); }),
             written("mask", [](T y, T v) { y.masked_fill_(v > 0.5, v[0][0]); }),
             written("masked put", [](T y, T v) { y.index_put_(y > 0.5, v[0][0]); }),
             written("swap", [](T y, T) {
               const Tensor row = y[0].clone();
               y[0] = y[1];
               y[1] = row;
             })});

  // The base needs no gradient, and is not even contiguous.
  check_all({{"into a constant", kMatrix, [](Inputs x) {
                const Tensor y = ones({4, 6}, kFloat64).transpose().slice(0, {.step = -2}).detach();
                const Tensor earlier_view = y[1];
                y.narrow(1, 1, 2) = x[0].transpose();
                return y * earlier_view;
              }}});
}

TEST_CASE("a matrix that a batch shares gets one gradient, and not one for each of the batch") {
  const auto [left, right] = GENERATE(table<Dims, Dims>({{{5, 6}, {4, 6, 1}},
                                                         {{3, 1, 5}, {1, 5, 6}},
                                                         {{2, 1, 5, 6}, {2, 3, 6, 1}},
                                                         {{2, 3, 1, 5}, {3, 5, 6}},
                                                         {{1, 5, 6}, {0, 6, 1}}}));
  CAPTURE(left, right);
  const TensorOptions options{.dtype = DType::float64, .requires_grad = true};
  const Tensor a = randn(left, options);
  const Tensor b = randn(right, options);
  const auto derivatives = [&](const Tensor& y) {
    std::vector<Tensor> all = grad(y.sin().sum(), {a, b}, {.create_graph = true});
    all.push_back(grad(all[0].square().sum() + all[1].square().sum(), {a})[0]);
    return all;
  };
  const std::vector<Tensor> found = derivatives(matmul(a, b));
  const std::vector<Tensor> expected = derivatives((a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2));
  for (size_t i = 0; i < found.size(); ++i) CHECK_THAT(found[i], AllClose(expected[i], 1e-10));
}

TEST_CASE("the gradient of a shared matrix takes no more memory than the operands") {
  const Tensor w = ones({64, 64}).requires_grad_();
  const Tensor loss = matmul(w, ones({200, 64, 1})).sum();
  reset_peak_memory();
  const int64_t before = memory_stats().live_bytes;
  loss.backward();
  CHECK(memory_stats().peak_bytes - before < 200 * 64 * 64);  // a quarter of 200 matrices
  CHECK_THAT(w.grad(), Equals(full({64, 64}, 200)));
}

TEST_CASE("derivatives of angles, other bases and patterns") {
  check_all({CASE(kMatrix, x[0].tan() + x[0].asin() + 2 * x[0].acos() + x[0].atan()),
             CASE(kMatrix, (x[0] - 0.5).sinh() + (x[0] - 0.5).cosh()),
             CASE(kMatrix, x[0].log2() + x[0].log10() + x[0].nan_to_num().square()),
             CASE(kBroadcast, atan2(x[0] - 0.5, -x[1])), CASE(kCube, x[0].cumprod(1)),
             CASE(kCube, x[0].roll({1, -1}, {1, 2}).diagonal(1, 0, 1).square()),
             CASE(kMatrix, x[0].repeat_interleave(2, 0)[1].diag(1).square()),
             CASE(kPair, x[0].scatter(1, tensor({{2, 2}, {0, 1}}), x[1]).square()),
             CASE(kPair, einsum("ij,kj,k->i", {x[0], x[1], x[1].sum(1)}))});

  const Tensor with_zeros = tensor({{2.0, 0.0, 3.0}, {0.0, 0.0, 5.0}}, kFloat64).requires_grad_();
  CHECK(gradgradcheck([](Inputs x) { return x[0].cumprod(1); }, {with_zeros}));
}

TEST_CASE("derivatives of the layers that resize, gate or recur") {
  const std::vector<Dims> image = {{1, 4, 2, 2}, {4}, {4}};
  const std::vector<Dims> transposed = {{1, 2, 2, 2}, {2, 1, 2, 2}, {1}};
  const std::vector<Dims> lstm = {{2, 1, 2}, {1, 1, 1}, {4, 2}, {4, 1}, {4}, {4}};
  const std::vector<Dims> gru = {{2, 1, 2}, {1, 1, 1}, {3, 2}, {3, 1}, {3}, {3}};
  check_all(
      {CASE(kMatrix, nn::elu(x[0] - 0.5) + nn::logsigmoid(x[0] - 0.5) + nn::glu(x[0], 0)),
       CASE(kPair, nn::cosine_similarity(x[0], x[1]) + nn::kl_div(x[0], x[1])),
       CASE(kMatrix,
            nn::pad(nn::pad(x[0], {1, 0, 0, 1}, {nn::PadMode::reflect}), {-1, 1}).square()),
       CASE(kMatrix, nn::interpolate(x[0].view({1, 1, 2, 3}), {3, 2}, {nn::Interpolation::bilinear})
                         .square()),
       CASE(image, nn::group_norm(x[0], 2, x[1], x[2])),
       CASE(transposed, nn::conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .padding = 1})),
       CASE(lstm, nn::lstm(x[0], {x[1], -x[1]}, {x.begin() + 2, x.end()}).output),
       CASE(gru, nn::gru(x[0], x[1], {x.begin() + 2, x.end()}).output)});
}

TEST_CASE("gradcheck takes inputs and results of any rank") {
  const Tensor x = randn({1, 2, 1, 1, 1, 1, 1, 2}, {.dtype = DType::float64}).requires_grad_();
  CHECK(gradcheck([](const std::vector<Tensor>& xs) { return xs[0].sin(); }, {x}));
}
