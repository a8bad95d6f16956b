// The GPU's fused kernels agree with the CPU across the edges of their tiles, blocks and chunks.
// The tests in nn/ hold the layers' kernels to their definitions too.
#include <random>
#include <sstream>

#include "backend.hpp"
#include "testing.hpp"

namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;

Tensors moved_to(Device device, Tensors tensors) {
  for (Tensor& x : tensors) x = x.to(device);
  return tensors;
}

// Compiles `function` for the GPU, and returns its plan. The third call is a graph's second launch.
std::string check_against_cpu(const Function& function, const Tensors& inputs, double tolerance) {
  const Tensors expected = function(inputs);
  const Tensors there = moved_to(Device::cuda(), inputs);
  const auto compiled = compile(function);
  const Tensors first = compiled(there);
  compiled(there);
  const Trace trace;
  const Tensors third = compiled(there);
  const std::string text = (std::ostringstream() << trace).str();
  for (size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(third[i], AllClose(expected[i], tolerance));
    CHECK_THAT(third[i], Equals(first[i]));
  }
  return text.substr(text.find("as launched"));
}

// The result, and its gradient with respect to each input but the last, which is dy.
Function with_gradients(const std::function<Tensor(const Tensors&)>& layer) {
  return [layer](const Tensors& given) {
    Tensors inputs(given.begin(), given.end() - 1);
    for (Tensor& x : inputs) x = x.detach().requires_grad_();
    const Tensor y = layer(inputs);
    Tensors results = grad({y}, inputs, {.grad_outputs = {given.back()}});
    results.push_back(y.detach());
    return results;
  };
}

int64_t count_of(const std::string& text, const std::string& word) {
  int64_t count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

Tensor whole_numbers(const Dims& shape) { return randint(-3, 4, shape).to(DType::float32); }

}  // namespace

TEST_CASE("one kernel takes a random MLP forward and backward", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const int seed = GENERATE(0, 1, 2, 3, 4, 5, 6);
  std::mt19937 random(seed);
  manual_seed(seed);
  // One row, one batch tile, a partial last batch tile, and more batch tiles than blocks.
  const int64_t rows = std::array{1, 32, 33, 75, 7, 64, 8300}[seed];
  const int64_t widest = std::array{64, 64, 64, 64, 20, 64, 5}[seed];
  const TensorOptions options{seed == 4 ? DType::float64 : DType::float32};
  const auto width = [&] {
    return seed == 5 ? widest : 1 + static_cast<int64_t>(random() % widest);
  };

  Tensors inputs = {randn({rows, width()}, options)};
  for (int layer = 0; layer < 2 + seed % 4; ++layer) {
    const int64_t in = layer == 0 ? inputs[0].size(1) : inputs.back().size(0);
    const int64_t out = width();
    inputs.insert(inputs.end(), {randn({out, in}, options) / std::sqrt(in), randn({out}, options)});
  }
  const int64_t outputs = inputs.back().size(0);
  const bool has_labels = seed % 2 == 1;
  inputs.push_back(has_labels ? randint(0, outputs, {rows}) : randn({rows, outputs}, options));
  if (has_labels) inputs.back()[0] = -100;

  const auto step = [&](const Tensors& in) {
    Tensors weights(in.begin() + 1, in.end() - 1);
    for (Tensor& w : weights) w = w.detach().requires_grad_();
    Tensor x = in[0];
    for (size_t i = 0; i < weights.size(); i += 2) {
      if (i > 0) x = (seed + i / 2) % 3 == 0 ? x.relu() : seed % 2 == 0 ? x.tanh() : nn::gelu(x);
      x = nn::linear(x, weights[i], weights[i + 1]);
    }
    const Tensor loss = has_labels ? nn::cross_entropy(x, in.back()) : nn::mse_loss(x, in.back());
    Tensors results = grad(loss, weights);
    results.insert(results.end(), {loss.detach(), x.detach()});
    return results;
  };
  CAPTURE(seed);
  const std::string plan = check_against_cpu(step, inputs, 1e-5);
  CAPTURE(plan);
  CHECK(count_of(plan, "in tiles") == count_of(plan, "<-"));
}

TEST_CASE("the 1 / n of a mean's gradient needs no launch of its own", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const auto step = [](const Tensors& in) {
    const Tensor w = in[1].detach().requires_grad_();
    const Tensor logits = nn::linear(nn::linear(in[0], in[3]).tanh(), w);
    const Tensor loss = nn::binary_cross_entropy_with_logits(logits, in[2]);
    return Tensors{loss.detach(), grad(loss, {w})[0]};
  };
  manual_seed(0);
  const std::string plan =
      check_against_cpu(step, {randn({40, 5}), randn({1, 5}), rand({40, 1}), randn({5, 5})}, 1e-5);
  CAPTURE(plan);
  CHECK(count_of(plan, "in tiles") == count_of(plan, "<-"));
}

TEST_CASE("an MLP stays one kernel whichever usual way it ends", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const int ending = GENERATE(0, 1, 2, 3, 4);
  const int64_t rows = GENERATE(6, 75);
  manual_seed(ending);
  const auto step = [&](const Tensors& in) {
    const Tensor w = in[1].detach().requires_grad_();
    const Tensor x = ending == 4 ? in[0].view({3, rows / 3, 5}) : in[0];
    const Tensor y = nn::linear(nn::linear(x, in[2]).tanh(), w);
    const Tensor loss = ending == 0   ? nn::binary_cross_entropy(y.sigmoid(), in[3])
                        : ending == 1 ? nn::nll_loss(y.log_softmax(1), in[4])
                        : ending == 2 ? nn::cross_entropy(y, in[4], {.label_smoothing = 0.1})
                        : ending == 3 ? nn::mse_loss(y.softmax(1), in[3])
                                      : nn::mse_loss(y, in[3].view_as(y));
    return Tensors{loss.detach(), grad(loss, {w})[0]};
  };
  const Tensors inputs = {randn({rows, 5}), randn({11, 5}), randn({5, 5}), rand({rows, 11}),
                          randint(0, 11, {rows})};
  inputs[4][1] = -100;
  const std::string plan = check_against_cpu(step, inputs, 1e-5);
  CAPTURE(ending, rows, plan);
  CHECK(count_of(plan, "in tiles") == count_of(plan, "<-"));
}

TEST_CASE("a sum of a whole matrix is not taken for a row of a batch of one", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const auto step = [](const Tensors& in) {
    return Tensors{matmul(in[0], in[1]).tanh(), in[2].narrow(1, 0, 1).sum(),
                   in[2].narrow(1, 1, 2).sum(), in[2].t().mean()};
  };
  check_against_cpu(step, {ones({1, 4}), ones({4, 3}), arange(64.0 * 64).view({64, 64})}, 1e-6);
}

TEST_CASE("a bad probability in tiles is an error", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor w = full({1, 2}, 0.25);
  const auto loss = compile([&](const Tensor& x) {
    const Tensor p = nn::linear(x, w);
    Tensor y = nn::binary_cross_entropy(p, ones({40, 1}));
    const distributions::Categorical with_a_later_check(p);
    return y;
  });
  const Tensor x = ones({40, 2});
  CHECK_THAT(loss(x), AllClose(std::log(2)));
  x[37] = 3;
  const Tensor spoiled = loss(x);
  CHECK_THROWS_WITH(synchronize(), Mentions("binary_cross_entropy", "1.5 is not a probability"));
}

TEST_CASE("a function on a GPU is frozen without the kernels that only a GPU has", "[.gpu]") {
  const auto clipped = [](const Tensor& x) {
    const Tensor w = x.detach().requires_grad_();
    (w * w).sum().backward();
    optim::clip_grad_norm_({w}, 1);
    return w.grad();
  };
  Frozen frozen = freeze(clipped, tensor({3.0, 4.0}).to(Device::cuda()));
  REQUIRE(frozen.run());
  const DeviceGuard on_cpu(Device::cpu());
  CHECK_THAT(frozen.get_output(0), AllClose(tensor({0.6, 0.8}), 1e-5));
}

TEST_CASE("a bad label in tiles is an error, and adds nothing", "[.gpu]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor w = ones({3, 2});
  const auto loss = compile([&](const Tensor& labels) {
    return nn::cross_entropy(nn::linear(ones({40, 2}), w), labels);
  });
  const Tensor labels = zeros({40}, {DType::int64});
  CHECK_THAT(loss(labels), AllClose(std::log(3)));
  labels[37] = 5;
  const Tensor spoiled = loss(labels);
  CHECK_THROWS_WITH(synchronize(), "cross_entropy: label 5 is out of range for 3 classes.");
  CHECK_THAT(spoiled, AllClose(std::log(3)));
}

TEST_CASE("a sum fuses with the work before and after it", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  // Short rows, rows of whole packets, a row in parts, columns, and columns in parts.
  const auto [shape, dims] = GENERATE(table<Dims, Dims>({{{5, 3}, {1}},
                                                         {{70, 260}, {1}},
                                                         {{2, 40004}, {1}},
                                                         {{33, 40}, {0}},
                                                         {{1301, 9}, {0}},
                                                         {{6, 5, 7}, {0, 2}},
                                                         {{9001}, {0}}}));
  CAPTURE(shape, dims);
  manual_seed(shape.product());
  const auto standardize = [&dims = dims](const Tensors& in) {
    const Tensor terms = in[0] * in[1].tanh();
    const Tensor centered = terms - terms.mean(dims, true);
    const Tensor spread = (centered.square().sum(dims, true) + 1).sqrt();
    return Tensors{centered / spread, spread};
  };
  const std::string plan = check_against_cpu(standardize, {randn(shape), randn(shape)}, 1e-5);
  CAPTURE(plan);
  CHECK(count_of(plan, "<-") == 1);
}

TEST_CASE("a sum does not fuse with work that sees it in another way", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const auto program = [](const Tensors& in) {
    const Tensor x = in[0] * 2;
    const Tensor by_rows = x.sum(1);
    const Tensor scaled = in[0].clone();
    scaled -= scaled.sum(0, true);
    return Tensors{x + by_rows, x.transpose() - x.sum(0, true), (x + 1).sum(0).flip(0) * 3,
                   x.sum(1, true) * x.sum(0, true), scaled};
  };
  manual_seed(0);
  check_against_cpu(program, {whole_numbers({37, 37})}, 0);
}

TEST_CASE("the norms split long rows and columns into parts", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  manual_seed(0);
  const auto layer = [](const Tensors& x) {
    return nn::layer_norm(x[0], x[1].shape(), x[1], x[2]);
  };
  for (const Dims& shape : {Dims{2, 33000}, Dims{700, 8}}) {
    check_against_cpu(with_gradients(layer),
                      {50 + randn(shape), randn({shape[1]}), randn({shape[1]}), randn(shape)},
                      3e-5);
  }
  const auto batch = [](const Tensors& x) {
    return nn::batch_norm(x[0], {.weight = x[1], .bias = x[2], .training = true});
  };
  const Dims shape{9, 2, 4000};
  check_against_cpu(with_gradients(batch),
                    {50 + randn(shape), randn({2}), randn({2}), randn(shape)}, 3e-5);
}

// A tile has 64 queries and 64 keys in float32, and 32 of each in float64.
TEST_CASE("attention crosses the edges of its tiles, with every kind of mask", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const int kind = GENERATE(0, 1, 2, 3, 4);
  CAPTURE(kind);
  manual_seed(kind);
  const TensorOptions options{kind == 4 ? DType::float64 : DType::float32};
  const int64_t queries = kind == 1 ? 130 : 70;
  const int64_t keys = kind == 1 ? 70 : 130;
  const int64_t features = kind == 0 ? 67 : 5;
  Tensors inputs = {randn({2, queries, features}, options), randn({2, keys, features}, options),
                    randn({2, keys, 72 - features}, options),
                    randn({2, queries, 72 - features}, options)};
  Tensor mask;
  if (kind == 2) {  // padding, which holds NaN, and fills a whole tile of one head
    mask = arange(keys).view({1, 1, keys}) >= tensor({3, 70}).view({2, 1, 1});
    inputs[2][1][5] = kNan;
  } else if (kind == 3) {  // the later queries see a NaN, and one query sees nothing
    mask = where(rand({queries, keys}) < 0.7, randn({queries, keys}), -kInf);
    mask[9] = -kInf;
    inputs[2][0][66][0] = kNan;
  }
  const auto attend = [&](const Tensors& x) {
    return nn::scaled_dot_product_attention(
        x[0], x[1], x[2],
        {.attn_mask = mask.defined() ? mask.to(x[0].device()) : mask, .is_causal = kind % 2 == 1});
  };
  const Tensors expected = with_gradients(attend)(inputs);
  const Tensors actual = with_gradients(attend)(moved_to(Device::cuda(), inputs));
  for (size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(actual[i], AllClose(expected[i], kind == 4 ? 1e-12 : 3e-5));
  }
}

// With TF32, which keeps 11 bits, cuBLAS takes a block of queries at a time.
TEST_CASE("attention takes tens of thousands of keys", "[.gpu][large]") {
  const DeviceGuard on_cpu(Device::cpu());
  const bool tf32 = GENERATE(false, true);
  const Tf32Guard precision(tf32);
  const bool is_causal = GENERATE(false, true);
  manual_seed(0);
  const int64_t keys = is_causal ? 33000 : 16400;
  const Tensor mask = rand({is_causal ? 67 : 1, keys}) < 0.8;
  const auto attend = [&](const Tensors& x) {
    return nn::scaled_dot_product_attention(
        x[0], x[1], x[2], {.attn_mask = mask.to(x[0].device()), .is_causal = is_causal});
  };
  const int64_t heads = is_causal ? 1 : 2;
  const Tensors inputs = {randn({heads, 67, 2}), randn({heads, keys, 2}), randn({heads, keys, 1}),
                          randn({heads, 67, 1})};
  const Tensors expected = with_gradients(attend)(inputs);
  const Tensors actual = with_gradients(attend)(moved_to(Device::cuda(), inputs));
  for (size_t i = 0; i < expected.size(); ++i)
    CHECK_THAT(actual[i], AllClose(expected[i], tf32 ? 3e-3 : 3e-5));
}

TEST_CASE("attention on 3,000 tokens holds tens of megabytes", "[.gpu][large]") {
  const DeviceGuard guard(Device::cuda());
  const Tf32Guard precision(GENERATE(false, true));
  const Tensor x = zeros({1, 3000, 4}).requires_grad_();
  reset_peak_memory();
  const int64_t before = memory_stats().live_bytes;
  nn::scaled_dot_product_attention(x, x, x, {.is_causal = true}).sum().backward();
  CHECK(memory_stats().peak_bytes - before < 40 << 20);  // the weights alone would be 36 MB
}

// The im2col matrix of an image takes 68 MiB, 23 MiB and 68 MiB, and a chunk has room for 64.
TEST_CASE("a convolution goes in chunks of rows, of images, or of one row", "[.gpu][large]") {
  const DeviceGuard on_cpu(Device::cpu());
  const auto [x, kernel] = GENERATE(table<Dims, Dims>(
      {{{1, 1, 135, 137}, {31, 31}}, {{3, 1, 78, 80}, {31, 31}}, {{1, 1, 1, 18500}, {1, 961}}}));
  manual_seed(0);
  const nn::Size2d padding{kernel[0] / 2, kernel[1] / 2};
  const auto convolve = [&](const Tensors& in) {
    return nn::conv2d(in[0], in[1], in[2], {.padding = padding});
  };
  const Tensors inputs = {whole_numbers(x), whole_numbers({1, 1, kernel[0], kernel[1]}),
                          whole_numbers({1}), whole_numbers(x)};
  const Tensors expected = with_gradients(convolve)(inputs);
  const Tensors actual = with_gradients(convolve)(moved_to(Device::cuda(), inputs));
  for (size_t i = 0; i < expected.size(); ++i) CHECK_THAT(actual[i], Equals(expected[i]));
}

TEST_CASE("a convolution's memory does not grow with its kernel", "[.gpu][large]") {
  const DeviceGuard guard(Device::cuda());
  const Tensor x = zeros({1, 1, 1, 40'000});
  const Tensor w = zeros({1, 1, 1, 1025});
  reset_peak_memory();
  const int64_t before = memory_stats().live_bytes;
  nn::conv2d(x, w);
  CHECK(memory_stats().peak_bytes - before < 80 << 20);  // its im2col matrix would take 152 MiB
}

TEST_CASE("depthwise and 1 x 1 convolutions need no im2col, and are exact", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const auto [x, w, stride, dilation] = GENERATE(table<Dims, Dims, int64_t, int64_t>(
      {{{3, 4, 9, 11}, {4, 1, 3, 3}, 1, 1},
       {{2, 3, 12, 7}, {6, 1, 2, 3}, 2, 2},   // two outputs for each input channel
       {{9, 2, 32, 32}, {2, 1, 3, 3}, 1, 1},  // the weight's gradient is summed in parts
       {{3, 5, 6, 7}, {4, 5, 1, 1}, 1, 1},
       {{2, 90, 6, 6}, {170, 90, 1, 1}, 1, 1}}));  // by cuBLAS, with im2col for dw alone
  CAPTURE(x, w);
  manual_seed(0);
  const nn::Conv2dOptions options{
      .stride = stride, .padding = w[2] / 2, .dilation = dilation, .groups = x[1] / w[1]};
  const auto convolve = [&](const Tensors& in) { return nn::conv2d(in[0], in[1], in[2], options); };
  Tensors inputs = {whole_numbers(x), whole_numbers(w), whole_numbers({w[0]})};
  inputs.push_back(whole_numbers(convolve(inputs).shape()));
  check_against_cpu(with_gradients(convolve), inputs, 0);
}

TEST_CASE("an index that repeats thousands of times is summed in chunks", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const int64_t count = GENERATE(31, 32, 64, 1000, 2500);
  manual_seed(0);
  const Tensor index = where(rand({count}) < 0.8, 3, randint(0, 6, {count}));
  const Tensors inputs = {whole_numbers({6, 5}), index, whole_numbers({count, 5})};
  check_against_cpu(
      [](const Tensors& x) {
        return Tensors{x[0].index_add(0, x[1], x[2]), x[0].t().index_add(1, x[1] * 0, x[2].t())};
      },
      inputs, 0);
}

TEST_CASE("a scan crosses warps and chunks, and finds a mask's nonzeros", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const Dims shape = GENERATE(Dims{1, 1}, Dims{3, 33}, Dims{2, 1025}, Dims{70, 9}, Dims{1, 40'000});
  manual_seed(0);
  const Tensor x = whole_numbers(shape);
  const Tensor there = x.to(Device::cuda());
  for (const int64_t dim : {0, 1}) CHECK(equal(there.cumsum(dim).cpu(), x.cumsum(dim)));
  CHECK(equal((there > 1).nonzero().cpu(), (x > 1).nonzero()));
  CHECK(equal(there[there != 0].cpu(), x[x != 0]));
}

TEST_CASE("a transposing copy crosses the edges of its tiles", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const auto [shape, order] = GENERATE(table<Dims, Dims>({{{32, 64}, {1, 0}},
                                                          {{33, 17}, {1, 0}},
                                                          {{3, 70, 19}, {0, 2, 1}},
                                                          {{18, 2, 3, 31}, {3, 2, 1, 0}}}));
  const DType dtype = GENERATE(DType::int8, DType::float32, DType::complex128);
  const Tensor x = arange(shape.product()).view(shape).to(dtype);
  const Tensor there = x.to(Device::cuda());
  CHECK(equal(there.permute(order).contiguous().cpu(), x.permute(order)));
  CHECK(equal(there.flip(0).permute(order).contiguous().cpu(), x.flip(0).permute(order)));
}

TEST_CASE("topk gives the head of a stable sort, across runs and merges", "[.gpu]") {
  const DeviceGuard on_cpu(Device::cpu());
  const auto [length, k] =
      GENERATE(table<int64_t, int64_t>({{16, 1}, {256, 16}, {257, 5}, {1100, 60}, {5000, 300}}));
  manual_seed(length);
  const Tensor x = randint(0, 200, {2, length}).to(DType::float32);
  x.set({1, 7}, kNan);
  for (const bool largest : {true, false}) {
    CHECK_THAT(x.to(Device::cuda()).topk(k, 1, largest).indices,
               Equals(x.sort(1, largest).indices.narrow(1, 0, k)));
  }
}

TEST_CASE("clipping takes more tensors than one launch holds", "[.gpu]") {
  const auto clipped = [](Device device) {
    const DeviceGuard guard(device);
    std::vector<Parameter> parameters;
    for (int64_t i = 0; i < 170; ++i) {
      const Dims shape = i % 50 == 1 ? Dims() : Dims{i * i % 1300};
      parameters.emplace_back(zeros(shape).requires_grad_());
      parameters.back().set_grad(arange(shape.product()).view(shape).cos());
    }
    Tensors results = {optim::clip_grad_norm_(parameters, 2).flatten()};
    for (const Parameter& p : parameters) results.push_back(p.grad().flatten());
    return cat(results);
  };
  CHECK_THAT(clipped(Device::cuda()), AllClose(clipped(Device::cpu())));
}
