// Times single ops in Wick. torch_ops.py has the same rows under the same names.
// Usage: wick_ops DEVICE THREADS
#include <wick/wick.hpp>

#include "timing.hpp"

using namespace wick;

namespace {

void row(const std::string& name, const std::function<void()>& op) {
  const double time = bench::microseconds_per_call({[&](int) { op(); }}, [] { synchronize(); })[0];
  std::cout << name << '\t' << time << '\n';
}

void streaming_ops() {
  const Tensor a = randn({1024, 1024});
  const Tensor b = randn({1024, 1024});
  const Tensor bias = randn({1024});
  const Tensor column = randn({1024, 1});
  row("add 1024x1024", [&] { a + b; });
  row("add a row", [&] { a + bias; });
  row("multiply by a column", [&] { a* column; });
  row("exp", [&] { a.exp(); });
  row("tanh", [&] { a.tanh(); });
  row("transposed copy", [&] { a.transpose().contiguous(); });
  row("sum, first axis", [&] { a.sum(0); });
  row("sum, last axis", [&] { a.sum(1); });
  row("softmax", [&] { a.softmax(1); });

  // Both sizes are past most caches, so that their times can be compared.
  for (const int64_t millions : {10, 100}) {
    const Tensor x = rand({millions * 1'000'000});
    const std::string size = std::to_string(millions) + "M";
    row("copy " + size, [&] { x.clone(); });
    row("exp " + size, [&] { x.exp(); });
    row("sum " + size, [&] { x.sum(); });
  }
}

// The three loops of the definition, in the order that reads memory along its rows.
void plain_loop(const std::vector<float>& a, const std::vector<float>& b, std::vector<float>& c,
                int64_t n) {
  std::fill(c.begin(), c.end(), 0.0F);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t k = 0; k < n; ++k) {
      for (int64_t j = 0; j < n; ++j) c[i * n + j] += a[i * n + k] * b[k * n + j];
    }
  }
}

void products() {
  for (const int64_t n : {512, 1024}) {
    const Tensor a = randn({n, n});
    const Tensor b = randn({n, n});
    const std::string name = "matmul " + std::to_string(n);
    row(name, [&] { matmul(a, b); });
    if (!current_device().is_cpu()) continue;
    const int threads = get_num_threads();
    set_num_threads(1);
    row(name + ", one thread", [&] { matmul(a, b); });
    set_num_threads(threads);
    const std::vector<float> left = a.to_vector<float>();
    const std::vector<float> right = b.to_vector<float>();
    std::vector<float> result(left.size());
    row(name + ", plain loop", [&] { plain_loop(left, right, result, n); });
  }
  for (const Dims& s :
       {Dims{8, 16, 16, 16}, Dims{16, 64, 64, 64}, Dims{32, 128, 128, 128}, Dims{8, 256, 512, 128},
        Dims{4, 512, 512, 512}, Dims{2, 1024, 1024, 1024}}) {
    const Tensor a = randn({s[0], s[1], s[2]});
    const Tensor b = randn({s[0], s[2], s[3]});
    row("bmm " + to_string(s), [&] { bmm(a, b); });
  }
}

// Taking a sequence apart, as a recurrent network does, and passing the gradients back.
void pieces() {
  const Tensor x = randn({2000, 32, 64}).requires_grad_();
  const auto there_and_back = [&](const std::vector<Tensor>& parts) {
    grad(parts, {x}, {.grad_outputs = std::vector(parts.size(), ones_like(parts[0]))});
  };
  row("2000 pieces by split, and backward", [&] { there_and_back(x.split(1)); });
  row("2000 pieces by unbind, and backward", [&] { there_and_back(x.unbind()); });
  row("2000 pieces by x[t], and backward", [&] {
    std::vector<Tensor> parts(x.size(0));
    for (int64_t t = 0; t < x.size(0); ++t) parts[t] = x[t];
    there_and_back(parts);
  });
}

void transfers(Device device) {
  for (const int64_t n : {512, 1024}) {
    const Tensor far = randn({n, n});
    const Tensor host = far.cpu();
    row("to device " + std::to_string(n), [&] { host.to(device); });
    row("to host " + std::to_string(n), [&] { far.cpu(); });
    row("there and back " + std::to_string(n), [&] { host.to(device).cpu(); });
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: wick_ops DEVICE THREADS");
  set_current_device(Device::parse(argv[1]));
  set_num_threads(std::stoi(argv[2]));
  streaming_ops();
  products();
  pieces();
  if (!current_device().is_cpu()) transfers(current_device());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
