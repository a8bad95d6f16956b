// The kernels of attention and the norms give what their definitions give, in values and gradients.
//
// The sizes lie on both sides of the kernels' edges: vectors of 16, tiles of 64 and chunks of 256.
// The definition runs on the CPU in float64, so a device without these kernels is checked too.
#include <sstream>

#include "backend.hpp"
#include "tensor_impl.hpp"
#include "testing.hpp"

namespace {

using Tensors = std::vector<Tensor>;
using Layer = std::function<Tensor(const Tensors&)>;

// An odd count, so that the work never divides evenly.
struct ThreeThreads {
  ThreeThreads() { set_num_threads(3); }
  ThreeThreads(const ThreeThreads&) = delete;
  ThreeThreads& operator=(const ThreeThreads&) = delete;
  ~ThreeThreads() { set_num_threads(before); }
  int before = get_num_threads();
};

// The result, then its gradient with respect to each input.
Tensors with_gradients(const Layer& layer, Tensors inputs) {
  for (Tensor& x : inputs) x = x.detach().requires_grad_();
  const Tensor y = layer(inputs);
  const Tensor dy = (arange(y.numel(), {.device = y.device()}) % 7 - 3).view(y.shape()) / 4;
  Tensors results = grad({y}, inputs, {.grad_outputs = {dy.to(y.dtype())}});
  results.insert(results.begin(), y.detach());
  return results;
}

Tensors by_definition(const Layer& layer, Tensors inputs) {
  const detail::Override<bool> plain(detail::modes.fused, false);
  for (Tensor& x : inputs) x = x.cpu().to(DType::float64);
  return with_gradients(layer, inputs);
}

void check_all_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  for (size_t result = 0; result < expected.size(); ++result) {
    CAPTURE(result);
    CHECK_THAT(actual[result], AllClose(expected[result], tolerance));
  }
}

void check_against_definition(const Layer& layer, const Tensors& inputs) {
  const ThreeThreads threads;
  check_all_close(with_gradients(layer, inputs), by_definition(layer, inputs),
                  inputs[0].dtype() == DType::float64 ? 1e-11 : 3e-5);
}

// Attention of inputs 0 to 2, on whichever device they are.
Layer attention(const Tensor& mask, bool is_causal) {
  return [=](const Tensors& x) {
    const Tensor here = mask.defined() ? mask.to(x[0].device()) : mask;
    return nn::scaled_dot_product_attention(x[0], x[1], x[2],
                                            {.attn_mask = here, .is_causal = is_causal});
  };
}

Tensor layer_norm_of(const Tensors& x) { return nn::layer_norm(x[0], x[1].shape(), x[1], x[2]); }
Tensor rms_norm_of(const Tensors& x) { return nn::rms_norm(x[0], x[1].shape(), x[1], 1e-3); }
Tensor batch_norm_of(const Tensors& x) {
  return nn::batch_norm(x[0], {.weight = x[1], .bias = x[2], .training = true});
}

View new_view(const Dims& shape) { return view_of(empty(shape)); }

}  // namespace

TEST_CASE("attention and the norms use their kernels where a backend has them") {
  const Tensors x = {randn({8, 8}), randn({8}), randn({8})};
  const Trace trace({.instructions = true});
  with_gradients(attention({}, true), {x[0], x[0], x[0]});
  with_gradients(layer_norm_of, x);
  with_gradients(batch_norm_of, x);
  const std::string text = (std::ostringstream() << trace).str();
  for (const Opcode opcode : {Opcode::attention, Opcode::attention_backward, Opcode::layer_norm,
                              Opcode::layer_norm_backward, Opcode::map_reduce}) {
    const std::string instruction = std::string(info(opcode).name) + " s";
    CAPTURE(instruction);
    CHECK(backend_for(Device::cpu()).accepts(opcode));
    CHECK((text.find(instruction) != std::string::npos) ==
          backend_for(current_device()).accepts(opcode));
  }
}

TEST_CASE("attention agrees with its definition across tiles, chunks and threads") {
  const auto [heads, queries, keys, features, value_features] =
      GENERATE(table<int64_t, int64_t, int64_t, int64_t, int64_t>({{1, 1, 1, 1, 1},
                                                                   {2, 5, 70, 16, 3},
                                                                   {13, 17, 15, 5, 16},
                                                                   {2, 64, 64, 8, 8},
                                                                   {1, 65, 129, 70, 33},
                                                                   {3, 259, 70, 4, 2},
                                                                   {1, 200, 193, 3, 4}}));
  const bool is_causal = GENERATE(false, true);
  CAPTURE(heads, queries, keys, is_causal);
  manual_seed(queries);
  const TensorOptions options{heads == 2 ? DType::float64 : DType::float32};
  check_against_definition(
      attention({}, is_causal),
      {randn({heads, queries, features}, options), randn({heads, keys, features}, options),
       randn({heads, keys, value_features}, options)});
}

TEST_CASE("attention agrees with its definition under each kind of mask") {
  manual_seed(1);
  const Tensor scattered = rand({70, 131}) < 0.7;
  scattered[3].fill_(false);                                 // a query that sees nothing
  scattered.narrow(0, 0, 64).narrow(1, 0, 64).fill_(false);  // a whole tile, and the first
  const Tensors masks = {scattered, where(scattered, randn({70, 131}), -kInf),
                         arange(131) < tensor({40, 100}).view({2, 1, 1}),  // padding
                         randn({131, 70}).transpose(), rand({70, 1}) < 0.5};
  const size_t kind = GENERATE(0, 1, 2, 3, 4);
  const bool is_causal = GENERATE(false, true);
  CAPTURE(kind, is_causal);
  check_against_definition(attention(masks[kind], is_causal),
                           {randn({2, 70, 4}), randn({2, 131, 4}), randn({2, 131, 3})});
}

TEST_CASE("attention takes operands that are strided or broadcast") {
  manual_seed(2);
  const Tensor packed = randn({2, 67, 3, 2, 4}).permute({2, 0, 3, 1, 4});
  check_against_definition(attention({}, true), packed.unbind(0));
  check_against_definition(attention({}, false),
                           {randn({2, 1, 4, 19}).transpose(2, 3),
                            randn({66, 8}).flip({0, 1}).slice(1, {.step = 2}), randn({3, 66, 5})});
}

TEST_CASE("a compiled attention follows its scale and is_causal from call to call") {
  manual_seed(7);
  const Tensor x = randn({2, 19, 4});
  nn::AttentionOptions options;
  const Layer layer = [&](const Tensors& in) {
    return nn::scaled_dot_product_attention(in[0], in[0], in[0], options);
  };
  auto compiled = compile([&] { return with_gradients(layer, {x}); });
  for (const double scale : {0.5, 0.25, -0.5}) {
    options = {.is_causal = !options.is_causal, .scale = scale};
    check_all_close(compiled(), by_definition(layer, {x}), 3e-5);
  }
}

TEST_CASE("attention's heads join again without a copy") {
  const Tensor heads = randn({2, 5, 3, 4}, {.device = Device::cpu()}).transpose(1, 2);
  CHECK(nn::scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).is_contiguous());
}

TEST_CASE("in every tile, attention takes NaN where its definition does") {
  manual_seed(3);
  const Tensors x = {randn({70, 3}), randn({70, 3}), randn({70, 2})};
  const size_t spoiled = GENERATE(0, 1, 2);
  CAPTURE(spoiled);
  x[spoiled].set({40, 1}, kNan);
  x[spoiled].set({66, 0}, kInf);
  check_against_definition(attention({}, true), x);
  check_against_definition(attention(rand({70, 70}) < 0.3, false), x);
  if (spoiled > 0) check_against_definition(attention(arange(70) < 40, false), x);
}

TEST_CASE("attention's memory is linear in the length") {
  const Tensor x = randn({1500, 4}, {.device = Device::cpu()}).requires_grad_();
  reset_peak_memory(Device::cpu());
  const int64_t before = memory_stats(Device::cpu()).peak_bytes;
  nn::scaled_dot_product_attention(x, x, x, {.is_causal = true}).sum().backward();
  CHECK(memory_stats(Device::cpu()).peak_bytes - before < 1500 * 1500 / 4);
}

TEST_CASE("layer norm and RMS norm agree with their definitions") {
  const auto [rows, features] = GENERATE(table<int64_t, int64_t>(
      {{1, 1}, {3, 15}, {33, 16}, {5, 17}, {2, 512}, {2, 1043}, {131, 200}}));
  CAPTURE(rows, features);
  manual_seed(features);
  const TensorOptions options{rows == 2 ? DType::float64 : DType::float32};
  const Tensor x = 100 + 3 * randn({rows, features}, options);
  const Tensor weight = randn({features}, options);
  check_against_definition(layer_norm_of, {x, weight, randn({features}, options)});
  check_against_definition(rms_norm_of, {x, weight});
}

TEST_CASE("layer norm takes any strides, several dimensions and 16 bits") {
  manual_seed(4);
  check_against_definition(
      layer_norm_of, {randn({19, 3, 2}).transpose(), randn({19}).flip(0), randn({1}).expand({19})});
  check_against_definition(layer_norm_of,
                           {randn({2, 3, 7}), randn({3, 7}), randn({7, 3}).transpose()});

  Tensors narrow = {randn({3, 21}), randn({21}), randn({21})};
  for (Tensor& x : narrow) x = x.to(DType::bfloat16);
  const Tensors results = with_gradients(layer_norm_of, narrow);
  CHECK(results[0].dtype() == DType::bfloat16);
  check_all_close(results, by_definition(layer_norm_of, narrow), 0x1p-8);
}

TEST_CASE("a row of NaN that the loss ignores leaves layer norm's weight a gradient") {
  const Tensor weight = ones({2}).requires_grad_();
  const Tensor y = nn::layer_norm(tensor({{1.0, 3.0}, {kNan, 0.0}}), 2, weight, {}, 0);
  CHECK_THAT(grad(y[0].sum(), {weight})[0], AllClose({-1, 1}));
}

TEST_CASE("batch norm agrees with its definition, in training and outside it") {
  manual_seed(5);
  const Tensors inputs = {randn({4, 1}),
                          randn({700, 67}),
                          randn({5, 3, 15}),
                          randn({1, 2, 4, 4}, kFloat64),
                          randn({33, 19}, kFloat64),
                          randn({6, 7, 33, 31}),
                          randn({2, 5, 4, 19}).permute({0, 3, 1, 2}),  // channels last
                          randn({9, 3, 4}).transpose(),
                          randn({4, 3, 17}).narrow(0, 1, 3)};
  const Tensor x = inputs[GENERATE(0, 1, 2, 3, 4, 5, 6, 7, 8)].mul_(3).add_(100);
  const bool training = GENERATE(true, false);
  CAPTURE(x.shape(), x.strides(), training);

  const Dims channels = x.size(1);
  Tensors running;  // the mean and the variance after the kernel, then after the definition
  const Layer layer = [&](const Tensors& in) {
    running.push_back(full(channels, 99, options_of(in[0])));
    running.push_back(full(channels, 8, options_of(in[0])));
    return nn::batch_norm(in[0], {running.end()[-2], running.back(), in[1], in[2], training, 0.25});
  };
  check_against_definition(layer, {x, randn(channels, {x.dtype()}), randn(channels, {x.dtype()})});
  check_all_close({running[0], running[1]}, {running[2], running[3]}, 1e-6);
}

TEST_CASE("batch norm makes a constant exactly 0, and keeps its digits beside a large mean") {
  for (const Dims& shape : {Dims{67, 3}, Dims{3, 2, 37}}) {
    CHECK_THAT(nn::batch_norm(full(shape, 10000.1), {.training = true}), Equals(zeros(shape)));
  }
  manual_seed(6);
  check_against_definition(batch_norm_of, {1e6 + randn({3, 2, 37}), ones({2}), ones({2})});
  check_against_definition(
      batch_norm_of, {1e13 + randn({50, 2}, kFloat64), ones({2}, kFloat64), ones({2}, kFloat64)});
}

TEST_CASE("training between a forward and a backward pass in eval mode changes no gradient") {
  nn::BatchNorm1d norm(1, {.eps = 0});
  const Tensor x = tensor({{1.0}, {5.0}}).requires_grad_();
  norm.eval();
  const Tensor y = norm(x);
  norm.train();
  norm(x);
  CHECK_THAT(grad(y.sum(), {x})[0], Equals({{1}, {1}}));
}

TEST_CASE("rows too long for the kernels' scratch memory are refused, or left to the definition") {
  const Scalar zero = 0;
  const View row = new_view({1, kMaxHeadFeatures + 1});
  const View one = new_view({1, 1});
  const View outputs[] = {new_view({1, 1}), new_view({1, 1}), new_view({1, 1})};
  CHECK_THROWS_WITH(
      validate({.opcode = Opcode::attention,
                .outputs = std::array<Argument, 3>{outputs[0], outputs[1], outputs[2]},
                .inputs = std::array<Argument, 6>{row, row, one, zero, zero, zero}}),
      Mentions("too many features"));
  const View x = new_view({kMaxNormFeatures + 1});
  const View y = new_view(x.shape());
  CHECK_THROWS_WITH(validate({.opcode = Opcode::layer_norm,
                              .outputs = std::array<Argument, 1>{y},
                              .inputs = std::array<Argument, 4>{x, x, zero, zero}}),
                    Mentions("too many features"));

  for (const int64_t features : {kMaxHeadFeatures, kMaxHeadFeatures + 1}) {
    const Tensor heads = randn({3, features});
    check_against_definition(attention({}, false), {heads / 8, heads, heads});
  }
  const Tensor constant = ones(x.shape(), {.device = Device::cpu()});
  CHECK_THAT(nn::layer_norm(constant, x.shape()).abs().amax(), Equals(0));
}

TEST_CASE("attention with dropout goes in chunks, and drops what one large draw would", "[huge]") {
  // Several heads to a chunk, and several chunks to a head. Odd sizes start them inside a block.
  const auto [heads, length] = GENERATE(table<int64_t, int64_t>({{5, 501}, {1, 1501}}));
  const bool is_causal = GENERATE(false, true);
  manual_seed(0);
  const Tensor q = randn({2, heads, length, 4}, kFloat64).requires_grad_();
  const Tensor k = randn({2, heads, length, 4}, kFloat64).requires_grad_();
  const Tensor v = randn({2, heads, length, 3}, kFloat64).requires_grad_();
  const Tensor is_real = arange(length) < tensor({length, length - 9}).view({2, 1, 1, 1});
  const auto results = [&](const Tensor& y) {
    std::vector<Tensor> all = grad(y.square().sum(), {q, k, v});
    all.insert(all.end(), {y, rand({3})});  // the generator ends in the same place too
    return all;
  };

  const RandomState start = get_rng_state();
  const std::vector<Tensor> found = results(nn::scaled_dot_product_attention(
      q, k, v, {.attn_mask = is_real, .dropout_p = 0.25, .is_causal = is_causal}));
  set_rng_state(start);
  const Tensor is_seen = is_causal ? is_real & (ones({length, length}).tril() > 0) : is_real;
  const Tensor scores = where(is_seen, matmul(q, k.transpose(2, 3)) / 2, -kInf);
  const std::vector<Tensor> wanted = results(matmul(nn::dropout(scores.softmax(-1), 0.25), v));
  for (size_t i = 0; i < wanted.size(); ++i) CHECK_THAT(found[i], AllClose(wanted[i], 1e-10));
}

TEST_CASE("attention with dropout takes memory linear in the length") {
  const auto peak = [](int64_t length) {
    const Tensor x = randn({1, length, 2}).requires_grad_();
    reset_peak_memory();
    nn::scaled_dot_product_attention(x, x, x, {.dropout_p = 0.1}).sum().backward();
    CHECK(x.grad().isfinite().all().item<bool>());
    return memory_stats().peak_bytes;
  };
  CHECK(peak(2100) < peak(1500) * 5 / 4);  // with all the scores it would double
}
