#include <complex>

#include "testing.hpp"

TEST_CASE("slices follow NumPy") {
  const Tensor x = arange(10);
  CHECK_THAT(x.slice(0, {2, 8, 3}), Equals({2, 5}));
  CHECK_THAT(x.slice(0, {7, 0, -3}), Equals({7, 4, 1}));
  CHECK_THAT(x.slice(0, {.start = -3}), Equals({7, 8, 9}));
  CHECK_THAT(x.slice(0, {.stop = -8}), Equals({0, 1}));
  CHECK_THAT(x.slice(0, {.step = -4}), Equals({9, 5, 1}));
  CHECK_THAT(x.slice(0, {8, 1000}), Equals({8, 9}));
  CHECK_THAT(x.slice(0, {2, -1000, -1}), Equals({2, 1, 0}));
  CHECK_THAT(x.slice(0, {.step = std::numeric_limits<int64_t>::min()}), Equals({9}));
  CHECK(x.slice(0, {2, 5, -1}).shape() == Dims{0});
  CHECK(x.slice(0, {5, 2}).shape() == Dims{0});
  CHECK(arange(0).slice(0, {.step = -1}).shape() == Dims{0});
  CHECK_THROWS_AS(x.slice(0, {.step = 0}), ValueError);
}

TEST_CASE("slices can include their end, or take their direction from it") {
  const Tensor x = arange(5);
  CHECK_THAT(x.slice(0, Slice::inclusive(0, 2)), Equals({0, 1, 2}));
  CHECK_THAT(x.slice(0, Slice::inclusive(3, -1)), Equals({3, 4}));
  CHECK_THAT(x.slice(0, Slice::inclusive(4, 0, -2)), Equals({4, 2, 0}));
  CHECK_THAT(x.slice(0, Slice::between(2, 0)), Equals({2, 1}));
  CHECK_THAT(x.slice(0, Slice::between(1, -1)), Equals({1, 2, 3}));
  CHECK(x.slice(0, Slice::between(2, 2)).numel() == 0);
}

TEST_CASE("negative and long steps work in reductions and gradients") {
  CHECK_THAT(arange(130).reshape({2, 65}).flip(0).sum(1), Equals({6305, 2080}));
  const Tensor x = ones({2}).requires_grad_();
  (3 * x.slice(0, {0, {}, 2}) + 5 * x.slice(0, {1, {}, 2})).sum().backward();
  CHECK_THAT(x.grad(), Equals({3, 5}));
}

TEST_CASE("views rearrange without copying") {
  const Tensor x = arange(24).view({2, 3, 4});
  CHECK(x.transpose().shape() == Dims{4, 3, 2});
  CHECK(x.permute({1, 2, 0}).strides() == Dims{4, 1, 12});
  CHECK(x.unsqueeze().shape() == Dims{1, 2, 3, 4});
  CHECK(x.unsqueeze(-1).squeeze().shape() == x.shape());
  CHECK(x.flatten(1).shares_storage(x));
  CHECK(x.transpose(0, 1).view({3, 2, 2, 2}).shares_storage(x));
  CHECK(x.flip({0, 1, 2}).view({24}).get<int>({0}) == 23);
  CHECK_FALSE(x.transpose(0, 1).reshape({6, 4}).shares_storage(x));
  CHECK_THROWS_WITH(x.transpose(0, 1).view({6, 4}), Mentions("view", "reshape()"));
  CHECK(x.contiguous().is_same(x));
  CHECK(x.transpose().contiguous().is_contiguous());
}

TEST_CASE("writes through a view reach the base") {
  const Tensor x = zeros({2, 3});
  x[0] = tensor({{1, 2, 3}});
  x.select(1, -1) += 10;
  x.transpose()[0] *= tensor({2.0, 1.0});
  x.set({1, 1}, 7);
  x[1][0] = -1;
  CHECK_THAT(x, Equals({{2, 2, 13}, {-1, 7, 10}}));

  Tensor handle = x;
  handle = ones({1});
  CHECK(x.shape() == Dims{2, 3});
}

TEST_CASE("the parts of a complex tensor are views") {
  const Tensor z = zeros({2}, {.dtype = DType::complex64});
  z.real() = tensor({1, 2});
  z.imag() = z.real() * 3;
  CHECK_THAT(z, Equals({std::complex(1.0, 3.0), std::complex(2.0, 6.0)}));
}

TEST_CASE("a source that overlaps its target acts as if it had been copied") {
  const Tensor a = tensor({{1, 2, 3}, {4, 6, 9}});
  a -= a.narrow(1, 0, 1);
  CHECK_THAT(a, Equals({{0, 1, 2}, {0, 2, 5}}));

  const Tensor b = tensor({{1, 2}, {3, 4}});
  b += b.transpose();
  CHECK_THAT(b, Equals({{2, 5}, {5, 8}}));

  const Tensor c = tensor({{1.0, 2.0}, {3.0, 4.0}});
  c.copy_(mm(c, c));
  CHECK_THAT(c, Equals({{7, 10}, {15, 22}}));

  const Tensor long_row = arange(5000);
  long_row.copy_(long_row.flip(0));
  CHECK_THAT(long_row, Equals(arange(4999, -1, -1)));

  const Tensor d = tensor({2, 0, 1});
  d.index_put_(d, d * 10);
  CHECK_THAT(d, Equals({0, 10, 20}));
}

TEST_CASE("two tensors over one user buffer are known to overlap") {
  std::vector<float> buffer = {1, 2, 3, 4};
  from_blob(buffer.data() + 1, {3}) += from_blob(buffer.data(), {3});
  CHECK(buffer == std::vector<float>{1, 3, 5, 7});
  CHECK_THAT(from_blob(buffer.data() + 3, {2}, Dims{-2}), Equals({7, 3}));
}

TEST_CASE("a write that has no single answer is refused, and changes nothing") {
  const Tensor x = zeros({1});
  CHECK_THROWS_WITH(x.expand({3}) += 1, Mentions("add_", "clone()"));
  CHECK_THROWS_AS(x.expand({3}).index_put_(tensor({0}), 1), ValueError);
  CHECK_THROWS_AS(x += ones({2}), ShapeError);
  CHECK_THAT(x, Equals({0}));

  const Tensor whole = tensor({1, 2});
  CHECK_THROWS_AS(whole += 0.5, DTypeError);
  CHECK_THROWS_AS(whole /= 2, DTypeError);
  CHECK_THROWS_AS(whole.to(DType::uint8).fill_(256), ValueError);
}

TEST_CASE("an index tensor reads and writes rows") {
  const Tensor x = arange(6).view({3, 2});
  CHECK_THAT(x[tensor({2, -3})], Equals({{4, 5}, {0, 1}}));
  CHECK(x[tensor({{0}, {1}})].shape() == Dims{2, 1, 2});
  CHECK_THAT(x[x > 3], Equals({4, 5}));
  CHECK_THAT(x[tensor({true, false, true})], Equals({{0, 1}, {4, 5}}));

  x.index_put_(tensor({0, 0, -1}), tensor({{1}, {2}, {3}}));
  CHECK_THAT(x, Equals({{2, 2}, {2, 3}, {3, 3}}));
  x.index_put_(tensor({1, 1}), 10, /*accumulate=*/true);
  x.index_put_(x == 3, 0);
  CHECK_THAT(x, Equals({{2, 2}, {22, 23}, {0, 0}}));
}

TEST_CASE("a bad index is reported, and later work is unharmed") {
  const Tensor x = arange(3);
  CHECK_THROWS_WITH(finish(x[tensor({3})]), Mentions("index 3", "size 3"));
  CHECK_THROWS_AS(finish(x.index_select(0, tensor({-1}))), IndexError);
  CHECK_THROWS_AS(finish(x.index_put_(tensor({-4}), 9)), IndexError);
  CHECK_THROWS_AS(x[tensor({0.5})], DTypeError);
  CHECK_THROWS_AS(x[3], IndexError);
  CHECK_THROWS_WITH(x.get<int>({0, 0}), Mentions("[0, 0]", "[3]"));
  CHECK_THROWS_AS(x.set({5}, 1), IndexError);
  CHECK_THAT(x + 1, Equals({1, 2, 3}));
}

TEST_CASE("rank goes to 8 and is refused past that") {
  const Tensor x = ones(Dims::filled(8, 2));
  CHECK((x + x.transpose()).sum().item<int>() == 512);
  CHECK(x.repeat(Dims::filled(8, 2)).numel() == 65536);
  CHECK_THROWS_WITH(x.unsqueeze(), Mentions("at most 8 dimensions"));
  CHECK_THROWS_WITH(zeros({1LL << 40, 1LL << 40}), Mentions("limit"));
  CHECK_THROWS_AS(zeros({-1}), ShapeError);
}

TEST_CASE("as_strided reaches only the tensor's own elements") {
  const Tensor x = arange(5.0).requires_grad_();
  const Tensor windows = x.as_strided({3, 2}, {1, 1}, 1);
  CHECK_THAT(windows, Equals({{1, 2}, {2, 3}, {3, 4}}));
  windows.sum().backward();
  CHECK_THAT(x.grad(), Equals({0, 1, 2, 2, 1}));
  CHECK_THROWS_AS(x.as_strided({3}, {3}), IndexError);
  CHECK_THROWS_AS(x.as_strided({3}, {std::numeric_limits<int64_t>::min()}), IndexError);
  CHECK_THROWS_AS(x.flip(0).as_strided({1}, {1}), ShapeError);
}
