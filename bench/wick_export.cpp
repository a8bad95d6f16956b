// Times what export_c writes beside Frozen::run, on one thread: wick_export FOLDER
//
// The C is compiled by `cc -O3 -march=native`, with no fast-math, and stays in the folder.
#include <dlfcn.h>

#include <cstdio>
#include <filesystem>
#include <wick/wick.hpp>

#include "timing.hpp"

using namespace wick;

namespace {

void compare(const std::string& folder, const std::string& name, const char* title,
             nn::Sequential net, const Dims& shape) {
  net.eval();
  const Tensor x = randn(shape);
  Frozen frozen = freeze(net, x);
  const std::string stem = folder + "/" + name;
  export_c(stem + ".c", net, x);
  const std::string command =
      "echo 'const long scratch_bytes = sizeof(" + name + "_scratch);' | cat '" + stem +
      ".c' - | cc -std=c99 -O3 -march=native -shared -fPIC -x c - -lm -o '" + stem + ".so'";
  if (std::system(command.c_str()) != 0) throw std::runtime_error("cc failed");
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  using Run = bool (*)(const float*, float*, void*);
  const auto run = reinterpret_cast<Run>(dlsym(library, (name + "_run").c_str()));
  const long bytes = *static_cast<const long*>(dlsym(library, "scratch_bytes"));

  std::vector<float> scratch(bytes / 4 + 1);
  std::vector<float> y(frozen.output<float>(0).size());
  const float* input = frozen.input<float>(0).data();
  const auto times =
      bench::microseconds_per_call({[&](int) { run(input, y.data(), scratch.data()); },
                                    [&](int) { std::ignore = frozen.run(); }},
                                   [] {});
  for (size_t i = 0; i < y.size(); ++i) {
    if (!(std::abs(y[i] - frozen.output<float>(0)[i]) < 1e-4))
      throw std::runtime_error("the two disagree");
  }
  std::printf("| %s | %.3g µs | %.3g µs | %.2f | %ld B |\n", title, times[0], times[1],
              times[0] / times[1], bytes);
}

nn::Sequential mlp(const std::vector<int64_t>& widths, const auto& activation) {
  nn::Sequential net;
  for (size_t i = 1; i < widths.size(); ++i) {
    net.append(nn::Linear(widths[i - 1], widths[i]));
    if (i + 1 < widths.size()) net.append(std::decay_t<decltype(activation)>());
  }
  return net;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: wick_export FOLDER");
  const std::string folder = std::filesystem::absolute(argv[1]).string();
  manual_seed(0);
  std::puts("| Model | As C | Frozen | C / frozen | Scratch |\n|---|---|---|---|---|");
  compare(folder, "policy", "12-64-64-4, ReLU", mlp({12, 64, 64, 4}, nn::ReLU()), {1, 12});
  compare(folder, "smooth", "12-64-64-4, tanh", mlp({12, 64, 64, 4}, nn::Tanh()), {1, 12});
  compare(folder, "odd", "37-100-51-7, ReLU", mlp({37, 100, 51, 7}, nn::ReLU()), {1, 37});
  compare(folder, "mnist", "784-256-128-10, ReLU", mlp({784, 256, 128, 10}, nn::ReLU()), {1, 784});
  compare(folder, "batch", "The same on 32 rows", mlp({784, 256, 128, 10}, nn::ReLU()), {32, 784});
  compare(folder, "cnn", "CNN of 16 and 32 channels, on 28 × 28",
          {nn::Conv2d(1, 16, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
           nn::Conv2d(16, 32, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
           nn::Linear(32 * 7 * 7, 10)},
          {1, 1, 28, 28});
  compare(folder, "transformer", "Transformer, 2 layers of 64, on 32 tokens",
          {nn::TransformerEncoder(64, 4, 2, {.dim_feedforward = 256}), nn::Linear(64, 10)},
          {1, 32, 64});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "wick_export: " << error.what() << '\n';
  return 1;
}
