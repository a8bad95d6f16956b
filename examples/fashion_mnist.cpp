// Trains a 784-256-128-10 network to tell ten kinds of clothing apart.
//
//   fashion_mnist --save mlp.safetensors        train, then save weights that PyTorch can load
//   fashion_mnist --load mlp.safetensors        test saved weights, Wick's or PyTorch's
//   fashion_mnist --checkpoint run.safetensors  kill it at any time; the same command resumes
#include <CLI/CLI.hpp>
#include <iomanip>
#include <iostream>
#include <wick/wick.hpp>

using namespace wick;

namespace {

struct Flags {
  std::string device = "best";
  std::string data = "/usr/share/datasets/fashion-mnist";
  int64_t epochs = 5;
  uint64_t seed = 0;
  bool eager = false;
  std::string checkpoint;
  int64_t checkpoint_every = 200;
  std::string load;
  std::string save;
  std::string plot;
};

void train_on(const data::Dataset& train, nn::Sequential& net, const Flags& flags) {
  optim::Adam adam(net.parameters(), {.lr = 1e-3});
  const auto step = [&](const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    Tensor loss = nn::cross_entropy(net(x.flatten(1)), y);
    loss.backward();
    adam.step();
    return loss;
  };
  const auto compiled_step = compile(step);

  data::Position position;
  data::Curve curve("loss");
  const data::Checkpoint checkpoint(
      flags.checkpoint,
      {{"model", net}, {"optimizer", adam}, {"position", position}, {"curve", curve}});
  const bool checkpoints = !flags.checkpoint.empty();
  if (checkpoints && checkpoint.resume()) {
    std::cout << "resumed from " << flags.checkpoint << " after step " << curve.steps() << '\n';
  }

  while (position.epoch < flags.epochs) {
    auto batches = data::progress(train.batches(128, {.shuffle = true, .position = &position}),
                                  {.label = "epoch " + std::to_string(position.epoch + 1)});
    for (auto [x, y] : batches) {
      const Tensor loss = flags.eager ? step(x, y) : compiled_step(x, y);
      batches.show("loss", loss);
      curve.add(loss);
      if (checkpoints && curve.steps() % flags.checkpoint_every == 0) checkpoint.save();
    }
    if (checkpoints) checkpoint.save();
  }

  std::cout << curve;
  if (!flags.plot.empty()) curve.save_svg(flags.plot);
}

void run(const Flags& flags) {
  if (!flags.save.empty()) require_writable(flags.save);
  if (!flags.plot.empty()) require_writable(flags.plot);
  manual_seed(flags.seed);
  const DeviceGuard guard(Device::parse(flags.device));

  nn::Sequential net{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                     nn::Linear(128, 10)};
  if (!flags.load.empty()) net.load_state_dict(load_safetensors(flags.load));

  const auto [train, test] = data::fashion_mnist(flags.data);
  std::cout << train.size() << " training and " << test.size() << " test images, on "
            << current_device() << '\n';
  if (flags.epochs > 0) train_on(train, net, flags);
  if (!flags.save.empty()) save_safetensors(flags.save, net.state_dict());

  const NoGradGuard no_grad;
  const Tensor right = net(test.x.flatten(1)).argmax(1) == test.y;
  const auto accuracy = right.to(DType::float64).mean().item<double>();
  std::cout << "test accuracy " << std::fixed << std::setprecision(4) << accuracy << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Trains an MLP on Fashion-MNIST.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", flags.device, "cpu, cuda, cuda:N, remote:HOST:PORT or best");
  app.add_option("--data", flags.data, "Folder with the IDX files of Fashion-MNIST or MNIST");
  app.add_option("--epochs", flags.epochs, "Passes over the training images; 0 after --load")
      ->check(CLI::Range(0, 1'000'000));
  app.add_option("--seed", flags.seed, "For the first weights and the shuffling");
  app.add_flag("--eager", flags.eager, "Run the step op by op, without wick::compile");
  app.add_option("--checkpoint", flags.checkpoint, "Save the run here, and resume from it");
  app.add_option("--checkpoint-every", flags.checkpoint_every, "Steps between checkpoints")
      ->check(CLI::Range(1, 1'000'000'000));
  app.add_option("--load", flags.load, "Start from these weights (safetensors)");
  app.add_option("--save", flags.save, "Save the weights at the end (safetensors)");
  app.add_option("--plot", flags.plot, "Save the loss curve (SVG)");
  CLI11_PARSE(app, argc, argv);
  if (app.count("--load") > 0 && app.count("--epochs") + app.count("--checkpoint") == 0)
    flags.epochs = 0;

  try {
    require_distinct_files({flags.checkpoint, flags.save, flags.plot});
    require_distinct_files({flags.load, flags.plot});
    run(flags);
  } catch (const std::exception& error) {
    std::cerr << "fashion_mnist: " << error.what() << '\n';
    return 1;
  }
}
