// The CPU's kernels against plain loops, at sizes on both sides of a vector, a tile and the point
// where threads share the work.
#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <numeric>
#include <sstream>

#include "exact_sine.hpp"
#include "philox.hpp"
#include "scalar_math.hpp"
#include "testing.hpp"

namespace {

using Doubles = std::vector<double>;
using Integers = std::vector<int64_t>;

// Seeds the generator, and sets the number of threads for as long as it lives.
class Setting {
 public:
  explicit Setting(int threads = 3) {
    manual_seed(15);
    set_num_threads(threads);
  }
  ~Setting() { set_num_threads(before_); }

 private:
  int before_ = get_num_threads();
};

const std::vector<Dims> kMatrices = {{1, 1},   {3, 7},   {9, 15},    {17, 33},   {65, 31},
                                     {2, 513}, {513, 9}, {40, 1100}, {1, 70'001}};

bool same(double a, double b) { return a == b || (a != a && b != b); }

// Whole numbers from a short range, so that many tie. Floats get a few special values too.
Tensor with_ties(const Dims& shape, DType dtype) {
  Tensor x = randint(-20, 20, shape).to(dtype);
  if (!is_floating(dtype)) return x;
  for (const double special : {kNan, kInf, -kInf, -0.0}) {
    x = x.masked_fill(rand(shape) < 0.002, special);
  }
  return x;
}

// The rows of a matrix along `dim`.
template <class T>
std::vector<std::vector<T>> rows_along(const Tensor& x, int64_t dim) {
  const std::vector<T> all = x.transpose(dim, 1).to_vector<T>();
  std::vector<std::vector<T>> rows;
  for (auto at = all.begin(); at != all.end(); at += x.size(dim)) {
    rows.emplace_back(at, at + x.size(dim));
  }
  return rows;
}

template <class T>
Integers stable_order(const std::vector<T>& row, bool descending) {
  Integers order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return descending ? scalar::sorts_before(row[b], row[a]) : scalar::sorts_before(row[a], row[b]);
  });
  return order;
}

// The worst error, in units of the last place of the exact result. The signs of zeros must agree.
double worst_error(const Tensor& y, const std::function<long double(size_t)>& exact) {
  const bool is_float32 = y.dtype() == DType::float32;
  const Doubles got = y.to_vector<double>();
  double worst = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const long double wanted = exact(i);
    const double rounded = is_float32 ? static_cast<float>(wanted) : static_cast<double>(wanted);
    if (!std::isfinite(rounded) || wanted == 0 || !std::isfinite(got[i])) {
      const bool signs_agree = rounded != rounded || std::signbit(rounded) == std::signbit(got[i]);
      if (!same(got[i], rounded) || !signs_agree) return kInf;
      continue;
    }
    const int exponent = std::max(std::ilogb(wanted), is_float32 ? -126 : -1022);
    const long double place = std::ldexp(1.0L, exponent - (is_float32 ? 23 : 52));
    worst = std::max(worst, static_cast<double>(std::fabs(got[i] - wanted) / place));
  }
  return worst;
}

const Doubles kSpecial = {0.0, -0.0, 1,     -1,    2,      -2,     0.5,  -0.5,  3,   -3,
                          0.1, 1e30, -1e30, 1e-40, -1e-40, 0x1p24, kInf, -kInf, kNan};

// `function` must use the fused `opcode`, and give the same when that runs as its definition.
void check_against_definition(const std::string& opcode, const std::function<Tensor()>& function,
                              double tolerance = 0) {
  const auto run = [&](bool fused) {
    const detail::Override<bool> choice(detail::modes.fused, fused);
    const Trace trace({.instructions = true});
    Tensor y = function();
    const std::string text = (std::ostringstream() << trace).str();
    CHECK((text.find(opcode + " s") != std::string::npos) == fused);
    return y;
  };
  const Tensor fused = run(true);
  const Tensor plain = run(false);
  CHECK(fused.dtype() == plain.dtype());
  CHECK_THAT(fused, AllClose(plain, tolerance));
}

}  // namespace

TEST_CASE("the vector forms of log, sin and their like are right to the last place or two") {
  struct Function {
    const char* name;
    Tensor (Tensor::*op)() const;
    long double (*exact)(long double);
    double places;
    bool is_ours_in_float32 = true;
  };
  const std::vector<Function> functions = {
      {"log", &Tensor::log, std::log, 1.5},        {"log1p", &Tensor::log1p, std::log1p, 2},
      {"expm1", &Tensor::expm1, std::expm1, 2},    {"sin", &Tensor::sin, exact_sin, 2},
      {"cos", &Tensor::cos, exact_cos, 2},         {"tanh", &Tensor::tanh, std::tanh, 3, false},
      {"erf", &Tensor::erf, std::erf, 2.5, false}, {"log2", &Tensor::log2, std::log2, 2.5},
      {"log10", &Tensor::log10, std::log10, 2.5},  {"tan", &Tensor::tan, exact_tan, 4},
      {"asin", &Tensor::asin, std::asin, 4},       {"acos", &Tensor::acos, std::acos, 4},
      {"atan", &Tensor::atan, std::atan, 3},       {"sinh", &Tensor::sinh, std::sinh, 6},
      {"cosh", &Tensor::cosh, std::cosh, 6}};
  const Setting setting;
  const DType dtype = GENERATE(DType::float32, DType::float64);
  // Ordinary numbers, numbers of every size, and those nearest to the zeros of sin and cos.
  const Tensor any_size =
      randn({20'000}, kFloat64) * pow(2.0, randint(-1074, 1023, {20'000}, kFloat64));
  const Tensor x = cat({3 * randn({30'001}, kFloat64), any_size,
                        randn({20'000}, kFloat64) * pow(2.0, randint(-150, 30, {20'000}, kFloat64)),
                        randint(0, 80'000, {20'000}, kFloat64) * (std::numbers::pi / 2),
                        linspace(88, 89, 100, kFloat64), linspace(709, 710, 100, kFloat64),
                        from_vector(kSpecial)})
                       .to(dtype);
  const Tensor angles = where(x.abs() > kLargestTestedAngle, 0, x);
  for (const Function& f : functions) {
    if (dtype == DType::float32 && !f.is_ours_in_float32) continue;
    CAPTURE(f.name, dtype);
    const bool takes_angles = f.exact == exact_sin || f.exact == exact_cos || f.exact == exact_tan;
    const Tensor& input = takes_angles ? angles : x;
    const Doubles values = input.to_vector<double>();
    CHECK(worst_error((input.*f.op)(), [&](size_t i) { return f.exact(values[i]); }) <= f.places);
  }
}

TEST_CASE("powers, remainders and quotients of floats agree with the C library") {
  const Setting setting;
  const Tensor special = from_vector(kSpecial).to(DType::float32);
  const int64_t n = special.numel();
  const Tensor a = cat(
      {special.unsqueeze(1).expand({n, n}).flatten(), 30 * randn({20'000}), 1e8 * randn({1000})});
  const Tensor b = cat({special.repeat({n}), (8 * randn({10'000})).round(), 8 * randn({11'000})});
  const std::vector<float> p = a.to_vector<float>();
  const std::vector<float> q = b.to_vector<float>();
  CHECK(worst_error(pow(a, b), [&](size_t i) { return std::pow(double{p[i]}, q[i]); }) <= 0.501);
  CHECK(worst_error(remainder(a, b), [&](size_t i) { return scalar::remainder(p[i], q[i]); }) == 0);

  std::vector<float> quotients(p.size());
  std::ranges::transform(p, q, quotients.begin(), scalar::floor_divide<float>);
  CHECK_THAT(floor_divide(a, b), Equals(from_vector(quotients)));
}

TEST_CASE("integers divide exactly, however large") {
  const Setting setting;
  const int64_t limit = GENERATE(int64_t{50}, int64_t{1} << 30, int64_t{1} << 31, int64_t{1} << 62);
  const Tensor a = randint(-limit, limit, {1001});
  const Tensor b = 2 * cat({randint(-9, 9, {500}), randint(-limit / 2, limit / 2, {501})}) + 1;
  const Integers p = a.to_vector<int64_t>();
  const Integers q = b.to_vector<int64_t>();
  Integers quotients;
  Integers remainders;
  for (size_t i = 0; i < p.size(); ++i) {
    quotients.push_back(scalar::floor_divide(p[i], q[i]));
    remainders.push_back(scalar::remainder(p[i], q[i]));
  }
  CHECK(floor_divide(a, b).to_vector<int64_t>() == quotients);
  CHECK(remainder(a, b).to_vector<int64_t>() == remainders);
}

TEST_CASE("every 16-bit float survives a trip through float32, and ties round to even") {
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  std::vector<std::uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  const Tensor x = from_host(patterns.data(), patterns.size(), dtype, {-1});
  const Tensor wide = x.to(DType::float32);
  CHECK_THAT(wide, Equals(x.flip(0).to(DType::float32).flip(0)));  // a stride rules vectors out
  CHECK_THAT(wide.to(dtype), Equals(x));

  // Counting up from 0, the patterns are neighbouring numbers, and every other one is even.
  const int64_t finite = dtype == DType::float16 ? 0x7C00 : 0x7F80;
  const Tensor below = wide.narrow(0, 0, finite - 1);
  const Tensor above = wide.narrow(0, 1, finite - 1);
  const Tensor is_even = remainder(arange(finite - 1), 2) == 0;
  CHECK_THAT((below + (above - below) * 0.5).to(dtype), Equals(where(is_even, below, above)));
  CHECK_THAT((below + (above - below) * 0.51).to(dtype), Equals(above));
  const auto nan_that_could_round_up = std::bit_cast<float>(0x7FFFFFFF);
  CHECK(from_vector(std::vector(40, nan_that_could_round_up)).to(dtype).isnan().all().item<bool>());
}

TEST_CASE("conversions between floats and integers are right where one value is huge") {
  for (const int64_t place : {0, 37, 511, 512, 1099}) {
    Integers whole(1100);
    std::iota(whole.begin(), whole.end(), -500);
    whole[place] = int64_t{1} << 31;
    for (const DType dtype : {DType::float32, DType::float64}) {
      const Tensor floats = from_vector(whole).to(dtype);
      CHECK(floats.to_vector<double>() == Doubles(whole.begin(), whole.end()));
      CHECK((floats + 0.25 * floats.sign()).to(DType::int64).to_vector<int64_t>() == whole);
    }
  }
}

TEST_CASE("narrow dtypes give what their compute type would") {
  const Setting setting;
  const DType dtype = GENERATE(DType::bool_, DType::uint8, DType::int8, DType::int32,
                               DType::float16, DType::bfloat16);
  const DType wide = is_floating(dtype) ? DType::float32 : DType::int64;
  using Formula = std::function<Tensor(const Tensor&, const Tensor&)>;
  std::vector<Formula> formulas = {[](auto a, auto b) { return a + b; },
                                   [](auto a, auto b) { return a * b; },
                                   [](auto a, auto b) { return maximum(a, b); },
                                   [](auto a, auto b) { return a < b; },
                                   [](auto a, auto b) { return a != b; },
                                   [](auto a, auto) { return a < 256; },
                                   [](auto a, auto) { return a > -1; },
                                   [](auto a, auto) { return a == 2; },
                                   [](auto a, auto) { return a.logical_not(); },
                                   logical_and,
                                   logical_or,
                                   logical_xor};
  if (dtype != DType::bool_) {
    formulas.insert(formulas.end(),
                    {[](auto a, auto b) { return a - b; }, [](auto a, auto) { return -a; },
                     [](auto a, auto) { return a * 101; }, [](auto a, auto) { return a.abs(); },
                     [](auto a, auto) { return a.clamp(3, 90); }});
  }
  for (const Dims& shape : {Dims{3, 63}, Dims{5, 64}, Dims{3, 131}, Dims{13, 4099}}) {
    const auto draw = [&](const Dims& size) {
      if (dtype == DType::bool_) return rand(size) < 0.5;
      return (is_floating(dtype) ? 9 * randn(size) : randint(INT32_MIN, INT32_MAX, size)).to(dtype);
    };
    const Tensor a = draw(shape);
    for (const Tensor& b : {draw(shape), draw({shape[1]}), draw({shape[0], 1})}) {
      for (size_t i = 0; i < formulas.size(); ++i) {
        CAPTURE(dtype, shape, b.shape(), i);
        const Tensor y = formulas[i](a, b);
        const Tensor expected = formulas[i](a.to(wide), b.to(wide)).to(y.dtype());
        CHECK(y.to_vector<double>() == expected.to_vector<double>());
      }
    }
  }
}

TEST_CASE("a copy moves each element to its place, whatever the order of the dimensions") {
  const Setting setting;
  const DType dtype = GENERATE(DType::uint8, DType::int16, DType::float32, DType::float64);
  for (const int64_t channels : {2, 3, 4, 5, 19}) {
    for (const int64_t pixels : {1, 7, 67, 9001}) {
      for (const Dims& shape : {Dims{2, channels, pixels}, Dims{2, pixels, channels}}) {
        const Tensor x = randint(0, 200, shape, {dtype});
        const Doubles from = x.to_vector<double>();
        Doubles expected;
        for (int64_t i = 0; i < x.numel(); ++i) {
          const int64_t image = i - i % (channels * pixels);
          expected.push_back(
              from[image + (i - image) % shape[1] * shape[2] + (i - image) / shape[1]]);
        }
        CAPTURE(dtype, shape);
        CHECK(x.transpose(1, 2).contiguous().to_vector<double>() == expected);
        CHECK((x.transpose(1, 2) + 0).to_vector<double>() == expected);
      }
    }
  }
}

TEST_CASE("extremes, their places and running sums are those of a plain loop") {
  const Setting setting;
  const DType dtype = GENERATE(DType::float32, DType::float64, DType::bfloat16, DType::int64);
  for (const Dims& shape : kMatrices) {
    for (const int64_t dim : {0, 1}) {
      CAPTURE(dtype, shape, dim);
      const Tensor finite = randint(-100, 100, shape).to(dtype);
      for (const Tensor& x : {finite, with_ties(shape, dtype)}) {
        for (const bool largest : {false, true}) {
          Integers places;
          Doubles values;
          for (const Doubles& row : rows_along<double>(x, dim)) {
            int64_t best = 0;
            for (int64_t i = 1; i < std::ssize(row); ++i) {
              if (scalar::displaces(row[i], row[best], largest)) best = i;
            }
            places.push_back(best);
            values.push_back(row[best]);
          }
          CHECK((largest ? x.argmax(dim) : x.argmin(dim)).to_vector<int64_t>() == places);
          CHECK(std::ranges::equal((largest ? x.amax(dim) : x.amin(dim)).to_vector<double>(),
                                   values, same));
        }
      }
      Doubles sums;
      for (const Doubles& row : rows_along<double>(finite, dim)) {
        std::partial_sum(row.begin(), row.end(), std::back_inserter(sums));
      }
      CHECK(finite.cumsum(dim).transpose(dim, 1).to_vector<double>() ==
            from_vector(sums).to(dtype).to_vector<double>());
    }
  }
}

TEST_CASE("sort gives the order of a stable sort by comparisons") {
  const Setting setting;
  const bool descending = GENERATE(false, true);
  for (const Dims& shape : kMatrices) {
    // Ties, keys of every size, keys that differ only in their last bits, and the whole of int64.
    const Tensor huddled = where(rand(shape) < 0.99, 1 + 1e-13 * rand(shape, kFloat64), -1e300);
    for (const Tensor& x : {with_ties(shape, DType::float32), (9 * randn(shape)).exp(), huddled,
                            randint(INT64_MIN, INT64_MAX, shape)}) {
      const int64_t dim = shape[0] > shape[1] ? 0 : 1;
      CAPTURE(shape, x.dtype(), descending);
      const auto [values, indices] = x.sort(dim, descending);
      std::vector<Integers> expected;
      const auto add_orders = [&](const auto& rows) {
        for (const auto& row : rows) expected.push_back(stable_order(row, descending));
      };
      is_floating(x.dtype()) ? add_orders(rows_along<double>(x, dim))
                             : add_orders(rows_along<int64_t>(x, dim));
      CHECK(rows_along<int64_t>(indices, dim) == expected);
      CHECK(std::ranges::equal(values.to_vector<double>(),
                               x.gather(dim, indices).to_vector<double>(), same));
    }
  }
}

TEST_CASE("scatter_add and index_add sum in float64, in the order of the index") {
  const Setting setting(GENERATE(1, 3));
  for (const Dims& shape : kMatrices) {
    for (const int64_t dim : {0, 1}) {
      for (const int64_t targets : {1, 5, 700}) {
        Dims size = shape;
        size[dim] = targets;
        if (size.product() > 100'000) continue;
        CAPTURE(shape, dim, targets);
        const Tensor x = randn(size);
        const Tensor source = 1000 * randn(shape);
        const auto expected = [&](const Tensor& index) {
          std::vector<Doubles> totals = rows_along<double>(x, dim);
          const auto terms = rows_along<double>(source, dim);
          const auto places = rows_along<int64_t>(index, dim);
          std::vector<std::vector<float>> rounded;
          for (size_t row = 0; row < totals.size(); ++row) {
            for (int64_t i = 0; i < shape[dim]; ++i) totals[row][places[row][i]] += terms[row][i];
            rounded.emplace_back(totals[row].begin(), totals[row].end());
          }
          return rounded;
        };
        const Tensor index = randint(0, targets, shape);
        CHECK(rows_along<float>(x.scatter_add(dim, index, source), dim) == expected(index));
        const Tensor list = randint(0, targets, {shape[dim]});
        CHECK(rows_along<float>(x.index_add(dim, list, source), dim) ==
              expected(list.unsqueeze(1 - dim).expand(shape)));
      }
    }
  }
}

TEST_CASE("a long dot product is the same on any number of threads") {
  const int64_t length = GENERATE(1025, 8193, 100'003);
  const auto product = [&](int threads) {
    const Setting setting(threads);
    const Tensor a = randn({length});
    const Tensor b = randn({length, 2}).select(1, 1);
    const Tensor y = dot(a, b);
    const auto exact = (a.to(DType::float64) * b).sum().item<double>();
    CHECK(std::fabs(y.item<double>() - exact) < 1e-6 * std::sqrt(length));
    return y.item<float>();
  };
  CHECK(product(1) == product(3));
}

TEST_CASE("a vector times a large matrix is right, and the same on any number of threads") {
  const auto [k, n] = GENERATE(table<int64_t, int64_t>({{512, 1031}, {703, 400}, {4100, 65}}));
  const auto product = [k = k, n = n](int threads) {
    const Setting setting(threads);
    const Tensor x = randn({1, k, 2}).select(2, 1);
    const Tensor weight = randn({k, n + 3}).narrow(1, 1, n);
    const Tensor bias = randn({n});
    const Tensor y = nn::linear(x, weight.transpose(), bias);
    const Tensor exact = (x.transpose().to(DType::float64) * weight).sum(0, true) + bias;
    CHECK_THAT(y, AllClose(exact.to(DType::float32), 1e-4));
    return y;
  };
  CHECK_THAT(product(1), Equals(product(3)));
}

TEST_CASE("random tensors hold the draws that philox.hpp defines") {
  const Setting setting;
  const int64_t count = GENERATE(1, 31, 33, 65, 10'007);
  // The counter's low word overflows on the way.
  const RandomState start{.seed = 0x123456789ABCDEF, .offset = (uint64_t{1} << 32) - 5};
  const auto check = [&]<class T>(const std::function<Tensor()>& draw, T tolerance, auto element) {
    set_rng_state(start);
    const std::vector<T> got = draw().to_vector<T>();
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; ++i) {
      const philox::Block bits = philox::block(start.seed, start.offset + i / philox::kLanes<T>);
      const T wanted = element(bits, i % philox::kLanes<T>);
      wrong += got[i] == wanted || std::abs(got[i] - wanted) <= tolerance ? 0 : 1;
    }
    CHECK(wrong == 0);
  };
  check([&] { return rand({count}); }, 0.0F, philox::uniform<float>);
  check([&] { return rand({count}, kFloat64); }, 0.0, philox::uniform<double>);
  check([&] { return randn({count}); }, 1e-6F, philox::normal<float>);
  check([&] { return randn({count}, kFloat64); }, 2e-15, philox::normal<double>);
  for (const int64_t range : {int64_t{1}, int64_t{7}, int64_t{1} << 32, INT64_MAX / 3 * 2}) {
    check([&] { return randint(0, range, {count}); }, int64_t{0},
          [&](const philox::Block& bits, int lane) { return philox::integer(bits, lane, range); });
  }

  Integers keys;
  for (int64_t i = 0; i < count; ++i) {
    keys.push_back(philox::integer(philox::block(start.seed, start.offset + i / 2), i % 2, 0));
  }
  set_rng_state(start);
  CHECK(randperm(count).to_vector<int64_t>() == stable_order(keys, false));
}

TEST_CASE("topk is the head of a sort") {
  const Setting setting;
  const DType dtype = GENERATE(DType::float32, DType::float64, DType::bfloat16, DType::int64);
  for (const int64_t length : {16, 33, 512, 529, 9000}) {
    const Tensor rising = arange(length).to(dtype).expand({7, length});
    for (const Tensor& x :
         {with_ties({7, length}, dtype), with_ties({length, 7}, dtype).transpose(),
          (50 * randn({7, length})).to(dtype), rising}) {
      for (const int64_t k : {int64_t{1}, length / 16}) {
        for (const bool largest : {false, true}) {
          CAPTURE(dtype, length, k, largest);
          check_against_definition("topk", [&] {
            const auto [values, indices] = x.topk(k, 1, largest);
            return cat({values.to(DType::float64), indices});
          });
        }
      }
    }
  }
  const Tensor x = randn({40, 3}).requires_grad_();
  check_against_definition("topk", [&] { return grad(x.topk(2, 0).values.exp().sum(), {x})[0]; });
}

TEST_CASE("a scatter gives the same bits whether or not it sorts its index") {
  const Setting setting;
  const DType dtype = GENERATE(DType::bool_, DType::uint8, DType::int64, DType::bfloat16,
                               DType::float32, DType::complex64);
  for (const Dims& shape : {Dims{1, 1}, Dims{9, 15}, Dims{33, 65}, Dims{513, 9}, Dims{40, 700}}) {
    CAPTURE(dtype, shape);
    const Tensor x = (9 * randn(shape)).to(dtype);
    const Tensor source = (9 * randn(shape)).to(dtype);
    for (const int64_t dim : {0, 1}) {
      const Tensor index = randint(0, shape[dim], shape);
      check_against_definition("scatter_unsorted",
                               [&] { return x.scatter_add(dim, index, source); });
    }
    const Tensor rows = randint(0, shape[0], {shape[0]});
    const int64_t width = std::min<int64_t>(shape[1], 15);
    check_against_definition("scatter_unsorted", [&] {
      Tensor y = x.clone();
      y.narrow(1, 0, width).index_put_(rows, source.narrow(1, 0, width));
      return y;
    });
  }
}

TEST_CASE("a mask picks the places that a sort of it would") {
  const Setting setting;
  for (const int64_t length : {1, 511, 512, 513, 5000}) {
    for (const double share : {0.01, 0.5, 1.0}) {
      const Tensor mask = (rand({length, 2}) < share).select(1, 1);
      mask[-1] = true;
      check_against_definition("nonzero", [&] { return arange(length)[mask]; });
    }
  }
  CHECK(ones({5, 2})[zeros({5}, {DType::bool_})].shape() == Dims{0, 2});
}

TEST_CASE("norms and variances agree with their definitions, in two orders of derivative") {
  const Setting setting;
  for (const Dims& shape : {Dims{3, 7}, Dims{65, 31}, Dims{40, 1300}}) {
    for (const Dims& dims : {Dims{0}, Dims{1}, Dims{0, 1}}) {
      CAPTURE(shape, dims);
      const Tensor x = randn(shape).requires_grad_();
      const auto with_derivatives = [&] {
        const Tensor y = vector_norm(x, 2, dims) + x.var(dims);
        const Tensor first = grad(y.sum(), {x}, {.retain_graph = true})[0];
        const Tensor again = grad(y.sum(), {x}, {.create_graph = true})[0];
        return cat({y.flatten(), first.flatten(), grad(again.pow(3).sum(), {x})[0].flatten()});
      };
      check_against_definition("map_reduce", with_derivatives, 1e-6);
    }
  }
}

TEST_CASE("softmax down columns is softmax along rows") {
  const Setting setting;
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const double tolerance = dtype == DType::float32 ? 1e-6 : 1e-14;
  for (const Dims& shape : kMatrices) {
    CAPTURE(dtype, shape);
    const Tensor x = with_ties(shape, dtype);
    const Tensor rows = x.transpose().contiguous();
    CHECK_THAT(x.softmax(0).transpose(), AllClose(rows.softmax(1), tolerance));
    CHECK_THAT(x.log_softmax(0).transpose(), AllClose(rows.log_softmax(1), tolerance));
  }
}

TEST_CASE("of several bad indices the first is reported, on any number of threads") {
  const Setting setting(GENERATE(1, 3));
  const int64_t first = GENERATE(0, 511, 512, 40'000, 99'998);
  const Tensor index = zeros({100'000}, {DType::int64});
  index[first] = 777;
  index[-1] = -888;
  CHECK_THROWS_WITH(ones({5}).index_select(0, index), Mentions("777"));
}

#ifndef _WIN32  // it needs mmap
TEST_CASE("a row that ends in part of a vector touches no memory past its end") {
  const int64_t page = sysconf(_SC_PAGESIZE);
  auto* memory = static_cast<std::byte*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(memory + page, page, PROT_NONE) == 0);
  for (int64_t n = 1; n <= 200; ++n) {
    CAPTURE(n);
    const Tensor x = from_blob(reinterpret_cast<float*>(memory + page) - 3 * n, {3, n});
    x.copy_(arange(3 * n).view({3, n}) % 5);
    const Tensor copy = x.clone();
    x.mul_(x);
    CHECK_THAT(x, Equals(copy * copy));
    CHECK_THAT(matmul(ones({3}), x), Equals(x.sum(0)));
    CHECK_THAT(matmul(x, ones({n})), Equals(x.sum(1)));
    CHECK_THAT(matmul(ones({9, 3}), x)[8], Equals(x.sum(0)));
  }
  munmap(memory, 2 * page);
}
#endif

TEST_CASE("a matmul of any dtype, shape and layout is the sum of its products") {
  manual_seed(0);
  const DType dtype = GENERATE(DType::float32, DType::float64, DType::bfloat16, DType::float16,
                               DType::int32, DType::complex64);
  const auto [m, k, n] = GENERATE(table<int64_t, int64_t, int64_t>({{1, 5000, 21},
                                                                    {1, 130, 700},
                                                                    {700, 3, 1},
                                                                    {1, 9000, 1},
                                                                    {7, 1, 19},
                                                                    {400, 9, 530},
                                                                    {13, 1100, 70},
                                                                    {150, 40, 131}}));
  // Small whole numbers are exact in every dtype, so only the result is rounded.
  const auto operand = [&](int64_t rows, int64_t columns, int layout) {
    const Tensor wide =
        randint(-2, 3, layout == 1 ? Dims{columns, rows} : Dims{rows, columns, layout + 1})
            .to(dtype);
    const Tensor x = layout == 1 ? wide.t() : wide.select(2, 0);
    return is_complex(dtype) ? x.mul_(std::complex<double>(1, 2)) : x;
  };
  for (const int layout : {0, 1, 2}) {
    CAPTURE(dtype, m, k, n, layout);
    const Tensor a = operand(m, k, layout);
    const Tensor b = operand(k, n, (layout + m) % 3);
    const DType wide = is_complex(dtype) ? dtype : DType::float32;
    const Tensor expected = (a.to(wide).unsqueeze(2) * b.to(wide)).sum(1);
    CHECK_THAT(matmul(a, b), Equals(expected.to(dtype)));
  }
}

TEST_CASE("broadcasts and sums over short dimensions agree with a loop over each element") {
  manual_seed(0);
  const Dims shape = GENERATE(Dims{3000, 4, 2}, Dims{70, 64, 3}, Dims{2, 1500, 3}, Dims{5, 7, 3});
  const Tensor a = randint(-9, 10, {shape[0], 1, shape[2]}).to(DType::float32);
  const Tensor b = randint(-9, 10, {shape[0], shape[1], 1}).to(DType::float32);
  const auto [left, right] = std::pair(a.to_vector<float>(), b.to_vector<float>());
  const Tensor y = a * b;
  std::vector<float> products;
  products.reserve(y.numel());
  for (int64_t i = 0; i < y.numel(); ++i) {
    products.push_back(left[i / shape[2] / shape[1] * shape[2] + i % shape[2]] *
                       right[i / shape[2]]);
  }
  CHECK_THAT(y, Equals(from_vector(products, shape)));
  for (const Dims& dims : {Dims{0}, Dims{1}, Dims{2}, Dims{0, 1}, Dims{0, 2}}) {
    const Tensor sums = y.sum(dims, true);
    std::vector<float> expected(sums.numel());
    for (int64_t i = 0; i < y.numel(); ++i) {
      const auto kept = [&](int64_t d, int64_t index) { return index % shape[d] % sums.size(d); };
      expected[(kept(0, i / shape[2] / shape[1]) * sums.size(1) + kept(1, i / shape[2])) *
                   sums.size(2) +
               kept(2, i)] += products[i];
    }
    CHECK_THAT(sums, Equals(from_vector(expected, sums.shape())));
  }
}

TEST_CASE("a norm of the user's own is one instruction under compile, over any dimensions") {
  manual_seed(0);
  const Dims shape =
      GENERATE(Dims{3, 5, 7}, Dims{2, 9000, 3}, Dims{40, 3, 700}, Dims{1, 2, 50'000});
  const Dims dims = GENERATE(Dims{2}, Dims{1}, Dims{0, 2}, Dims{0, 1}, Dims{0, 1, 2});
  const int threads_before = get_num_threads();
  set_num_threads(GENERATE(1, 3));
  const auto norm = [&](const Tensor& x) {
    const Tensor c = x - x.mean(dims, true);
    return c / ((c * c).mean(dims, true) + 1e-3).sqrt();
  };
  const auto compiled = compile(norm);
  const Tensor x = randn(shape);
  CAPTURE(shape, dims);
  CHECK_THAT(compiled(x), AllClose(norm(x), 2e-5));
  CHECK(compiled.stats().launched == 1);
  set_num_threads(threads_before);
}

// Small whole numbers multiply and add exactly, however the kernel orders and rounds its sums.
TEST_CASE("a bfloat16 matmul is exact on small integers, in any layout", "[bfloat16]") {
  const Setting setting;
  const auto [m, k, n] = GENERATE(table<int64_t, int64_t, int64_t>({{1, 37, 300},
                                                                    {300, 4101, 1},
                                                                    {2, 1, 2},
                                                                    {7, 33, 17},
                                                                    {13, 64, 65},
                                                                    {50, 1031, 70},
                                                                    {150, 130, 9},
                                                                    {400, 6, 530}}));
  // Each layout starts or strides in a way that pairs of elements may not.
  const auto laid_out = [](const Tensor& x, int layout) {
    const Tensor wider = full({x.size(0) + 2, 2 * x.size(1) + 2}, kNan, {DType::bfloat16});
    if (layout == 0) return x.to(DType::bfloat16);
    if (layout == 1) return x.t().contiguous().to(DType::bfloat16).t();
    const Tensor rows = wider.narrow(0, 1, x.size(0));
    return (layout == 2 ? rows.narrow(1, 1, x.size(1))
                        : rows.slice(1, {.stop = 2 * x.size(1), .step = 2}))
        .copy_(x);
  };
  const Tensor a = randint(-4, 5, {m, k}, kFloat64);
  const Tensor b = randint(-4, 5, {k, n}, kFloat64);
  const Tensor expected = a.matmul(b).to(DType::bfloat16);
  for (int layouts = 0; layouts < 16; ++layouts) {
    CAPTURE(m, k, n, layouts);
    CHECK(equal(laid_out(a, layouts / 4).matmul(laid_out(b, layouts % 4)), expected));
  }
}

TEST_CASE("an infinity in a bfloat16 matmul reaches only its own row", "[bfloat16]") {
  const Tensor a = ones({3, 5}, {DType::bfloat16});
  a[1][4] = kInf;  // in the odd element at the end, which is paired with a 0
  a[2][0] = kNan;
  CHECK_THAT(a.matmul(ones({5, 2}, {DType::bfloat16})),
             Equals({{5.0, 5.0}, {kInf, kInf}, {kNan, kNan}}));
}

TEST_CASE("a bfloat16 convolution and its gradients are exact on small integers", "[bfloat16]") {
  const Setting setting;
  const auto [images, inputs, outputs, groups] = GENERATE(table<int64_t, int64_t, int64_t, int64_t>(
      {{2, 4, 6, 1}, {3, 3, 5, 1}, {4, 36, 2, 1}, {2, 32, 16, 16}, {2, 6, 6, 2}, {2, 16, 16, 16}}));
  const int64_t stride = GENERATE(1, 2);
  const Tensor x = randint(-2, 3, {images, inputs, 7, 9}, kFloat64);
  const Tensor w = randint(-2, 3, {outputs, inputs / groups, 3, 2}, kFloat64);
  const auto results_in = [&, groups = groups](DType dtype) {
    const std::vector<Tensor> leaves = {x.to(dtype).detach().requires_grad_(),
                                        w.to(dtype).detach().requires_grad_()};
    const Tensor y =
        nn::conv2d(leaves[0], leaves[1], {}, {.stride = stride, .padding = 1, .groups = groups});
    const Tensor dy = (arange(y.numel()) % 5 - 2).view(y.shape()).to(dtype);
    std::vector<Tensor> results = grad(y, leaves, {.grad_outputs = {dy}});
    results.push_back(y);
    return results;
  };
  const std::vector<Tensor> expected = results_in(DType::float64);
  const std::vector<Tensor> eager = results_in(DType::bfloat16);
  const std::vector<Tensor> compiled = compile(results_in)(DType::bfloat16);
  for (size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(images, inputs, outputs, groups, stride, i);
    CHECK(equal(eager[i], expected[i].to(DType::bfloat16)));
    CHECK(equal(compiled[i], eager[i]));
  }
}

TEST_CASE("autocast rounds a weight as a copy would, but keeps its gradient wide", "[bfloat16]") {
  const Setting setting;
  const auto [m, k, n] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{1, 37, 30}, {9, 5, 1}, {7, 33, 17}, {50, 1031, 70}, {600, 16, 16}}));
  const bool is_transposed = GENERATE(false, true);
  const Tensor x = randn({m, k}).requires_grad_();
  const Tensor w = (is_transposed ? randn({n, k}) : randn({k, n})).requires_grad_();
  const Tensor dy = randn({m, n}).to(DType::bfloat16);
  const auto results = [&](bool copies) {
    const AutocastGuard autocast(!copies);
    const auto narrow = [&](const Tensor& t) { return copies ? t.to(DType::bfloat16) : t; };
    const Tensor y = is_transposed ? nn::linear(narrow(x), narrow(w)) : narrow(x).matmul(narrow(w));
    const AutocastGuard off(false);
    std::vector<Tensor> all = grad(y, {x, w}, {.grad_outputs = {dy}, .create_graph = true});
    all.push_back(y);
    all.push_back(grad((all[1] * all[1].detach().sign()).sum(), {x})[0]);
    return all;
  };
  const std::vector<Tensor> expected = results(true);
  for (const std::vector<Tensor>& actual : {results(false), compile(results)(false)}) {
    CAPTURE(m, k, n, is_transposed);
    // Without the rounding of w, a sum near 0 would be off by far more than its own last place.
    for (size_t i = 0; i < actual.size(); ++i)
      CHECK_THAT(actual[i], AllClose(expected[i], 1.0 / 128));
    const Tensor exact = x.to(DType::bfloat16).to(DType::float64).t().matmul(dy.to(DType::float64));
    CHECK_THAT(actual[1], AllClose((is_transposed ? exact.t() : exact).to(DType::float32), 1e-4));
  }
}
