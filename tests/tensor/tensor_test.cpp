#include <complex>
#include <sstream>
#include <thread>

#include "tensor_impl.hpp"
#include "testing.hpp"

using namespace std::complex_literals;

TEST_CASE("nested lists give the shape, and their kind gives the dtype") {
  CHECK(tensor({{1.F}, {2.F}}).shape() == Dims{2, 1});
  CHECK(tensor({3}).shape() == Dims{1});
  CHECK(zeros({3}).shape() == Dims{3});
  CHECK(tensor(3).dim() == 0);
  CHECK(tensor({true, false}).dtype() == DType::bool_);
  CHECK(tensor({1, 2}).dtype() == DType::int64);
  CHECK(tensor({1, 2.5}).dtype() == DType::float32);
  CHECK(tensor({1.0i}).dtype() == DType::complex64);
  CHECK(tensor({0.1}, kFloat64).item<double>() == 0.1);
  CHECK(row_vector({1, 2}).shape() == Dims{1, 2});
  CHECK(column_vector({1.0, 2.0}, {.requires_grad = true}).is_leaf());
  CHECK_THROWS_WITH(tensor({{1, 2}, {3}}), Mentions("ragged"));
  CHECK_THROWS_WITH(tensor({300}, {.dtype = DType::uint8}), Mentions("300", "uint8"));
  CHECK_THROWS_WITH(from_vector(std::vector<int>{1, 2, 3}, {2, 2}), Mentions("[2, 2]", "3"));
}

TEST_CASE("every dtype holds its lowest and highest value, and survives a trip to the host") {
  const auto dtype = static_cast<DType>(GENERATE(range(0, kDTypeCount)));
  CAPTURE(dtype);
  CHECK(parse_dtype(to_string(dtype)) == dtype);
  CHECK_THAT(eye(2, {dtype}).transpose().cpu().to(current_device()), Equals({{1, 0}, {0, 1}}));
  if (is_complex(dtype)) {
    CHECK_THROWS_AS(full_highest({1}, {dtype}), DTypeError);
    return;
  }
  CHECK(full_lowest({}, {dtype}).item<double>() == Scalar::lowest(dtype).real());
  CHECK(full_highest({}, {dtype}).item<double>() == Scalar::highest(dtype).real());
}

TEST_CASE("int8 and int16 promote and wrap as in PyTorch") {
  const auto of = [](DType dtype) { return tensor({100}, {dtype}); };
  CHECK((of(DType::int8) + of(DType::uint8)).dtype() == DType::int16);
  CHECK((of(DType::int16) * of(DType::float16)).dtype() == DType::float16);
  CHECK((of(DType::float16) + of(DType::bfloat16)).dtype() == DType::float32);
  CHECK((of(DType::int8) + tensor(1)).dtype() == DType::int8);
  CHECK_THAT(of(DType::int8) * 2, Equals({-56}));
  CHECK_THAT(of(DType::int8).expand({3}).sum(), Equals(300));
  CHECK_THAT(matmul(of(DType::int16), of(DType::int16)), Equals(10000));
}

TEST_CASE("bool arithmetic is logic") {
  const Tensor a = tensor({false, false, true, true});
  const Tensor b = tensor({false, true, false, true});
  CHECK_THAT(a + b, Equals({0, 1, 1, 1}));
  CHECK_THAT(a - b, Equals({0, 1, 1, 0}));
  CHECK_THAT(a * b, Equals({0, 0, 0, 1}));
  CHECK_THAT(a.sum(), Equals(2));
  CHECK(a.to_vector<bool>() == std::vector<bool>{false, false, true, true});
}

TEST_CASE("complex numbers have arithmetic but no order") {
  const Tensor z = tensor({1.0 + 2.0i, 3.0i});
  CHECK_THAT(z.prod(), AllClose(-6.0 + 3.0i));
  CHECK_THAT(dot(z, z.conj()), AllClose(14));
  CHECK_THAT(z * 1e30 / (z * 1e30), AllClose({1, 1}));
  CHECK_THAT(z.pow(3), AllClose(z * z * z, 1e-4));
  CHECK_THROWS_WITH(z.amax(), Mentions("no order"));
  CHECK_THROWS_AS(z.argmin(), DTypeError);
  CHECK_THROWS_AS(z < z, DTypeError);
  CHECK_THROWS_AS(maximum(z, z), DTypeError);
  CHECK_THROWS_AS(z.sort(), DTypeError);
}

TEST_CASE("braces and bare numbers pick the overloads a reader expects") {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 6.0}});
  CHECK_THAT(x.std(0), AllClose({std::sqrt(2.0), std::sqrt(8.0)}));
  CHECK_THAT(x.std({0}), AllClose(x.std(0)));
  CHECK_THAT(x.sum({}), Equals(x));
  CHECK_THAT(x.sum(std::vector<int64_t>()), Equals(x));
  STATIC_REQUIRE_FALSE(std::is_convertible_v<bool, Dims>);
  STATIC_REQUIRE_FALSE(std::is_convertible_v<bool, Dim>);
}

TEST_CASE("tensors print as in PyTorch") {
  const DeviceGuard guard(Device::cpu());
  CHECK(to_string(tensor({{1, 20}, {3, 4}})) == "tensor([[ 1, 20],\n        [ 3,  4]])");
  CHECK(to_string(tensor({0.5, kNan}, kFloat64)) == "tensor([0.5000,    nan], dtype=float64)");
  CHECK(to_string(tensor(2.0).requires_grad_()) == "tensor(2., requires_grad=true)");
  CHECK(to_string(tensor({1e-7})) == "tensor([1.0000e-07])");
  CHECK(to_string(arange(2000)) ==
        "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000])");
  CHECK(to_string(zeros({0, 3})) == "tensor([], shape=[0, 3])");
  CHECK(to_string(Tensor()) == "tensor(undefined)");
}

TEST_CASE("errors name the op, and the program goes on") {
  CHECK_THROWS_WITH(ones({2, 3}) + ones({4}), Mentions("add:", "[2, 3]", "[4]"));
  CHECK_THROWS_WITH(matmul(ones({32, 784}), ones({128, 784})), Mentions("matmul:", "transposed"));
  CHECK_THROWS_WITH(ones({2}).var(3), Mentions("var:", "dimension 3"));
  CHECK_THROWS_WITH(ones({2}).item<float>(), Mentions("2 elements"));
  CHECK_THROWS_WITH(ones({2}).grad() + 1, Mentions("undefined"));
  CHECK_THROWS_WITH(Device::parse("gpu"), Mentions("'gpu'"));
  CHECK_THROWS_WITH(Device::cuda(cuda::device_count()), Mentions("cuda:"));
  CHECK_THROWS_AS(finish(zeros({1LL << 47})), OutOfMemoryError);
  CHECK_THAT(ones({2}).sum(), Equals(2));
}

TEST_CASE("data crosses between devices only when asked") {
  const Tensor here = ones({2}).requires_grad_();
  const Tensor host = here.cpu();
  (host * 3).sum().backward();
  CHECK(here.grad().device() == current_device());
  CHECK_THAT(here.grad(), Equals({3, 3}));
  if (current_device().is_cpu()) return;
  CHECK_THROWS_WITH(here + host, Mentions("add:", "cpu", to_string(current_device())));
  CHECK_THROWS_AS(matmul(here, host), DeviceError);
  CHECK_THROWS_AS(cat({here, host}), DeviceError);
  CHECK_THROWS_AS(here.data_ptr<const float>(), DeviceError);
}

TEST_CASE("guards nest, belong to their thread and survive exceptions") {
  const Device outer = current_device();
  try {
    const DeviceGuard on_host(Device::cpu());
    const NoGradGuard no_grad;
    {
      const DeviceGuard back(outer);
      CHECK(ones({1}).device() == outer);
    }
    CHECK(ones({1}).device().is_cpu());
    // An op big enough for the thread pool leaves no tape either.
    CHECK_FALSE((ones({1 << 20}).requires_grad_() * 2).requires_grad());

    bool other_thread_records = false;
    std::thread([&] {
      other_thread_records = (ones({1}).requires_grad_() * 2).requires_grad();
    }).join();
    CHECK(other_thread_records);
    throw std::runtime_error("leaving");
  } catch (const std::runtime_error&) {
  }
  CHECK(is_grad_enabled());
  CHECK(current_device() == outer);
}

TEST_CASE("a seed gives the same draws on every device and at every thread count") {
  const auto draws = [] {
    manual_seed(7);
    return std::vector{rand({100001}), randint(-5, 1000, {70001}), randperm(50),
                       rand({9}, kFloat64), randn({1001})};
  };
  const std::vector<Tensor> here = draws();
  const int threads = get_num_threads();
  const DeviceGuard on_host(Device::cpu());
  set_num_threads(threads == 1 ? 3 : 1);
  const std::vector<Tensor> there = draws();
  set_num_threads(threads);
  for (size_t i = 0; i < here.size(); ++i)
    CHECK_THAT(here[i], AllClose(there[i], i == 4 ? 1e-5 : 0));
}

TEST_CASE("random tensors have the right distribution") {
  manual_seed(1);
  const Tensor u = rand({100000});
  CHECK_THAT(stack({u.mean(), u.var()}), AllClose({0.5, 1.0 / 12}, 0.004));
  const Tensor n = randn({100000});
  CHECK_THAT(stack({n.mean(), n.var(), n.pow(4).mean() / 3}), AllClose({0, 1, 1}, 0.02));
  CHECK(rand({100000}, {DType::bfloat16}).max().item<float>() < 1);
  const Tensor dice = randint(1, 7, {1000});
  CHECK_THAT(stack({dice.min(), dice.max()}), Equals({1, 6}));
  CHECK_THAT(randperm(100).sort().values, Equals(arange(100)));

  const RandomState state = get_rng_state();
  const Tensor first = rand({5});
  CHECK_FALSE(equal(first, rand({5})));
  set_rng_state(state);
  CHECK(equal(first, rand({5})));
}

TEST_CASE("raw memory is shared both ways") {
  std::vector<double> buffer = {1, 2, 3, 4};
  const Tensor x = from_blob(buffer.data(), {2, 2});
  x[0] *= 10;
  buffer[3] = -1;
  CHECK_THAT(x, Equals({{10, 20}, {3, -1}}));
  CHECK(x[1].data_ptr<const double>() == &buffer[2]);
  CHECK_THROWS_AS(x.data_ptr<float>(), DTypeError);
}

namespace {

template <class T>
concept AddsInPlace = requires(T&& x) { std::forward<T>(x) += 1; };
template <class T>
concept SumsTwoNumbers = requires(T x) { x.sum(0, 1); };
template <class T>
concept SumsAlong = requires(Tensor x, T dim) { x.sum({dim}); };
template <class T>
concept SumsAlongTwo = requires(Tensor x, T dim) { x.sum({0, dim}); };
template <class T>
concept VarTakes = requires(Tensor x, T option) { x.var(0, {option}); };
template <class T>
concept StdTakes = requires(Tensor x, T option) { x.std(0, {option}); };
template <class T>
concept NormTakes = requires(Tensor x, T keepdim) { vector_norm(x, 2, 0, keepdim); };

// If this crashes, the test program's exit code says so.
struct UsedAtExit {
  ~UsedAtExit() {
    if (x.defined() && matmul(x, x + 1).sum().item<float>() != 16) std::abort();
  }
  Tensor x;
} used_at_exit;

}  // namespace

TEST_CASE("a tensor can be used after main has returned") {
  used_at_exit.x = ones({2, 2}, {.device = Device::cpu()});
  CHECK_THAT(matmul(used_at_exit.x, used_at_exit.x + 1).sum(), Equals(16));
}

TEST_CASE("code that would quietly do something else does not compile") {
  const Tensor x = zeros({2});
  STATIC_REQUIRE(AddsInPlace<decltype(x[0])>);
  STATIC_REQUIRE_FALSE(AddsInPlace<decltype(x[x])>);
  STATIC_REQUIRE_FALSE(SumsTwoNumbers<Tensor>);
  enum Axis : std::uint8_t { kRows };
  STATIC_REQUIRE(SumsAlongTwo<int>);
  STATIC_REQUIRE(SumsAlongTwo<Axis>);
  STATIC_REQUIRE_FALSE(SumsAlongTwo<DType>);
  CHECK(Dims({1}).size() == 1);
  STATIC_REQUIRE_FALSE(SumsAlongTwo<bool>);
  CHECK(eye(3, {}).shape() == Dims{3, 3});
  CHECK_THROWS_WITH(x[ones({2}, {DType::uint8})], Mentions("mask"));
}

TEST_CASE("keepdim is never taken for a number, nor a number for keepdim") {
  STATIC_REQUIRE((VarTakes<int> && StdTakes<int> && SumsAlong<int> && NormTakes<bool>));
  STATIC_REQUIRE_FALSE(VarTakes<bool>);
  STATIC_REQUIRE_FALSE(StdTakes<bool>);
  STATIC_REQUIRE_FALSE(SumsAlong<bool>);
  STATIC_REQUIRE_FALSE(NormTakes<int>);

  // The squares about the mean add up to 2.
  const Tensor x = tensor({1.0, 3.0});
  CHECK_THAT(x.var(0, {.keepdim = true}), Equals({2}));
  CHECK_THAT(x.var(0, {.correction = 0}), Equals(1));
  CHECK_THAT(x.std(0, {0, true}), Equals({1}));
}

TEST_CASE("a value that does not fit is an error, not another value") {
  const Tensor bytes = tensor({0, 200}, {DType::uint8});
  CHECK_THROWS_WITH(maximum(bytes, 300), Mentions("300", "uint8"));
  CHECK_THROWS_AS(minimum(-1, bytes), ValueError);
  CHECK_THAT(minimum(bytes, 300), Equals({0, 200}));
  CHECK((tensor({5}) < std::numeric_limits<size_t>::max()).item<bool>());
  CHECK_THROWS_AS(tensor(1LL << 40).item<int>(), ValueError);
  CHECK_THROWS_AS(tensor(kNan).item<int64_t>(), ValueError);
  CHECK_THROWS_AS(tensor(1.0i).item<double>(), ValueError);
  CHECK_THAT(tensor({1e20, -1e20}).std(), AllClose(std::sqrt(2.0) * 1e20));
  CHECK_THAT(vector_norm(tensor({3e20, 4e20})), AllClose(5e20));
}

TEST_CASE("a seed also fixes the draws of the threads that start after it") {
  const Device device = current_device();
  const auto on_new_thread = [device] {
    std::vector<float> values;
    std::jthread([&] { values = rand({2}, {.device = device}).to_vector<float>(); }).join();
    return values;
  };
  const auto draws = [&](uint64_t seed) {
    manual_seed(seed);
    return std::vector{on_new_thread(), on_new_thread(), rand({2}).to_vector<float>()};
  };
  const auto first = draws(7);
  CHECK(draws(7) == first);
  CHECK(draws(8)[0] != first[0]);
  CHECK(first[0] != first[1]);
  CHECK(first[0] != first[2]);
}

// tests/package/run does the same with a real plug-in.
TEST_CASE("a tensor from another copy of the library is refused") {
  const Tensor foreign = ones({1}).requires_grad_();
  const char other_library = 0;
  foreign.impl().library = &other_library;
  const Mentions the_cure("another copy of Wick", "-Ddefault_library=shared");
  CHECK_THROWS_WITH(ones({1}) * foreign, the_cure);
  CHECK_THROWS_WITH(cat({foreign}), the_cure);
  CHECK_THROWS_WITH(foreign.item<float>(), the_cure);
  CHECK_THROWS_WITH(foreign.backward(), the_cure);
  CHECK_THROWS_WITH(optim::SGD({foreign}), the_cure);
}

TEST_CASE("a tensor over const memory can be read, and not written") {
  const std::array<float, 2> values = {1, 2};
  const Tensor x = from_blob(values.data(), {2});
  CHECK(x.data_ptr<const float>() == values.data());
  CHECK_THAT(x + 1, Equals({2, 3}));
  CHECK_THROWS_WITH(x[0].zero_(), Mentions("const memory"));
  CHECK_THROWS_WITH(x.data_ptr<float>(), Mentions("const memory"));
}
