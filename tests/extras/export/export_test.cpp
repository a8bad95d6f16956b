// export_c: the C that it writes is compiled under the sanitizers, run, and held to Wick's results.
#include "exported.hpp"
#include "testing.hpp"

namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;

// The export sees zeros, so the file cannot have the inputs' values built in.
void check_exported(const Function& function, const Tensors& inputs, double tolerance = 1e-5) {
  const Scratch scratch;
  Tensors examples;
  for (const Tensor& x : inputs) examples.push_back(zeros_like(x));
  export_c(scratch.path("model.c"), function, examples);
  const Tensors expected = function(inputs);
  const Tensors results = run_exported(scratch, inputs, expected).value();
  for (size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(results[i], AllClose(expected[i], tolerance));
  }
}

void check_module(nn::Module& net, const Tensor& x) {
  net.eval();
  check_exported([&](const Tensors& in) { return Tensors{net(in[0])}; }, {x});
}

nn::Sequential small_policy() {
  return {nn::Linear(12, 64), nn::ReLU(), nn::Linear(64, 64), nn::ReLU(), nn::Linear(64, 4)};
}

}  // namespace

TEST_CASE("an exported MLP gives Wick's outputs", "[models]") {
  manual_seed(0);
  nn::Sequential net{nn::Linear(13, 150), nn::GELU(), nn::Linear(150, 64), nn::Tanh(),
                     nn::Linear(64, 3)};
  check_module(net, randn({GENERATE(1, 6, 7), 13}));
}

TEST_CASE("an exported GRU keeps its state in one buffer, as input and output", "[models]") {
  manual_seed(0);
  nn::GRU gru(5, 16, {.num_layers = 2});
  const auto step = [&](const Tensor& x, const Tensor& h) { return gru(x, h); };
  const Scratch scratch;
  const Tensor x = randn({2, 1, 5});
  const Tensor start = randn({2, 1, 16});
  export_c(scratch.path("model.c"), step, zeros_like(x), zeros_like(start));

  Tensor y;
  Tensor h = start;
  for (int call = 0; call < 3; ++call) {
    const auto [output, state] = step(x, h);
    y = output;
    h = state;
  }
  const Tensors results =
      run_exported(scratch, {x, start}, {y, h}, {.state = 1, .calls = 3}).value();
  CHECK_THAT(results[0], AllClose(y, 1e-5));
  CHECK_THAT(results[1], AllClose(h, 1e-5));
}

TEST_CASE("an exported CNN gives Wick's outputs", "[models]") {
  manual_seed(0);
  nn::Sequential net{nn::Conv2d(3, 8, 3, {.padding = 1}),
                     nn::BatchNorm2d(8),
                     nn::ReLU(),
                     nn::MaxPool2d(2),
                     nn::Conv2d(8, 70, 3, {.stride = 2}),
                     nn::ReLU(),
                     nn::ConvTranspose2d(70, 4, 3, {.stride = 2, .padding = 1, .groups = 2}),
                     nn::AdaptiveAvgPool2d(1),
                     nn::Flatten(),
                     nn::Linear(4, 10)};
  net(randn({4, 3, 14, 12}) + 1);  // so that the running statistics are not 0 and 1
  check_module(net, randn({1, 3, 14, 12}));
}

TEST_CASE("an exported transformer gives Wick's outputs", "[models]") {
  manual_seed(0);
  nn::Sequential net{nn::Embedding(50, 16),
                     nn::TransformerEncoder(16, 2, 2, {.dim_feedforward = 32}), nn::Linear(16, 50)};
  check_module(net, randint(0, 50, {1, 9}));
}

TEST_CASE("the scratch of an exported model is just its live activations") {
  const Scratch scratch;
  export_c(scratch.path("policy.c"), small_policy(), zeros({1, 12}));
  CHECK_THAT(
      scratch.read("policy.h"),
      Mentions("{\n  float float32s[128];\n} policy_scratch;",
               "bool policy_run(const float* input0, float* output0, policy_scratch* scratch);"));
  CHECK_THAT(scratch.read("policy.c"), Mentions("/* linear, relu: matmul [1, 64] <- "));

  // No im2col and no padded copy: the largest pair is the convolution's result and the pooling's.
  nn::Sequential net{nn::Conv2d(1, 4, 5, {.padding = 2}), nn::MaxPool2d(2), nn::Conv2d(4, 1, 3)};
  export_c(scratch.path("net.c"), net, zeros({1, 1, 20, 20}));
  CHECK_THAT(scratch.read("net.h"), Mentions("float32s[2000];"));
}

TEST_CASE("an output may be an input's memory, though that input is read after it is written") {
  const auto function = [](const Tensor& x) {
    const Tensor next = x.flip(0) + 1;
    return std::pair(x.cumsum(0), next);
  };
  const Scratch scratch;
  const Tensor x = tensor({1.0, 2.0, 4.0});
  export_c(scratch.path("model.c"), function, x);
  const Tensors results = run_exported(scratch, {x}, {x, x}, {.state = 0}).value();
  CHECK_THAT(results[0], Equals({1, 3, 7}));
  CHECK_THAT(results[1], Equals({5, 3, 2}));
}

TEST_CASE("exported weights are exact") {
  manual_seed(0);
  const Tensor edges = tensor({kNan, kInf, -kInf, -0.0, 1e-45, 3.4028234e38, 0.1, 1e22}, kFloat64);
  const Tensor drawn = randn({300}, kFloat64) * (randn({300}, kFloat64) * 20).exp();
  const Tensor doubles = cat({edges, drawn});
  const Tensors weights = {doubles, doubles.to(DType::float32), doubles > 0,
                           from_vector(std::vector<int64_t>{INT64_MIN, INT64_MAX, -1}, {3})};
  const Scratch scratch;
  export_c(scratch.path("model.c"), [&](const Tensor&) { return Tensors(weights); }, zeros({1}));
  const Tensors results = run_exported(scratch, {zeros({1})}, weights).value();
  for (size_t i = 0; i < 3; ++i) CHECK_THAT(results[i], Equals(weights[i]));
  CHECK(std::signbit(results[1][3].item<float>()));
  CHECK(results[3].to_vector<int64_t>() == weights[3].to_vector<int64_t>());
}

TEST_CASE("a constant that is completed by an input is exported with nothing else in it") {
  const Function function = [](const Tensors& in) {
    return Tensors{cat({ones({2}), in[0]}), stack(Tensors(9, in[0])) * 2};
  };
  check_exported(function, {tensor({2.0, 3.0, 4.0})});
  full({5}, 12345.0);  // the allocator hands this block out next
  const Scratch scratch;
  export_c(scratch.path("model.c"), function, {zeros({3})});
  CHECK_THAT(scratch.read("model.c"), Mentions("1.0f, 1.0f, 0.0f, 0.0f, 0.0f,"));
}

TEST_CASE("padding is not stored, and equal constants are stored once") {
  const Function function = [](const Tensors& in) {
    return Tensors{nn::pad(in[0], {100, 100}, {.value = 7}), in[0] * tensor({0.5, 0.25}),
                   in[0].flip(0) - tensor({0.5, 0.25})};
  };
  check_exported(function, {tensor({2.0, 3.0})});
  const Scratch scratch;
  export_c(scratch.path("model.c"), function, {zeros({2})});
  CHECK_THAT(scratch.read("model.c"), Mentions("[] = {\n  7.0f,\n};", "w1[] = {\n  0.5f, 0.25f,"));
  CHECK_THAT(scratch.read("model.c"), !Mentions("w2"));
}

TEST_CASE("a range check whose result is dropped still compiles without a warning") {
  nn::Embedding table(4, 2);
  const Function function = [&](const Tensors& in) {
    table(in[1]);
    return Tensors{nn::binary_cross_entropy(in[0].sigmoid(), tensor({0.0, 1.0}))};
  };
  check_exported(function, {tensor({2.0, 3.0}), tensor({1, 3})});
}

TEST_CASE("an exported model returns false for a bad index") {
  nn::Embedding table(4, 2);
  const Scratch scratch;
  const Tensor index = zeros({2}, {.dtype = DType::int64});
  export_c(scratch.path("model.c"), table, index);
  CHECK(run_exported(scratch, {index + 3}, {table(index)}).has_value());
  CHECK_FALSE(run_exported(scratch, {index + GENERATE(4, -5)}, {table(index)}).has_value());
}

TEST_CASE("the user's names cannot leave an identifier or a comment") {
  const auto [file, name] = GENERATE(table<std::string, std::string>(
      {{"3 a\"b\n#error.c", "model_3_a_b__error"}, {"é.c", "model___"}, {"int.c", "int"}}));
  const auto function = [](const Tensor& x) {
    return custom_function(
        "*/ #error \\\n?\?/", [&] { return x * 2; },
        wrt(x, [](const Tensor& dy) { return dy * 2; }));
  };
  const Scratch scratch;
  export_c(scratch.path(file), function, ones({2}));
  CHECK_THAT(run_exported(scratch, {ones({2})}, {ones({2})}, {file, name}).value()[0],
             Equals({2, 2}));
}

TEST_CASE("what export_c refuses leaves the old files as they were") {
  const Scratch scratch;
  const std::string path = scratch.write("model.c", "old");
  const auto refusal = [&](const std::function<Tensor(Tensor)>& function, const Tensor& x) {
    export_c(path, function, x);
  };
  const Tensor x = ones({2});
  CHECK_THROWS_WITH(refusal([](Tensor a) { return a; }, x.to(DType::complex64)),
                    Mentions("export_c", "complex64"));
  CHECK_THROWS_WITH(
      refusal([](Tensor a) { return a.to(DType::bfloat16).sum().to(DType::float32); }, x),
      Mentions("export_c", "bfloat16"));
  CHECK_THROWS_WITH(refusal([](Tensor a) { return a.to(DType::complex64).imag() + 1; }, x),
                    Mentions("export_c", "complex64"));
  CHECK_THROWS_WITH(refusal([](Tensor a) { return a.add_(1); }, x),
                    Mentions("a write to an input"));
  CHECK_THROWS_WITH(refusal([](Tensor a) { return a + randn({2}); }, x), Mentions("random"));
  CHECK_THROWS_WITH(export_c(scratch.path("model.h"), small_policy(), zeros({1, 12})),
                    Mentions("end in .c"));
  CHECK(scratch.read("model.c") == "old");
  CHECK(scratch.files() == 1);
}
