// Times a training step of the examples' CNN and GPT, of a residual CNN and of a GPT with a longer
// context, the "transformer", and finds its peak memory. The last two are timed in inference too.
// Usage: wick_models DEVICE THREADS
#include "../examples/cnn.hpp"
#include "../examples/gpt.hpp"
#include "timing.hpp"

using namespace wick;

namespace {

void report(const std::string& name, const nn::Module& model, const std::function<Tensor()>& loss) {
  optim::Adam adam(model.parameters());
  const auto step = [&](int) {
    adam.zero_grad();
    loss().backward();
    adam.step();
  };
  step(0);
  std::vector<std::function<void(int)>> steps = {step, compile(step)};
  const auto times = bench::microseconds_per_call(steps, [] { synchronize(); });
  // Compiled goes first and is then dropped, so that eager mode is not charged for its arena.
  for (const char* mode : {"compiled", "eager"}) {
    reset_peak_memory();
    steps.back()(0);
    steps.pop_back();
    std::cout << name << '\t' << mode << '\t' << times[steps.size()] << '\n';
    std::cout << name << " memory\t" << mode << '\t' << memory_stats().peak_bytes << '\n';
  }
}

void time_cnn() {
  nn::Sequential net = make_cnn();
  const Tensor x = rand({128, 1, 28, 28});
  const Tensor y = randint(0, 10, {128});
  report("cnn", net, [&] { return nn::cross_entropy(net(x), y); });
}

nn::Sequential normed_convolution(int64_t in, int64_t out, int64_t size, int64_t stride) {
  return {nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .bias = false}),
          nn::BatchNorm2d(out)};
}

// A block that doubles the channels also halves the height and the width.
struct Residual : nn::Module {
  Residual(int64_t in, int64_t out)
      : first(add("first", normed_convolution(in, out, 3, out / in))),
        second(add("second", normed_convolution(out, out, 3, 1))),
        skip(add("skip", in == out ? nn::Sequential() : normed_convolution(in, out, 1, 2))) {}

  Tensor forward(const Tensor& x) override { return (second(first(x).relu()) + skip(x)).relu(); }

  Module& first;
  Module& second;
  Module& skip;
};

void time_resnet() {
  nn::Sequential net{normed_convolution(3, 32, 3, 1),
                     nn::ReLU(),
                     Residual(32, 32),
                     Residual(32, 64),
                     Residual(64, 128),
                     nn::AdaptiveAvgPool2d(1),
                     nn::Flatten(),
                     nn::Linear(128, 10)};
  const Tensor x = rand({32, 3, 32, 32});
  const Tensor y = randint(0, 10, {32});
  report("resnet", net, [&] { return nn::cross_entropy(net(x), y); });

  net.eval();
  const NoGradGuard no_grad;
  const Tensor image = rand({1, 3, 32, 32});
  Tensor logits;
  const auto infer = [&](int) { logits = net(image); };
  const auto times = bench::microseconds_per_call({infer, compile(infer)}, [] { synchronize(); });
  std::cout << "resnet, one image\teager\t" << times[0] << '\n';
  std::cout << "resnet, one image\tcompiled\t" << times[1] << '\n';
}

void time_gpt() {
  gpt::Model model({.vocabulary = 96});
  const Tensor text = randint(0, 96, {16, model.config.context + 1});
  report("gpt", model, [&] { return model.loss(text); });
}

void time_transformer() {
  gpt::Model model({.vocabulary = 96, .context = 384, .width = 192, .heads = 6, .layers = 3});
  const Tensor text = randint(0, 96, {4, model.config.context + 1});
  report("transformer", model, [&] { return model.loss(text); });

  const NoGradGuard no_grad;
  const Tensor tokens = text.slice(1, {.stop = -1});
  Tensor logits;  // kept, or `compile` would leave out all the work
  const auto infer = [&](int) { logits = model(tokens); };
  const auto times = bench::microseconds_per_call({infer, compile(infer)}, [] { synchronize(); });
  std::cout << "transformer inference\teager\t" << times[0] << '\n';
  std::cout << "transformer inference\tcompiled\t" << times[1] << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: wick_models DEVICE THREADS");
  set_current_device(Device::parse(argv[1]));
  set_num_threads(std::stoi(argv[2]));
  time_cnn();
  time_resnet();
  time_gpt();
  time_transformer();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
