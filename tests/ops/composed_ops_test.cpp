// The ops that are composed of others: their values by hand, and their errors.
// derivatives_test.cpp has their gradients.
#include <numbers>

#include "testing.hpp"

TEST_CASE("the logarithm of a power of its base is whole") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  std::vector<double> twos;
  std::vector<double> tens = {1};
  for (int n = -120; n <= 120; ++n) twos.push_back(std::ldexp(1.0, n));
  while (tens.size() < 11) tens.push_back(10 * tens.back());
  // A GPU's own functions promise only to be within a last place.
  const double tolerance = current_device().is_cuda() ? 2e-7 : 0;
  CHECK_THAT(from_vector(twos).to(dtype).log2(), AllClose(arange(-120, 121), tolerance));
  CHECK_THAT(from_vector(tens).to(dtype).log10(), AllClose(arange(11), tolerance));
}

TEST_CASE("atan2 knows the quadrant, the sign of a zero, and infinity") {
  constexpr double kPi = std::numbers::pi;
  const Tensor y = tensor({1.0, 1.0, -1.0, 0.0, -0.0, 0.0, kInf, 3e38, kNan});
  const Tensor x = tensor({1.0, -1.0, -1.0, -0.0, -1.0, 0.0, -kInf, 2e38, 1.0});
  CHECK_THAT(atan2(y, x), AllClose({kPi / 4, 0.75 * kPi, -0.75 * kPi, kPi, -kPi, 0.0, 0.75 * kPi,
                                    std::atan(1.5), kNan}));
  CHECK_THAT(tensor({1.0, -1.0, 1.5}).acos(), AllClose({0.0, kPi, kNan}));
}

TEST_CASE("sinh and cosh are finite wherever they can be, and precise near 0") {
  CHECK_THAT(tensor({89.0, -89.0, 90.0}).sinh(), AllClose({std::sinh(89), -std::sinh(89), kInf}));
  CHECK_THAT(tensor({89.0, 0.0, -kInf}).cosh(), AllClose({std::cosh(89), 1.0, kInf}));
  CHECK_THROWS_AS(ones({1}, {DType::complex64}).cosh(), DTypeError);
  CHECK_THAT(tensor(1e-20).sinh() * 1e20, AllClose(1));
}

TEST_CASE("nan_to_num replaces only what is not finite") {
  const Tensor x = tensor({kNan, kInf, -kInf, 7.0});
  CHECK_THAT(x.to(DType::float16).nan_to_num(), Equals({0, 65504, -65504, 7}));
  CHECK_THAT(x.nan_to_num(1, 2, 3), Equals({1, 2, 3, 7}));
}

TEST_CASE("masks and integers take the bitwise operators") {
  const Tensor x = arange(4);
  CHECK_THAT(((x > 0) & (x < 3)) | ~(x > 0), Equals({true, true, true, false}));
  CHECK_THAT((x ^ 1) | 4, Equals({5, 4, 7, 6}));
  CHECK_THAT(~x.to(DType::uint8), Equals({255, 254, 253, 252}));
  CHECK_THAT(~x.to(DType::int32), Equals({-1, -2, -3, -4}));
  CHECK_THROWS_WITH(ones({2}) & 1, Mentions("bitwise_and", "float32"));
}

TEST_CASE("cumprod's gradient passes through zeros") {
  const bool fused = GENERATE(true, false);
  const detail::Override<bool> choice(detail::modes.fused, fused);
  const Tensor x = tensor({2.0, 0.0, 3.0, 0.0, 5.0}).requires_grad_();
  const Tensor y = x.cumprod(0);
  y.sum().backward();
  CHECK_THAT(y, Equals({2, 0, 0, 0, 0}));
  CHECK_THAT(x.grad(), Equals({1, 2 + 2 * 3, 0, 0, 0}));
  // The last two factors overflow together, but no running product does.
  CHECK_THAT(tensor({1e-30, 1e30, 1e30}).cumprod(0), AllClose({1e-30, 1.0, 1e30}));
}

TEST_CASE("the kernels of cumprod, group norm and bilinear resizing agree with their definitions") {
  manual_seed(0);
  const auto check = [](const Dims& shape, const UnaryFunction& function) {
    const Tensor x = (0.99 + 0.02 * rand(shape)).requires_grad_();
    const Tensor dy = randn_like(function(x));
    const auto results = [&](bool fused) {
      const detail::Override<bool> choice(detail::modes.fused, fused);
      const Tensor y = function(x);
      return cat({y.flatten(), grad(y, {x}, {.grad_outputs = {dy}})[0].flatten()});
    };
    CAPTURE(shape);
    CHECK_THAT(results(true), AllClose(results(false), 1e-4));
  };
  check({2, 700}, [](const Tensor& x) { return x.cumprod(1); });
  check({5, 530}, [](const Tensor& x) { return x.cumprod(0); });
  const Tensor weight = randn({6});
  for (const Dims& shape : {Dims{3, 6, 5, 7}, Dims{40, 6}}) {
    check(shape, [&](const Tensor& x) { return nn::group_norm(100 * x, 2, weight, -weight, 0.1); });
  }
  for (const bool corners : {false, true}) {
    for (const nn::Size2d size : {nn::Size2d{11, 4}, nn::Size2d{1, 20}}) {
      check({2, 3, 5, 9}, [=](const Tensor& x) {
        return nn::interpolate(x, size, {nn::Interpolation::bilinear, corners});
      });
    }
  }
}

TEST_CASE("diagonals, rolls and repeats") {
  const Tensor x = arange(6).view({2, 3});
  CHECK_THAT(x.diagonal(1), Equals({1, 5}));
  CHECK(x.diagonal(-9).shape() == Dims{0});
  CHECK_THAT(tensor({7, 8}).diag(-1), Equals({{0, 0, 0}, {7, 0, 0}, {0, 8, 0}}));
  CHECK_THAT(x.roll(-1, 1), Equals({{1, 2, 0}, {4, 5, 3}}));
  CHECK_THAT(x.roll(8), Equals({{4, 5, 0}, {1, 2, 3}}));
  CHECK_THAT(x[0].repeat_interleave(2), Equals({0, 0, 1, 1, 2, 2}));
  CHECK_THAT(x.t().contiguous().view_as(x), Equals({{0, 3, 1}, {4, 2, 5}}));
  CHECK_THAT(tensor({3.0, -4.0}).norm() + tensor({3.0, -4.0}).norm(1), Equals(5 + 7));
  x.diagonal().fill_(9);
  CHECK_THAT(x, Equals({{9, 1, 2}, {3, 9, 5}}));
  CHECK_THROWS_AS(ones({1, 2, 3}).t(), ShapeError);
}

TEST_CASE("in a scatter the last write wins, and only it gets the gradient") {
  const Tensor source = tensor({{5.0, 6.0, 7.0}}).requires_grad_();
  const Tensor y = ones({1, 3}).scatter(1, tensor({{2, 0, 2}}), source);
  y.sum().backward();
  CHECK_THAT(y, Equals({{6, 1, 7}}));
  CHECK_THAT(source.grad(), Equals({{0, 1, 1}}));
  CHECK_THAT(zeros({2, 2}).scatter(1, tensor({{1}, {0}}), 1), Equals({{0, 1}, {1, 0}}));
}

TEST_CASE("nonzero gives a row of indices for each element") {
  CHECK_THAT(tensor({{{0.0, kNan}}, {{2.0, 0.0}}}).nonzero(), Equals({{0, 0, 1}, {1, 0, 0}}));
  CHECK_THAT(eye(2, 3).flip(0).t().nonzero(), Equals({{0, 1}, {1, 0}}));
  CHECK(zeros({2, 3}).nonzero().shape() == Dims{0, 2});
}

TEST_CASE("einsum multiplies, sums, transposes and takes diagonals") {
  const Tensor a = arange(6.0).view({2, 3});
  const Tensor batch = arange(24.0).view({4, 3, 2});
  CHECK_THAT(einsum("ij, ...jk -> ...ik", {a, batch}), Equals(matmul(a, batch)));
  CHECK_THAT(einsum("ba", {a}), Equals(a.t()));
  CHECK_THAT(einsum("ij,ij->i", {a, a}), Equals({5, 50}));
  CHECK_THAT(einsum("ii", {matmul(a, a.t())}), Equals(55));
  CHECK_THAT(einsum("i,ij,j", {ones({1}), a, ones({3})}), Equals(15));
  const Tensor whole = a.to(DType::int32);
  CHECK(einsum("ij,ij->i", {whole, whole}).dtype() == DType::int32);
  CHECK(einsum("ij->i", {whole.narrow(1, 0, 1)}).dtype() == DType::int64);
  CHECK_THROWS_WITH(einsum("ij,jk", {a, a}), Mentions("einsum", "'jk'", "2", "3"));
  CHECK_THROWS_WITH(einsum("i.j", {a}), Mentions("only letters"));
  CHECK_THROWS_WITH(einsum("ij->k", {a}), Mentions("'k'"));
}

TEST_CASE("multinomial draws in proportion, and never what has no weight") {
  manual_seed(0);
  const int64_t unused = GENERATE(0, 30);
  const Tensor weights = cat({tensor({0.0, 1.0, 0.0, 3.0}), zeros({unused})});
  const auto shares = [&](const Tensor& draws) {
    return nn::one_hot(draws, weights.numel()).to(DType::float32).mean(0);
  };
  CHECK_THAT(shares(multinomial(weights, 2000, true)), AllClose(weights / 4, 0.03));
  const Tensor pairs = multinomial(weights.expand({2000, -1}), 2);
  CHECK_THAT(shares(pairs.select(1, 0)), AllClose(weights / 4, 0.03));
  CHECK((pairs.sum(1) == 1 + 3).all().item<bool>());
  CHECK_THROWS_WITH(finish(multinomial(weights, 3)), Mentions("fewer positive weights"));
  CHECK_THROWS_AS(finish(multinomial(-weights, 1)), ValueError);
  CHECK_THROWS_AS(finish(multinomial(zeros({2}), 1)), ValueError);
}

TEST_CASE("cat of many pieces puts each in its place, whatever its layout and dtype") {
  const int64_t count = GENERATE(7, 8, 40, 1100);
  const int64_t dim = GENERATE(0, 1);
  CAPTURE(count, dim);
  const Tensor whole = arange(0.0, 6.0 * count).view({2 * count, 3}).transpose(0, dim);
  std::vector<Tensor> pieces;
  for (int64_t i = 0; i < count; ++i) {
    const Tensor piece = whole.narrow(dim, 2 * i, 2);
    if (i % 5 == 1) pieces.push_back(piece.narrow(dim, 0, 0));
    if (i % 5 == 2) {
      pieces.push_back(piece.to(DType::int32));
    } else {
      pieces.push_back(i % 5 == 3 ? piece.flip(0).contiguous().flip(0) : piece.contiguous());
    }
  }
  CHECK_THAT(cat(pieces, dim), Equals(whole));
  const auto doubled = compile([&] { return cat(pieces, dim) * 2; });
  for (int call = 0; call < 3; ++call) CHECK_THAT(doubled(), Equals(whole * 2));
}
