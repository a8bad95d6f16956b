// Something to run at each stop of docs/tour.md and docs/tour-speed.md, as in
//
//   ./run tour tape
//
// Each function stands alone. Change one, guess what it will print, and run it again.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <map>
#include <wick/attention.hpp>
#include <wick/compile.hpp>
#include <wick/creation.hpp>
#include <wick/layers.hpp>
#include <wick/ops.hpp>
#include <wick/optim.hpp>
#include <wick/random.hpp>
#include <wick/trace.hpp>

using namespace wick;

namespace {

// Prints a tensor on one line, as [1, 2, 3] or [[1, 2], [3, 4]].
void print(const Tensor& x) {
  if (x.dim() == 0) {
    std::printf("%.4g", x.item<double>());
    return;
  }
  std::printf("[");
  for (int64_t i = 0; i < x.size(0); ++i) {
    if (i > 0) std::printf(", ");
    print(x[i]);
  }
  std::printf("]");
}

void show(const char* name, const Tensor& x) {
  std::printf("%s = ", name);
  print(x);
  std::printf("\n");
}

// ---- The worked examples of docs/course-tensors.md, and a saved value ----

void matmul_backward() {
  const Tensor x = tensor({{1.0, 2.0}}).requires_grad_();
  const Tensor w = tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}}).requires_grad_();
  const Tensor y = matmul(x, w);
  y.backward(tensor({{1.0, 0.0, 2.0}}));  // as if later ops had sent back this dy
  show("y", y);
  show("dx", x.grad());
  show("dw", w.grad());
}

void broadcast_backward() {
  const Tensor b = tensor({10.0, 20.0, 30.0}).requires_grad_();
  const Tensor y = ones({2, 3}) + b;
  y.backward(tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}}));
  show("y", y);
  show("db", b.grad());
}

void saved_value() {
  const Tensor w = tensor({2.0}).requires_grad_();
  const Tensor x = tensor({5.0});
  const Tensor y = w * x;  // saves x, since dw = dy * x
  x.fill_(7);
  try {
    y.backward();
  } catch (const AutogradError& error) {
    std::cout << error.what() << '\n';
  }
}

// ---- Part one ----

void a_tensor() {
  const Tensor m = arange(6).view({2, 3});
  const Tensor t = m.transpose();
  std::cout << "m has shape " << m.shape() << " and strides " << m.strides() << '\n';
  std::cout << "t has shape " << t.shape() << " and strides " << t.strides() << '\n';
  show("m", m);
  show("t", t);
  t[2][0] = 99;
  show("m", m);
}

void an_op() {
  const Tensor x = tensor({-1.0, 2.0, 3.0}).requires_grad_();
  const Tensor y = x.relu();
  y.backward(tensor({10.0, 20.0, 30.0}));
  show("y", y);
  show("dx", x.grad());
}

void the_tape() {
  const Tensor x = tensor({1.0, 2.0}).requires_grad_();
  const Tensor h = 3 * x;
  const Tensor loss = (h.square() + h).sum();
  const Trace trace;
  loss.backward();
  std::cout << trace;
  show("dx", x.grad());
}

void a_module() {
  nn::Sequential net{nn::Linear(4, 8), nn::ReLU(), nn::Linear(8, 3)};
  for (const Parameter& p : net.parameters()) std::cout << p.name << ' ' << p.shape() << '\n';
  const Tensor x = randn({5, 4});
  const Trace trace;
  net(x);
  std::cout << trace;
}

void the_update() {
  const Tensor w = tensor(2.0).requires_grad_();
  const Tensor b = tensor(1.0).requires_grad_();
  optim::SGD sgd({w, b}, {.lr = 0.01});
  for (int i = 0; i < 4; ++i) {
    sgd.zero_grad();
    const Tensor loss = (w * 5 + b - 8).square();
    loss.backward();
    std::printf("w = %.3f, b = %.3f, loss = %.3f, dw = %.3f\n", w.item<double>(), b.item<double>(),
                loss.item<double>(), w.grad().item<double>());
    sgd.step();
  }
}

// ---- Part two ----

void instructions() {
  const Tensor x = ones({5, 4});
  const Tensor w = ones({8, 4});
  const Tensor b = ones({8});
  const Trace trace({.instructions = true});
  nn::linear(x, w, b).relu();
  std::cout << trace;
}

// The matmul of learn/matmul.cpp, by Wick's kernel.
void on_the_cpu() {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kSize = 1152;
  const Tensor a = randn({kSize, kSize});
  const Tensor b = randn({kSize, kSize});
  for (const auto& [name, threads] :
       {std::pair("all threads", get_num_threads()), {"one thread", 1}}) {
    set_num_threads(threads);
    std::array<double, 15> seconds{};
    for (double& time : seconds) {
      const Clock::time_point start = Clock::now();
      matmul(a, b);
      time = std::chrono::duration<double>(Clock::now() - start).count();
    }
    std::ranges::sort(seconds);
    const double median = seconds[seconds.size() / 2];
    const double operations = 2.0 * kSize * kSize * kSize;
    std::printf("%-11s %5.1f ms %6.1f GFLOP/s\n", name, median * 1e3, operations / median / 1e9);
  }
}

void on_a_gpu() {
  const Tensor x = tensor({-1.0, 2.0, 3.0}).cuda();
  const Tensor y = (2 * x + 1).relu();  // three kernels are queued, and the host goes on
  show("y", y.cpu());                   // here the host waits for them
}

void fusion() {
  const Tensor x = tensor({-1.0, 2.0, 3.0});
  auto function = compile([&] { return (2 * x + 1).relu(); });
  const Trace trace;
  const Tensor y = function();
  std::cout << trace;
  show("y", y);
}

void attention() {
  const Tensor q = tensor({{1.0, 0.0}, {0.0, 4.0}, {4.0, 0.0}});
  const Tensor k = tensor({{1.0, 0.0}, {0.0, 1.0}, {-1.0, 0.0}});
  const Tensor v = tensor({{10.0}, {20.0}, {30.0}});
  const Tensor scores = matmul(q, k.transpose()) / std::sqrt(2.0);
  const Tensor is_later = ones({3, 3}, {.dtype = DType::bool_}).triu(1);
  const Tensor weights = where(is_later, -INFINITY, scores).softmax(1);
  show("weights", (weights * 100).round() / 100);
  show("y", matmul(weights, v));
  show("fused", nn::scaled_dot_product_attention(q, k, v, {.is_causal = true}));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)()> stops = {{"matrix", matmul_backward},
                                                   {"broadcast", broadcast_backward},
                                                   {"saved", saved_value},
                                                   {"tensor", a_tensor},
                                                   {"op", an_op},
                                                   {"tape", the_tape},
                                                   {"module", a_module},
                                                   {"update", the_update},
                                                   {"cpu", on_the_cpu},
                                                   {"instructions", instructions},
                                                   {"gpu", on_a_gpu},
                                                   {"fusion", fusion},
                                                   {"attention", attention}};
  if (argc != 2 || !stops.contains(argv[1])) {
    std::cerr << "usage: tour STOP, which is one of:";
    for (const auto& stop : stops) std::cerr << ' ' << stop.first;
    std::cerr << '\n';
    return 2;
  }
  stops.at(argv[1])();
} catch (const std::exception& error) {
  std::cerr << "tour: " << error.what() << '\n';
  return 1;
}
