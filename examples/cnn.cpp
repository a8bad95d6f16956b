// Trains the convolutional network of cnn.hpp on Fashion-MNIST.
#include "cnn.hpp"

#include <CLI/CLI.hpp>
#include <iomanip>

using namespace wick;

namespace {

void run(const std::string& folder, int epochs, bool eager) {
  const auto [train, test] = data::fashion_mnist(folder);
  nn::Sequential net = make_cnn();
  optim::Adam adam(net.parameters(), {.lr = 2e-3});
  optim::CosineAnnealingLR schedule(adam, {.T_max = epochs});

  std::function<Tensor(const Tensor&, const Tensor&)> step = [&](const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    Tensor loss = nn::cross_entropy(net(x.unsqueeze(1)), y);  // one channel: grey
    loss.backward();
    adam.step();
    return loss;
  };
  if (!eager) step = compile(step);

  for (int epoch = 1; epoch <= epochs; ++epoch) {
    auto batches = data::progress(train.batches(128, {.shuffle = true}),
                                  {.label = "epoch " + std::to_string(epoch)});
    for (auto [x, y] : batches) batches.show("loss", step(x, y));
    schedule.step();
  }

  net.eval();  // no dropout, and batch norm uses its running statistics
  const NoGradGuard no_grad;
  Tensor right = tensor(0);
  for (auto [x, y] : test.batches(500)) right += (net(x.unsqueeze(1)).argmax(1) == y).sum();
  std::cout << "test accuracy " << std::fixed << std::setprecision(4)
            << right.item<double>() / static_cast<double>(test.size()) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  std::string device = "best";
  std::string folder = "/usr/share/datasets/fashion-mnist";
  int epochs = 3;
  uint64_t seed = 0;
  bool eager = false;
  CLI::App app("Trains a convolutional network on Fashion-MNIST.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", device, "cpu, cuda, cuda:N, remote:HOST:PORT or best");
  app.add_option("--data", folder, "Folder with the IDX files of Fashion-MNIST or MNIST");
  app.add_option("--epochs", epochs, "Passes over the training images")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("--seed", seed, "For the first weights, the shuffling and dropout");
  app.add_flag("--eager", eager, "Run the step op by op, without wick::compile");
  CLI11_PARSE(app, argc, argv);

  manual_seed(seed);
  const DeviceGuard guard(Device::parse(device));
  run(folder, epochs, eager);
} catch (const std::exception& error) {
  std::cerr << "cnn: " << error.what() << '\n';
  return 1;
}
