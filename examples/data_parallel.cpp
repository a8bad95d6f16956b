// The network of fashion_mnist.cpp, trained by several processes that share each batch.
//
//   mpirun -n 2 data_parallel                               two ranks, with 64 images each a step
//   mpirun -n 2 data_parallel --checkpoint run.safetensors  kill any rank; the same command resumes
//   data_parallel                                           one rank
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
  std::string checkpoint;
  std::string save;
};

// Unless the name picks a GPU by number, each rank takes one by its local rank.
Device choose_device(const std::string& name) {
  const bool takes_turns = name == "best" || (name == "cuda" && cuda::is_available());
  return takes_turns ? distributed::local_device() : Device::parse(name);
}

void train_on(const data::Dataset& train, nn::Sequential& net, const Flags& flags) {
  optim::Adam adam(net.parameters(), {.lr = 1e-3});
  const distributed::DataParallel parallel(net, adam);
  const auto step = compile([&](const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    Tensor loss = nn::cross_entropy(net(x.flatten(1)), y);
    loss.backward();
    parallel.step(x.size(0));
    return loss;
  });

  // Every rank makes these calls, but only rank 0 writes the file and draws the bar.
  data::Position position;
  const data::Checkpoint checkpoint(flags.checkpoint,
                                    {{"model", net}, {"optimizer", adam}, {"position", position}});
  const bool checkpoints = !flags.checkpoint.empty();
  if (checkpoints && checkpoint.resume() && distributed::rank() == 0) {
    std::cout << "resumed from " << flags.checkpoint << " after epoch " << position.epoch << '\n';
  }

  while (position.epoch < flags.epochs) {
    auto batches = data::progress(
        train.batches(128, distributed::share({.shuffle = true, .position = &position})),
        {.label = "epoch " + std::to_string(position.epoch + 1)});
    for (auto [x, y] : batches) batches.show("loss", step(x, y));
    if (checkpoints) checkpoint.save();
  }
}

void run(const Flags& flags) {
  distributed::init();
  const bool is_first = distributed::rank() == 0;
  if (is_first && !flags.save.empty()) require_writable(flags.save);
  manual_seed(flags.seed);
  const DeviceGuard guard(choose_device(flags.device));

  nn::Sequential net{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                     nn::Linear(128, 10)};
  const auto [train, test] = data::fashion_mnist(flags.data);
  if (is_first) {
    std::cout << train.size() << " training images, world size " << distributed::world_size()
              << ", rank 0 on " << current_device() << '\n';
  }
  train_on(train, net, flags);
  if (!is_first) return;  // every rank has the same weights, so one is enough to test them

  if (!flags.save.empty()) save_safetensors(flags.save, net.state_dict());
  const NoGradGuard no_grad;
  const Tensor right = net(test.x.flatten(1)).argmax(1) == test.y;
  const auto accuracy = right.to(DType::float64).mean().item<double>();
  std::cout << "test accuracy " << std::fixed << std::setprecision(4) << accuracy << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Trains an MLP on Fashion-MNIST, in as many processes as mpirun starts.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", flags.device, "cpu, cuda (a GPU each), cuda:N, or the best there is");
  app.add_option("--data", flags.data, "Folder with the IDX files of Fashion-MNIST or MNIST");
  app.add_option("--epochs", flags.epochs, "Passes over the training images")
      ->check(CLI::Range(0, 1'000'000));
  app.add_option("--seed", flags.seed, "For the first weights and the shuffling");
  app.add_option("--checkpoint", flags.checkpoint, "Save here after each epoch, and resume");
  app.add_option("--save", flags.save, "Save the weights at the end (safetensors)");
  CLI11_PARSE(app, argc, argv);

  try {
    require_distinct_files({flags.checkpoint, flags.save});
    run(flags);
  } catch (const std::exception& error) {
    std::cerr << "data_parallel: " + std::string(error.what()) + "\n";  // one write keeps it whole
    return 1;
  }
}
