// Times small frozen models on one sample at a time, beside the same written in fixed-size Eigen.
// It prints a table, with the worst of a million calls.
#include <Eigen/Core>
#include <cstdio>
#include <wick/wick.hpp>

#include "timing.hpp"

using namespace wick;

namespace {

template <int kRows, int kColumns = 1>
using Fixed = Eigen::Matrix<float, kRows, kColumns>;

// A weight [out, in] and its bias, as Eigen has them and as Wick does.
template <int kIn, int kOut>
struct Layer {
  // Of Eigen's two matmuls, this takes the one that is faster at each size.
  Fixed<kOut> operator()(const Fixed<kIn>& x) const {
    if constexpr (kOut == 48) return weight.lazyProduct(x) + bias;
    Fixed<kOut> y = bias;
    y.noalias() += weight * x;
    return y;
  }
  Tensor operator()(const Tensor& x) const {
    return nn::linear(
        x, from_host(weight.data(), weight.size(), DType::float32, {kIn, kOut}).transpose(),
        from_host(bias.data(), kOut, DType::float32, {kOut}));
  }

  Fixed<kOut, kIn> weight = Fixed<kOut, kIn>::Random() / std::sqrt(kIn);
  Fixed<kOut> bias = Fixed<kOut>::Random();
};

// Makes the compiler treat x as read and changed, so that it cannot hoist work out of the timing.
template <class T>
void clobber(T& x) {
  asm volatile("" : : "g"(&x) : "memory");
}

template <class ByEigen, class ByWick>
void compare(const char* name, const float* expected, std::span<const float> result,
             const ByEigen& by_eigen, const ByWick& by_wick) {
  for (int i = 0; i < 9; ++i) {
    by_eigen();
    by_wick();
  }
  for (size_t i = 0; i < result.size(); ++i) {
    if (!(std::abs(result[i] - expected[i]) < 1e-4)) throw std::runtime_error("the two disagree");
  }
  const auto times =
      bench::microseconds_per_call({[&](int) { by_eigen(); }, [&](int) { by_wick(); }}, [] {});

  std::vector<double> each(1'000'000);
  for (double& time : each) {
    const auto start = std::chrono::steady_clock::now();
    by_wick();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(each);
  std::printf("| %s | %.3f µs | %.3f µs | %.2f | %.2f µs | %.0f µs |\n", name, times[1], times[0],
              times[1] / times[0], each[999'000], each.back());
}

void time_policy() {
  const auto layers = std::make_unique<std::tuple<Layer<12, 64>, Layer<64, 64>, Layer<64, 4>>>();
  const auto& first = std::get<0>(*layers);
  const auto& second = std::get<1>(*layers);
  const auto& third = std::get<2>(*layers);
  Frozen frozen =
      freeze([&](const Tensor& x) { return third(second(first(x).tanh()).tanh()); }, ones({1, 12}));
  Fixed<12> x = Fixed<12>::Ones();
  Fixed<4> y;
  const auto by_eigen = [&] {
    clobber(x);
    y = third(second(first(x).array().tanh()).array().tanh());
    clobber(y);
  };
  compare("12-64-64-4, tanh", y.data(), frozen.output<float>(0), by_eigen,
          [&] { std::ignore = frozen.run(); });
}

void time_gru() {
  const Layer<8, 48> from_input;
  const Layer<16, 48> from_state;
  const auto cell = [&](const Tensor& x, const Tensor& h) {
    const Tensor a = from_input(x);
    const Tensor b = from_state(h);
    const Tensor gates = (a.narrow(1, 0, 32) + b.narrow(1, 0, 32)).sigmoid();
    const Tensor fresh =
        (a.narrow(1, 32, 16) + gates.narrow(1, 0, 16) * b.narrow(1, 32, 16)).tanh();
    return fresh + gates.narrow(1, 16, 16) * (h - fresh);
  };
  Frozen frozen = freeze(cell, ones({1, 8}), zeros({1, 16}));
  const std::span<float> state = frozen.input<float>(1);
  const std::span<const float> next = frozen.output<float>(0);
  Fixed<8> x = Fixed<8>::Ones();
  Fixed<16> h = Fixed<16>::Zero();
  const auto by_eigen = [&] {
    clobber(x);
    const Eigen::Array<float, 48, 1> a = from_input(x);
    const Eigen::Array<float, 48, 1> b = from_state(h);
    const Eigen::Array<float, 32, 1> gates = 1 / (1 + (-(a.head<32>() + b.head<32>())).exp());
    const Eigen::Array<float, 16, 1> fresh =
        (a.tail<16>() + gates.head<16>() * b.tail<16>()).tanh();
    h = fresh + gates.tail<16>() * (h.array() - fresh);
    clobber(h);
  };
  compare("GRU cell of 16", h.data(), next, by_eigen, [&] {
    std::ignore = frozen.run();
    std::ranges::copy(next, state.begin());
  });
}

// 8 channels to 16, over this sample and the four before it, which are the state.
void time_causal_convolution() {
  const Layer<40, 16> kernel;
  const auto step = [&](const Tensor& x, const Tensor& past) {
    const Tensor window = cat({past, x});
    return std::pair(kernel(window.view({1, 40})).tanh(), window.narrow(0, 1, 4));
  };
  Frozen frozen = freeze(step, ones({1, 8}), zeros({4, 8}));
  const std::span<float> state = frozen.input<float>(1);
  const std::span<const float> next = frozen.output<float>(1);
  Fixed<8> x = Fixed<8>::Ones();
  Fixed<40> window = Fixed<40>::Zero();
  Fixed<16> y;
  const auto by_eigen = [&] {
    clobber(x);
    window.head<32>() = window.tail<32>().eval();
    window.tail<8>() = x;
    y = kernel(window).array().tanh();
    clobber(y);
  };
  compare("Causal convolution, 8 to 16 by 5", y.data(), frozen.output<float>(0), by_eigen, [&] {
    std::ignore = frozen.run();
    std::ranges::copy(next, state.begin());
  });
}

}  // namespace

int main() try {
  std::puts(
      "| Model | Frozen | Eigen | Frozen / Eigen | 1 in 1,000 | Worst of a million "
      "|\n|---|---|---|---|---|---|");
  time_policy();
  time_gru();
  time_causal_convolution();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
