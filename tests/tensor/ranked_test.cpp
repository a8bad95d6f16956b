#include <wick/eigen.hpp>

#include "testing.hpp"

TEST_CASE("a Tensor2D copies deeply, and a view does not") {
  const Tensor2D m(2, 3, 1.0F);
  Tensor2D copy = m;
  const Tensor2DView view = m;  // NOLINT(performance-unnecessary-copy-initialization)
  copy += 1;
  view.select(0, 0) = 5;
  CHECK_THAT(m, Equals({{5, 5, 5}, {1, 1, 1}}));
  CHECK_THAT(copy, Equals(full({2, 3}, 2)));
  copy = m;
  CHECK_FALSE(copy.shares_storage(m));
  CHECK_FALSE(Tensor2D(m.transpose()).shares_storage(m));
  CHECK_FALSE(m.to(m.device()).shares_storage(m));
  CHECK(Tensor2D().rows() == 0);

  const Tensor plain = ones({2, 2});
  CHECK_FALSE(Tensor2D(plain).shares_storage(plain));
  CHECK_THROWS_WITH(Tensor2D(ones({3})), Mentions("Tensor2D", "[3]"));
  CHECK_THROWS_WITH(m.copy_from(Tensor2D(1, 3)), Mentions("[1, 3]", "[2, 3]"));
}

TEST_CASE("elements are checked, and refused off the CPU") {
  const Tensor3D t(2, 2, 3, 0, Device::cpu());
  t(1, 0, 2) = 5;
  t[0] = t(1, 0, 2);
  t[0] *= 2;
  CHECK(t[8] == 5);
  CHECK(t(0, 0, 0) == 10);
  CHECK_THROWS_WITH(t(0, 2, 0), Mentions("[0, 2, 0]", "[2, 2, 3]"));
  CHECK_THROWS_AS(t[12], IndexError);
  CHECK_THROWS_AS(t(-1, 0, 0), IndexError);
  if (current_device().is_cpu()) return;
  CHECK_THROWS_WITH(t.to(current_device())(0, 0, 0), Mentions("cpu()"));
  CHECK_THROWS_AS(t.copy_from(t.to(current_device())), DeviceError);
}

TEST_CASE("arithmetic and matmuls keep their rank") {
  const Tensor2D m(2, 3, 2.0F);
  const Tensor3D batch(4, 3, 5, 1.0F);
  const Tensor2D square = matmul(m, m.transpose()) / 2 - Tensor2D(1, 2, 1);
  CHECK_THAT(square, Equals(full({2, 2}, 5)));
  const Tensor3D product = -matmul(m, batch) + Tensor2D(2, 1, 10);
  CHECK(product.batch_size() == 4);
  CHECK_THAT(product, Equals(full({4, 2, 5}, 4)));
  const Tensor3D fused = bmm_add(Tensor3D(4, 2, 3, 1), batch, ones({5}));
  CHECK_THAT(fused, Equals(product));
  CHECK((m * ones({7, 1, 1})).dim() == 3);
  CHECK(Tensor3D::random(2, 3, 4).cols() == 4);
}

TEST_CASE("ranked tensors go into modules and onto the tape") {
  const DeviceGuard guard(Device::cpu());
  const Tensor2D m = Tensor2D::random(2, 3);
  m.requires_grad_();
  CHECK(nn::Linear(3, 4)(m).shape() == Dims{2, 4});
  const Tensor2D copy = m;  // NOLINT(performance-unnecessary-copy-initialization)
  copy(0, 1) = 0;
  (2 * copy).sum().backward();
  CHECK_THAT(m.grad(), Equals({{2, 0, 2}, {2, 2, 2}}));
  CHECK_THROWS_AS(m(0, 0) = 1, AutogradError);
}

TEST_CASE("an element that is updated in place keeps its gradient") {
  const Tensor x = full({2, 2}, 8.0, {.device = Device::cpu(), .requires_grad = true});
  const Tensor2D m(x);
  m(0, 0) += 1;
  m(0, 1) -= 1;
  m(1, 0) *= 3;
  m(1, 1) /= 4;
  CHECK_THAT(m, Equals({{9, 7}, {24, 2}}));
  CHECK_THAT(grad(m.sum(), {x})[0], Equals({{1.0, 1.0}, {3.0, 0.25}}));
}

TEST_CASE("Eigen and Wick see the same memory") {
  const Tensor2D m(2, 3, 0, Device::cpu());
  as_eigen(m.transpose())(2, 1) = 7;
  CHECK(m(1, 2) == 7);
  CHECK(as_eigen<const float>(m).sum() == 7);

  Eigen::MatrixXd column_major = Eigen::MatrixXd::Zero(2, 3);
  from_eigen(column_major).select(0, 1) += 4;
  CHECK(column_major(1, 2) == 4);
  CHECK(column_major.row(0).sum() == 0);
}

TEST_CASE("assignments and elements do what they look like") {
  const DeviceGuard guard(Device::cpu());
  Tensor2D m(2, 2);
  m.transpose() = Tensor2D(tensor({{1.0, 2.0}, {-3.0, 4.0}}));
  m = m.relu();
  m(0, 1) += m(1, 1);
  CHECK_THAT(m * m(1, 0), Equals({{2, 8}, {4, 8}}));
  CHECK_THAT(m[tensor({1})], Equals({{2, 4}}));
  CHECK_THROWS_AS(m = ones({3}), ShapeError);
  CHECK(Tensor2D(randn({2, 2}).requires_grad_()).is_leaf());

  Eigen::Matrix3f e = Eigen::Matrix3f::Zero();
  from_eigen(e.block(1, 1, 2, 2)).copy_from(m);
  CHECK(e(2, 1) == 2);
}

TEST_CASE("a copy of a parameter passes no gradient once the parameter has moved on") {
  const Tensor2D w(1, 1, 1.0F);
  w.requires_grad_();
  optim::SGD sgd({w}, {.lr = 0.1});
  const auto step = [&](const auto& loss) {
    sgd.zero_grad();
    loss().backward();
    sgd.step();
  };
  const auto by_value = [w] { return w.square().sum(); };
  const auto transposed = [t = Tensor2D(w.transpose())] { return t.sum(); };
  const auto by_view = [view = Tensor2DView(w)] { return view.square().sum(); };
  step(by_value);
  CHECK_THROWS_WITH(step(by_value), Mentions("deep copy", "Tensor2DView"));
  CHECK_THROWS_WITH(step(transposed), Mentions("deep copy"));
  step(by_view);
  step([&] { return Tensor2D(w).square().sum(); });
  CHECK_THAT(w, AllClose({{0.512}}));
}

TEST_CASE("an element that no double can hold is not read as a near one") {
  constexpr int64_t kOdd = (int64_t{1} << 53) + 1;
  const Tensor2D m(tensor({{kOdd, kOdd - 1}}, Device::cpu()));
  CHECK_THROWS_WITH(static_cast<double>(m(0, 0)), Mentions("get<int64_t>"));
  CHECK_THROWS_AS(m(0, 0) += 0, ValueError);
  CHECK(m(0, 1) == 0x1p53);
  CHECK(m.get<int64_t>({0, 0}) == kOdd);
}

TEST_CASE("an element that is used as an operand gets its gradient") {
  const DeviceGuard on_the_host(Device::cpu());
  const Tensor2D m(2, 2, 3.0);
  m.requires_grad_();
  const Tensor2D t(1, 2, 2.0);
  const auto gradient = [&](const Tensor& y) { return grad(y.sum(), {m})[0].get<float>({0, 0}); };
  CHECK(gradient(t * m(0, 0)) == 4);
  CHECK(gradient(m(0, 0) - t) == 2);
  CHECK(gradient(Tensor(t) * m(0, 0)) == 4);
  Tensor2D sum(1, 2, 2.0);
  sum(0, 1) *= m(0, 0);
  sum += m(0, 0);
  CHECK(gradient(sum) == 4);
  CHECK_THAT(sum, Equals({{5, 9}}));
}

TEST_CASE("arithmetic between elements gives numbers, and refuses to drop a gradient") {
  const DeviceGuard on_the_host(Device::cpu());
  const Tensor2D m(tensor({{1.0, 2.0}, {3.0, 4.0}}));
  const Tensor2D square(2, 2);
  for (const int i : {0, 1}) {
    for (const int j : {0, 1}) {
      for (const int k : {0, 1}) square(i, j) += m(i, k) * m(k, j);
    }
  }
  CHECK_THAT(square, Equals({{7, 10}, {15, 22}}));
  STATIC_REQUIRE(std::same_as<decltype(2 * m(0, 0)), double>);
  CHECK(m(0, 0) / m(0, 1) + m(1, 0) - m(1, 1) == -0.5);
  CHECK(-m(0, 1) + pow(m(0, 1), m(1, 0)) == 6);
  CHECK(atan2(m(0, 0), m(0, 1)) == std::atan2(1, 2));
  CHECK((m(0, 0) < m(0, 1) && m(0, 0) != m(0, 1) && m(1, 1) >= m(1, 1) && m(1, 1) > 3));

  m.requires_grad_();
  CHECK_THROWS_WITH(square * -m(0, 0), Mentions("gradient", "double("));
  CHECK_THROWS_AS(square * (1 - m(0, 0)), AutogradError);
  CHECK_THROWS_AS(m(0, 0) * m(0, 1), AutogradError);
  CHECK(2 * double(m(0, 1)) == 4);
  CHECK(m.select(0, 0)[1].requires_grad());
  const NoGradGuard no_grad;
  CHECK(2 * m(0, 1) == 4);
}
