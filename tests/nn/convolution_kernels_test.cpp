// The kernels for convolution and pooling give what their definitions give on the CPU.
//
// The values are small whole numbers, whose sums are exact in any order. So the results must be
// equal, and max pooling meets many ties. On a device without the kernels, this checks the
// definitions there.
#include <random>
#include <sstream>

#include "pointwise.hpp"
#include "testing.hpp"

namespace {

using Tensors = std::vector<Tensor>;
using Layer = std::function<Tensor(const Tensors&)>;

Tensor whole_numbers(const Dims& shape, DType dtype = DType::float32) {
  return randint(-3, 4, shape, {.device = Device::cpu()}).to(dtype);
}

// x with a few of its elements replaced by NaN and infinities.
Tensor spoiled(const Tensor& x) {
  const Tensor dice =
      randint(0, std::max<int64_t>(x.numel(), 3), x.shape(), {.device = x.device()});
  return x.masked_fill(dice == 0, kNan).masked_fill(dice == 1, kInf).masked_fill(dice == 2, -kInf);
}

// The layer's result, and then the gradient with respect to each input.
Tensors with_gradients(const Layer& layer, Tensors inputs, const Tensor& dy, Device device) {
  for (Tensor& x : inputs) x = x.to(device).detach().requires_grad_();
  const Tensor y = layer(inputs);
  Tensors results = grad(y, inputs, {.grad_outputs = {dy.to(device)}});
  results.insert(results.begin(), y);
  return results;
}

struct Checking {
  bool spoil = false;
  double tolerance = 0;
};

void check_against_definition(const Layer& layer, Tensors inputs, const Checking& checking = {}) {
  Tensors expected;
  Tensor dy;
  {
    const detail::Override<bool> plain(detail::modes.fused, false);
    dy = whole_numbers(layer(inputs).shape(), inputs[0].dtype());
    if (checking.spoil) {
      dy = spoiled(dy);
      for (Tensor& x : inputs) x = spoiled(x);
    }
    expected = with_gradients(layer, inputs, dy, Device::cpu());
  }
  const int threads_before = get_num_threads();
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    const Tensors results = with_gradients(layer, inputs, dy, current_device());
    for (size_t i = 0; i < results.size(); ++i) {
      CAPTURE(threads, i);
      CHECK(results[i].dtype() == expected[i].dtype());
      CHECK_THAT(results[i], AllClose(expected[i], checking.tolerance));
    }
  }
  set_num_threads(threads_before);
  // With no gradient to prepare for, an op may take another path.
  for (Tensor& x : inputs) x = x.to(current_device());
  CHECK_THAT(layer(inputs), AllClose(expected[0], checking.tolerance));
}

Layer convolution(const nn::Conv2dOptions& options) {
  return [options](const Tensors& in) {
    return nn::conv2d(in[0], in[1], in.size() > 2 ? in[2] : Tensor(), options);
  };
}

void check_convolution(const Dims& x, const Dims& w, nn::Conv2dOptions options, DType dtype,
                       bool spoil = false) {
  CAPTURE(x, w, dtype, spoil);
  options.groups = x[1] / w[1];
  Tensors inputs{whole_numbers(x, dtype), whole_numbers(w, dtype)};
  if (options.bias) inputs.push_back(whole_numbers({w[0]}, dtype));
  check_against_definition(convolution(options), inputs, {.spoil = spoil});
}

void check_pooling(const Tensor& x, nn::Size2d kernel, const nn::Pool2dOptions& options,
                   bool spoil = false) {
  CAPTURE(x.shape(), x.dtype(), kernel.height, kernel.width, spoil);
  check_against_definition(
      [&](const Tensors& in) { return nn::max_pool2d(in[0], kernel, options); }, {x},
      {.spoil = spoil});
  // Dividing by the number of taps rounds.
  check_against_definition(
      [&](const Tensors& in) { return nn::avg_pool2d(in[0], kernel, options); }, {x},
      {.spoil = spoil, .tolerance = 1e-6});
}

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) { manual_seed(seed); }
  int64_t operator()(int64_t least, int64_t most) { return least + engine_() % (most - least + 1); }
  nn::Size2d pair(int64_t least, int64_t most) {
    return {(*this)(least, most), (*this)(least, most)};
  }
  DType dtype() { return (*this)(0, 2) == 0 ? DType::float64 : DType::float32; }

 private:
  std::mt19937 engine_;
};

}  // namespace

TEST_CASE("convolutions drawn from a seed agree with the definition", "[huge]") {
  const int seed = GENERATE(range(0, 120));
  CAPTURE(seed);
  Dice dice(seed);
  const nn::Size2d kernel = dice.pair(1, 4);
  nn::Conv2dOptions options{.stride = dice.pair(1, 3),
                            .padding = dice.pair(0, 4),
                            .dilation = dice.pair(1, 3),
                            .bias = dice(0, 1) == 1};
  const bool is_depthwise = seed % 3 == 0;
  const int64_t groups = is_depthwise ? dice(1, 35) : dice(1, 2);
  const Dims w{groups * (is_depthwise ? 1 : dice(1, 20)), is_depthwise ? 1 : dice(1, 7),
               kernel.height, kernel.width};
  if (seed % 4 < 2 && is_depthwise) options.stride = 1;  // for which dx has a path of its own
  const Dims x{dice(1, 3), groups * w[1],
               (kernel.height - 1) * options.dilation.height + dice(1, 12),
               (kernel.width - 1) * options.dilation.width + dice(1, 36)};
  check_convolution(x, w, options, dice.dtype(), seed % 2 == 0);
}

TEST_CASE("convolutions agree with the definition across blocks and regions", "[huge]") {
  const auto [x, w, options] = GENERATE(table<Dims, Dims, nn::Conv2dOptions>({
      {{2, 33, 5, 5}, {7, 33, 3, 3}, {.padding = 1}},              // two blocks of channels in
      {{3, 5, 3, 3}, {263, 5, 2, 2}, {}},                          // and out
      {{70, 2, 4, 4}, {9, 2, 3, 3}, {.padding = 1}},               // several images in a region
      {{1, 3, 25, 23}, {17, 3, 3, 3}, {.padding = 1}},             // several regions down
      {{1, 2, 9, 270}, {6, 2, 3, 3}, {.stride = {1, 2}}},          // and across
      {{2, 3, 1, 1100}, {5, 3, 1, 5}, {.padding = {0, 2}}},        // one dimension
      {{2, 300, 3, 7}, {5, 300, 1, 1}, {.bias = false}},           // 1 x 1
      {{1, 3, 24, 24}, {5, 3, 1, 1}, {}},                          // whose regions end in mid-row
      {{1, 2, 21, 20}, {1, 2, 18, 17}, {.padding = 2}},            // a block ends inside a kernel
      {{1, 1, 2, 2}, {2, 1, 2, 2}, {.padding = 30}},               // regions of only padding
      {{2, 2, 3, 3}, {2, 2, 2, 2}, {.stride = 1 << 24}},           // the largest stride
      {{1, 9, 30, 400}, {9, 1, 3, 3}, {.padding = 1}},             // depthwise: several regions
      {{1, 8, 2, 2}, {8, 1, 2, 2}, {.stride = 2, .padding = 70}},  // some of only padding
      {{1, 8, 35, 35}, {8, 1, 2, 2}, {.dilation = 31}},            // the widest reach for a stack
      {{1, 8, 35, 35}, {8, 1, 2, 2}, {.dilation = 32}},            // and one more
  }));
  manual_seed(0);
  check_convolution(x, w, options, GENERATE(DType::float32, DType::float64));
}

TEST_CASE("poolings drawn from a seed agree with the definitions", "[huge]") {
  const int seed = GENERATE(range(0, 60));
  CAPTURE(seed);
  Dice dice(seed);
  const nn::Size2d kernel = dice.pair(1, 5);
  const nn::Pool2dOptions options{
      .stride = dice.pair(1, 4),
      .padding = {dice(0, kernel.height / 2), dice(0, kernel.width / 2)}};
  const Dims shape{dice(1, 3), dice(1, 12), kernel.height + dice(0, 9), kernel.width + dice(0, 20)};
  const Tensor x = whole_numbers(shape, dice.dtype());
  // With most pixels at -inf, some windows have nothing larger than their padding.
  check_pooling(seed % 3 == 0 ? x.masked_fill(x < 3, -kInf) : x, kernel, options, seed % 2 == 0);
}

TEST_CASE("poolings agree with the definitions across regions", "[huge]") {
  manual_seed(0);
  check_pooling(whole_numbers({18, 70, 71}), 3, {.stride = 2, .padding = 1});
  check_pooling(whole_numbers({2, 20, 700}), 2, {});
  check_pooling(whole_numbers({1, 210, 9}), 3, {});
  check_pooling(whole_numbers({3, 1, 9000}), {1, 3}, {.stride = 1});
  check_pooling(whole_numbers({2, 66, 65}), 64, {.stride = 1});  // the most taps for the kernel
  check_pooling(whole_numbers({1, 65, 65}), {65, 64}, {});
}

TEST_CASE("convolution and pooling take strided and narrow inputs") {
  manual_seed(0);
  const DType dtype = GENERATE(DType::float32, DType::float16);
  const Tensor x = whole_numbers({2, 5, 4, 3}, dtype).permute({0, 3, 1, 2}).flip(3);
  const Tensor w = whole_numbers({2, 1, 2, 2}, dtype).expand({2, 3, 2, 2});
  check_against_definition(convolution({.padding = 1}), {x, w, whole_numbers({2}, dtype).flip(0)});
  check_pooling(x, 2, {.stride = 1});
}

TEST_CASE("a broadcast gradient reaches the weight from every image", "[huge]") {
  const Tensor x = ones({70, 1, 32, 32});
  const Tensor w = ones({8, 1, 1, 1}).requires_grad_();
  CHECK_THAT(grad(nn::conv2d(x, w).sum(), {w})[0], Equals(w * x.numel()));
}

TEST_CASE("compiled convolutions of the same shapes keep their own settings") {
  manual_seed(0);
  const Tensor x = whole_numbers({1, 2, 5, 5}).to(current_device());
  const Tensor w = whole_numbers({2, 2, 3, 3}).to(current_device());
  const auto layer = [&](int64_t n) { return nn::conv2d(x, w, {}, {.padding = n, .dilation = n}); };
  auto compiled = compile(layer);
  for (const int64_t n : {1, 1, 2, 3, 1}) CHECK_THAT(compiled(n), Equals(layer(n)));
}

TEST_CASE("the CPU runs convolution and pooling as fused instructions, in little memory") {
  const TensorOptions on_cpu{.device = Device::cpu()};
  const Tensor x = ones({1, 1, 96, 96}, on_cpu).requires_grad_();
  const Tensor w = ones({1, 1, 31, 31}, on_cpu).requires_grad_();
  reset_peak_memory(Device::cpu());
  const int64_t before = memory_stats(Device::cpu()).live_bytes;
  const Trace trace({.instructions = true});
  nn::avg_pool2d(nn::max_pool2d(nn::conv2d(x, w), 2), 2).sum().backward();
  CHECK(memory_stats(Device::cpu()).peak_bytes - before < 8 * x.numel() * 4);
  CHECK_THAT((std::ostringstream() << trace).str(),
             Mentions("conv2d s", "conv2d_input s", "conv2d_weight s", "max_pool2d s",
                      "max_pool2d_input s", "avg_pool2d s", "avg_pool2d_input s"));
}

TEST_CASE("a winner that names no pixel sends its gradient nowhere") {
  const TensorOptions on_cpu{.device = Device::cpu()};
  // Each plane is one pixel, which is tap 4 of its padded window.
  const Tensor winner = tensor({4.0, 0.0, 8.0, 9.0, -1.0, 1e30, kNan}, on_cpu).view({7, 1, 1});
  const Tensor dy = ones({7, 1, 1}, on_cpu);
  const Tensor dx = empty_like(dy);
  const Scalar three = 3;
  const Scalar one = 1;
  emit(Opcode::max_pool2d_input, view_of(dx),
       {view_of(dy), three, three, one, one, one, one, view_of(winner)});
  CHECK_THAT(dx.flatten(), Equals({1, 0, 0, 0, 0, 0, 0}));
}

TEST_CASE("the validator refuses a window that does not fit its operands") {
  const auto check = [](Opcode opcode, const std::vector<Dims>& shapes,
                        const std::vector<Scalar>& settings) {
    Tensors tensors;
    std::vector<Argument> operands;
    operands.reserve(shapes.size() + settings.size());
    for (const Dims& shape : shapes)
      operands.emplace_back(view_of(tensors.emplace_back(empty(shape))));
    operands.insert(operands.end(), settings.begin(), settings.end());
    validate({.opcode = opcode,
              .outputs = std::span(operands).first(1),
              .inputs = std::span(operands).subspan(1)});
  };
  const Dims x{1, 4, 5, 5};
  const Dims w{6, 2, 3, 3};
  const Dims y{1, 6, 3, 3};
  const auto [opcode, shapes] = GENERATE_REF(table<Opcode, std::vector<Dims>>({
      {Opcode::conv2d, {y, x, w}},
      {Opcode::conv2d_input, {x, y, w}},
      {Opcode::conv2d_weight, {w, y, x}},
  }));
  CHECK_NOTHROW(check(opcode, shapes, {1, 1, 0, 0, 1, 1}));
  CHECK_THROWS_WITH(check(opcode, shapes, {1, 2, 0, 0, 1, 1}), Mentions("one output for each"));
  CHECK_THROWS_WITH(check(opcode, shapes, {1, 1, 0, 0, 3, 1}), Mentions("larger than the padded"));
  CHECK_THROWS_WITH(check(opcode, shapes, {0, 1, 0, 0, 1, 1}), Mentions("out of range"));
  CHECK_THROWS_WITH(check(opcode, shapes, {1, 1, 0, -1, 1, 1}), Mentions("out of range"));
  CHECK_THROWS_WITH(check(opcode, shapes, {1, 1, 0, 0, 1, INT64_MAX}), Mentions("out of range"));
  CHECK_THROWS_WITH(check(opcode, shapes, {1, 1, 0.5, 0, 1, 1}), Mentions("an integer"));
  for (const Dims& uneven : {Dims{6, 3, 3, 3}, Dims{6, 1, 3, 3}, Dims{6, 8, 3, 3}}) {
    CHECK_THROWS_WITH(check(Opcode::conv2d, {y, x, uneven}, {1, 1, 0, 0, 1, 1}),
                      Mentions("groups"));
  }

  CHECK_NOTHROW(check(Opcode::avg_pool2d_input, {{4, 4}, {2, 2}}, {2, 2, 2, 2, 0, 0}));
  CHECK_THROWS_WITH(check(Opcode::avg_pool2d, {{4, 4}, {2, 2}}, {2, 2, 2, 2, 0, 0}),
                    Mentions("one output for each"));
  CHECK_THROWS_WITH(check(Opcode::max_pool2d, {{3, 1}, {1, 1}}, {1, 1, 1, 1, 1, 0}),
                    Mentions("more than half"));
  CHECK_THROWS_WITH(check(Opcode::max_pool2d, {{1, 1}, {65, 64}}, {65, 64, 1, 1, 0, 0}),
                    Mentions("too many taps"));
}
