// Times one training step of an MLP in Wick, eager and compiled, for each workload.
// Usage: wick_step DEVICE THREADS WORKLOAD...
#include <wick/wick.hpp>

#include "mlp_spec.hpp"
#include "timing.hpp"

using namespace wick;

namespace {

nn::Sequential make_model(const bench::MlpSpec& spec) {
  nn::Sequential net;
  for (size_t i = 1; i < spec.widths.size(); ++i) {
    net.append(nn::Linear(spec.widths[i - 1], spec.widths[i]));
    if (i + 1 == spec.widths.size()) break;
    if (spec.activation == "relu") net.append(nn::ReLU());
    if (spec.activation == "tanh") net.append(nn::Tanh());
    if (spec.activation == "sigmoid") net.append(nn::Sigmoid());
    if (spec.activation == "gelu") net.append(nn::GELU());
  }
  return net;
}

std::unique_ptr<optim::Optimizer> make_optimizer(const std::string& name, const nn::Module& net) {
  if (name == "sgd")
    return std::make_unique<optim::SGD>(net.parameters(),
                                        optim::SGDOptions{.lr = 1e-3, .momentum = 0.9});
  if (name == "rmsprop")
    return std::make_unique<optim::RMSprop>(net.parameters(), optim::RMSpropOptions{.lr = 1e-3});
  return std::make_unique<optim::Adam>(net.parameters());
}

void time_step(const std::string& workload) {
  const bench::MlpSpec spec(workload);
  nn::Sequential net = make_model(spec);
  const auto optimizer = make_optimizer(spec.optimizer, net);
  std::vector<Tensor> xs;
  std::vector<Tensor> ys;
  for (int i = 0; i < bench::kBatches; ++i) {
    xs.push_back(randn({spec.batch, spec.widths.front()}));
    ys.push_back(spec.is_regression ? randn({spec.batch, spec.widths.back()})
                                    : randint(0, spec.widths.back(), {spec.batch}));
  }

  const auto step = [&](int i) {
    const Tensor& x = xs[i % bench::kBatches];
    const Tensor& y = ys[i % bench::kBatches];
    const AutocastGuard autocast(spec.is_bfloat16);
    optimizer->zero_grad();
    Tensor loss = spec.is_regression ? nn::mse_loss(net(x), y) : nn::cross_entropy(net(x), y);
    loss.backward();
    optimizer->step();
    return loss;
  };
  const auto times = bench::microseconds_per_call({step, compile(step)}, [] { synchronize(); });
  std::cout << workload << "\teager\t" << times[0] << '\n';
  std::cout << workload << "\tcompiled\t" << times[1] << '\n';

  // A new compiled function has no plans yet, so this step includes the making of one.
  const auto start = std::chrono::steady_clock::now();
  compile(step)(0);
  synchronize();
  const std::chrono::duration<double, std::micro> first = std::chrono::steady_clock::now() - start;
  std::cout << workload << "\tfirst call\t" << first.count() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("usage: wick_step DEVICE THREADS WORKLOAD...");
  set_current_device(Device::parse(argv[1]));
  set_num_threads(std::stoi(argv[2]));
  for (int i = 3; i < argc; ++i) time_step(argv[i]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
