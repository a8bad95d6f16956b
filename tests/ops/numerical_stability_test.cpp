// Places where floating-point and integer arithmetic go wrong unless somebody sees to it.
#include <cmath>

#include "exact_sine.hpp"
#include "testing.hpp"

TEST_CASE("long sums do not stall, along any axis", "[huge]") {
  constexpr int64_t kLong = 1 << 25;
  CHECK_THAT(ones({kLong, 2}).sum(0), Equals({kLong, kLong}));
  CHECK_THAT(full({kLong}, 0.1).sum(), AllClose(3355443.2, 1e-5));
  CHECK_THAT(full({kLong / 16, 16}, 0.1).mean(0), AllClose(full({16}, 0.1)));
  CHECK_THAT(ones({kLong}).cumsum(0)[-1], Equals(kLong));
  CHECK_THAT(ones({10000}, {DType::bfloat16}).mean(), Equals(1));

  const Tensor w = ones({1}).requires_grad_();
  w[zeros({kLong}, {DType::int64})].sum().backward();
  CHECK_THAT(w.grad(), Equals({kLong}));
  w.set_grad({});
  (w + zeros({kLong})).sum().backward();
  CHECK_THAT(w.grad(), Equals({kLong}));
}

TEST_CASE("a large mean does not swamp a small variance") {
  const Tensor x = tensor({10000.0, 10001.0, 10002.0, 10003.0});
  const Tensor expected = tensor({-1.3416, -0.4472, 0.4472, 1.3416});
  CHECK_THAT(nn::layer_norm(x, 4), AllClose(expected, 1e-4));
  CHECK_THAT(nn::batch_norm(x.unsqueeze(1), {.training = true}).squeeze(),
             AllClose(expected, 1e-4));
  CHECK_THAT(x.var(), AllClose(5.0 / 3));

  const Tensor constant = full({67}, 10000.1);
  CHECK_THAT(nn::layer_norm(constant, 67), Equals(zeros({67})));
  CHECK_THAT(constant.std(), Equals(0));
}

TEST_CASE("a fully masked row gets no gradient, and affects no other row") {
  const Tensor x = tensor({{0.0, -kInf}, {-kInf, -kInf}}).requires_grad_();
  const Tensor y = x.logsumexp(1);
  CHECK_THAT(y, Equals({0.0, -kInf}));
  y[0].backward();
  CHECK_THAT(x.grad(), Equals({{1, 0}, {0, 0}}));

  CHECK_THAT(x.softmax(1), Equals({{1.0, 0.0}, {kNan, kNan}}));
  CHECK_THAT(grad(x.softmax(1)[0][0], {x})[0], Equals(zeros({2, 2})));
  CHECK_THAT(grad(x.log_softmax(1)[0][0], {x})[0], Equals(zeros({2, 2})));
}

TEST_CASE("a branch that is not taken adds nothing to the gradient") {
  const Tensor x = tensor({0.0, -1.0, 4.0}).requires_grad_();
  CHECK_THAT(grad(where(x > 0, x.sqrt(), 0).sum(), {x})[0], Equals({0.0, 0.0, 0.25}));
  CHECK_THAT(grad(where(x > 0, x.log(), 0).sum(), {x})[0], Equals({0.0, 0.0, 0.25}));
  CHECK_THAT(grad(where(x != 0, 4 / x, 0).sum(), {x})[0], Equals({0.0, -4.0, -0.25}));
}

TEST_CASE("cross-entropy copes with huge and infinite logits") {
  const auto reduction = GENERATE(nn::Reduction::sum, nn::Reduction::none);  // fused, and plain
  const auto loss = [&](const Tensor& logits, const Tensor& target) {
    return nn::cross_entropy(logits, target, {.reduction = reduction}).sum();
  };
  CHECK_THAT(loss(tensor({{1e4, -1e4}}), tensor({1})), AllClose(20000));
  CHECK_THAT(loss(tensor({{1e8, 1e8}}), tensor({1})), AllClose(std::log(2.0)));
  const Tensor masked = tensor({{0.0, -kInf, 0.0}}).requires_grad_();
  const Tensor soft = loss(masked, tensor({{0.5, 0.0, 0.5}}));
  CHECK_THAT(soft, AllClose(std::log(2.0)));
  CHECK_THAT(grad(soft, {masked})[0], AllClose({{0, 0, 0}}));

  const Tensor spoilt = tensor({{0.0, 0.0}, {kNan, kInf}}).requires_grad_();
  CHECK_THAT(grad(loss(spoilt, tensor({0, -100})), {spoilt})[0],
             AllClose({{-0.5, 0.5}, {0.0, 0.0}}));
  CHECK_THAT(nn::cross_entropy(spoilt, tensor({-100, -100})), Equals(kNan));
  CHECK_THAT(
      nn::binary_cross_entropy_with_logits(tensor({kInf, -kInf, 1e4}), tensor({1.0, 0.0, 0.0}),
                                           {.reduction = nn::Reduction::none}),
      Equals({0, 0, 10000}));
}

TEST_CASE("a clamp on one side passes the gradient of an infinity on the other") {
  const Tensor x = tensor({-kInf, -1.0, 0.0, 1.0, kInf}).requires_grad_();
  const GradOptions options{.create_graph = GENERATE(false, true)};
  CHECK_THAT(grad(x.clamp(0).sum(), {x}, options)[0], Equals({0, 0, 0, 1, 1}));
  CHECK_THAT(grad(x.clamp({}, 0).sum(), {x}, options)[0], Equals({1, 1, 0, 0, 0}));
}

TEST_CASE("NaN is never swallowed, wherever in a row it is") {
  const Tensor x = tensor({2.0, kNan, 7.0, 1.0});
  CHECK_THAT(x.relu(), Equals({2.0, kNan, 7.0, 1.0}));
  CHECK_THAT(x.sort().values, Equals({1.0, 2.0, 7.0, kNan}));
  CHECK_THAT(x.clamp(0, 3), Equals({2.0, kNan, 3.0, 1.0}));
  CHECK_THAT(maximum(1, x), Equals(maximum(x, 1)));

  const int64_t length = GENERATE(17, 67, 1100);
  const Tensor rows = where(eye(length, {DType::bool_}), kNan, rand({length, length}));
  const Tensor all_nan = full({length}, kNan);
  for (const int64_t dim : {0, 1}) {
    CHECK_THAT(rows.amax(dim), Equals(all_nan));
    CHECK_THAT(rows.amin(dim), Equals(all_nan));
    CHECK_THAT(rows.argmax(dim), Equals(arange(length)));
    CHECK_THAT(rows.argmin(dim), Equals(arange(length)));
    CHECK(rows.softmax(dim).isnan().all().item<bool>());
  }
}

TEST_CASE(
    "maths functions agree with the C library, at every position and for every kind of number") {
  struct Function {
    const char* name;
    Tensor (Tensor::*op)() const;
    double (*reference)(double);
  };
  const std::vector<Function> functions = {
      {"exp", &Tensor::exp, std::exp},
      {"log", &Tensor::log, std::log},
      {"sqrt", &Tensor::sqrt, std::sqrt},
      {"tanh", &Tensor::tanh, std::tanh},
      {"sin", &Tensor::sin,
       [](double x) -> double {
         return std::fabs(x) > kLargestTestedAngle ? std::sin(x) : exact_sin(x);
       }},
      {"cos", &Tensor::cos,
       [](double x) -> double {
         return std::fabs(x) > kLargestTestedAngle ? std::cos(x) : exact_cos(x);
       }},
      {"erf", &Tensor::erf, std::erf},
      {"expm1", &Tensor::expm1, std::expm1},
      {"sigmoid", &Tensor::sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }}};
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const double tolerance = dtype == DType::float32 ? 1e-6 : 1e-14;
  const double smallest_normal = dtype == DType::float32 ? 0x1p-126 : 0x1p-1022;

  std::vector<double> inputs = {0, kNan};
  for (const double size : {1e-310, 1e-40, 1e-20, 1e-4,  0.3,   1.0,   3.9,   9.0, 20.0, 87.0,
                            88.5,   89.0,  100.0, 200.0, 709.5, 710.0, 800.0, 1e6, 1e30, kInf}) {
    inputs.insert(inputs.end(), {size, -size});
  }
  const Tensor x = from_vector(inputs).to(dtype).unsqueeze(1).repeat({1, 17});
  for (const Function& function : functions) {
    const std::vector<double> rounded = x.select(1, 0).to_vector<double>();
    const Tensor y = (x.*function.op)();
    CHECK_THAT(y, Equals(y.narrow(1, 0, 1).expand(y.shape())));
    const std::vector<double> got = y.select(1, 0).to_vector<double>();
    for (size_t i = 0; i < rounded.size(); ++i) {
      double wanted = function.reference(rounded[i]);
      if (dtype == DType::float32 && std::fabs(wanted) > 3.41e38) wanted *= kInf;
      CAPTURE(function.name, dtype, rounded[i], got[i], wanted);
      CHECK((got[i] == wanted || (std::isnan(got[i]) && std::isnan(wanted)) ||
             (std::isfinite(wanted) &&
              std::fabs(got[i] - wanted) <= tolerance * std::fabs(wanted) + smallest_normal)));
    }
  }
  CHECK_THAT(full({17}, -kInf, {dtype}).exp(), Equals(zeros({17})));
  CHECK(full({17}, -100.0, {dtype}).sigmoid().max().item<double>() <= 1e-40);
  CHECK_THAT(full({17}, 50.0, {dtype}).erf() + full({17}, 50.0, {dtype}).tanh(),
             Equals(full({17}, 2)));
}

TEMPLATE_TEST_CASE("exp is good to its last bits, over its whole range", "", float, double) {
  using Limits = std::numeric_limits<TestType>;
  const TestType highest = std::log(Limits::max());
  std::vector<TestType> inputs = {std::nextafter(highest, TestType{0}), highest,
                                  std::nextafter(highest, Limits::max())};
  const TestType lowest = std::log(Limits::min());
  inputs.push_back(std::nextafter(lowest, TestType{0}));
  for (int i = 0; i < 10007; ++i) inputs.push_back(std::lerp(lowest, highest, i / TestType{10007}));

  const auto got = from_vector(inputs).exp().template to_vector<TestType>();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TestType wanted = std::exp(inputs[i]);
    CAPTURE(inputs[i], got[i], wanted);
    const bool is_flushed = wanted < Limits::min() && got[i] == 0;
    REQUIRE((got[i] == wanted || is_flushed ||
             std::fabs(got[i] / wanted - 1) <= 3 * Limits::epsilon()));
  }
}

TEST_CASE("integer division never kills the process") {
  for (const DType dtype : {DType::int8, DType::int32, DType::int64}) {
    const Tensor lowest = full_lowest({1}, {dtype});
    CHECK_THAT(floor_divide(lowest, -1), Equals(lowest));
    CHECK_THAT(lowest % full({1}, -1, {dtype}), Equals({0}));
    CHECK_THROWS_WITH(lowest % 0, Mentions("remainder", "divided by zero"));
    CHECK_THROWS_WITH(finish(floor_divide(lowest, zeros({3}, {dtype}))),
                      Mentions("divided by zero"));
  }
  CHECK_THAT(floor_divide(tensor({-7, 7}), tensor({2, -2})), Equals({-4, -4}));
}

TEST_CASE("a number is not squeezed into the tensor's type") {
  const Tensor bytes = tensor({0, 200}, {DType::uint8});
  CHECK((bytes < 256).all().item<bool>());
  CHECK((bytes > -1).all().item<bool>());
  CHECK_FALSE((bytes == 456).any().item<bool>());
  CHECK_THAT(bytes.clamp(-1, 300), Equals({0, 200}));
  CHECK_THAT(floor_divide(bytes, 256), Equals({0, 0}));
  constexpr int64_t kBig = (1LL << 53) + 1;
  CHECK_THAT(tensor({kBig}) + 1, Equals({kBig + 1}));
  CHECK_THAT(arange(kBig, kBig + 2), Equals({kBig, kBig + 1}));
  CHECK(full({}, kBig).item<int64_t>() == kBig);
  CHECK((full({1}, 0.1, {DType::float16}) == 0.1).item<bool>());
}

TEST_CASE("a float32 matmul is not rounded to TF32") {
  const Tensor x = full({128, 128}, 1 + 0x1p-12);
  CHECK_THAT(matmul(x, eye(128)), Equals(x));
}

TEST_CASE("more batches than a GPU grid has rows") {
  CHECK_THAT(matmul(ones({65536, 2, 2}), ones({65536, 2, 1})), Equals(full({65536, 2, 1}, 2)));
}

TEST_CASE("under autocast, a scaled matmul takes and gives what a plain one does") {
  const AutocastGuard autocast;
  const Tensor w = tensor({{3.0}, {4.0}}).requires_grad_();
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const Tensor y = addmm(ones({1}), tensor({{1.0, 2.0}}, {dtype}), w, {.beta = 5, .alpha = 2});
    CHECK(y.dtype() == DType::bfloat16);
    CHECK_THAT(y, Equals({{5 + 2 * 11}}));
    CHECK_THAT(grad(y, {w})[0], Equals({{2}, {4}}));
  }
}

TEST_CASE("a bounded function never passes its bounds") {
  CHECK_THAT(linspace(3, 4, 1001).erf().max(), Equals(1));
  const Tensor x = linspace(-20, 20, 40'001);
  for (const Tensor& y : {x.erf(), x.tanh(), x.sin(), x.cos(), x.sigmoid()}) {
    CHECK(y.abs().max().item<float>() <= 1);
  }
  CHECK_THAT(tensor({kNan, kInf, -kInf}).erf(), Equals({kNan, 1.0, -1.0}));
}

TEST_CASE("a uniform draw stays in its range, in every dtype") {
  const DType dtype = GENERATE(DType::bfloat16, DType::float16, DType::float32, DType::float64);
  // In each dtype, one of these ranges holds so few numbers that rounding would often leave it.
  std::vector<std::pair<double, double>> ranges = {{0, 1}, {100, 101}, {-0.7, -0.69}, {-1, 0}};
  if (size_of(dtype) >= 4) ranges.emplace_back(1e6, 1e6 + 1);
  if (size_of(dtype) == 8) ranges.emplace_back(1e15, 1e15 + 1);
  manual_seed(0);
  for (const auto& [low, high] : ranges) {
    CAPTURE(dtype, low, high);
    const Tensor x = nn::init::uniform_(empty({5000}, {dtype}), low, high);
    CHECK(x.min().item<double>() >= low);
    CHECK(x.max().item<double>() < high);
    CHECK(x.min().item<double>() < x.max().item<double>());
  }
  CHECK_THAT(nn::init::uniform_(empty({1}, {dtype}), 2, 2), Equals({2}));
}

TEST_CASE("keeping a draw in its range moves no other, and an impossible range is refused") {
  manual_seed(0);
  const Tensor plain = 100 + rand({1000});
  manual_seed(0);
  CHECK_THAT(nn::init::uniform_(empty({1000}), 100, 101), Equals(plain));

  const TensorOptions half{DType::float16};
  CHECK_THROWS_WITH(nn::init::uniform_(empty({1}, half), 3000.5, 3001), Mentions("no number"));
  CHECK_THROWS_AS(nn::init::uniform_(empty({1}, half), 0, 1e5), ValueError);
  CHECK_THROWS_AS(nn::init::uniform_(empty({1}), -3e38, 3e38), ValueError);
  CHECK_THROWS_WITH(randint(0, 4096, {1}, half), Mentions("2048"));
  CHECK_THROWS_WITH(randperm(4096, half), Mentions("2048"));
  CHECK_THAT(randint(2048, 2049, {1}, half), Equals({2048}));
}

TEST_CASE("the gradient of a spread neither overflows nor loses its small terms") {
  const Tensor huge = tensor({2e38, -2e38, 0.0}).requires_grad_();
  CHECK_THAT(grad(huge.std(), {huge})[0], AllClose({0.5, -0.5, 0.0}));
  // No float64 lies between these two, so their mean cannot be stored.
  const Tensor close = tensor({1.0, 1 + 0x1p-52}, {.dtype = DType::float64}).requires_grad_();
  CHECK_THAT(grad(close.std(), {close})[0], AllClose({-std::sqrt(0.5), std::sqrt(0.5)}));
  const Tensor mixed = tensor({1e8, 1.0, 2.0, -1e8}).requires_grad_();
  CHECK_THAT(grad(mixed.var(), {mixed})[0].narrow(0, 1, 2), AllClose({1.0 / 6, 5.0 / 6}));
}
