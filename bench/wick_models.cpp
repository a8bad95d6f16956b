// Times a training step of the examples' CNN and GPT, and finds its peak memory. A GPT with a
// longer context, the "transformer", is timed in inference too. Usage: wick_models DEVICE THREADS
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
  time_gpt();
  time_transformer();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
