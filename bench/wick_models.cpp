// Times whole models: a training step, its peak memory, and inference.
// Usage: wick_models DEVICE THREADS MODEL...
//
// A model is one of these, with numbers for the capitals. The peers' scripts build the same ones.
//
//   cnn:BATCH                                     the example's, on 28 x 28 images
//   mlp:WIDTH:DEPTH:BATCH                         ReLU, 10 classes
//   resnet:WIDTH:BLOCKS:SIDE:BATCH                each block after the first doubles the width
//   transformer:CONTEXT:WIDTH:HEADS:LAYERS:BATCH  the example's GPT, with 96 tokens
//   physics:WIDTH:DEPTH:BATCH                     tanh, trained on its own second derivative
//
// Those of everyday_models.hpp are only trained. Inference is on the whole batch, except that the
// CNNs take one image.
#include "cnn.hpp"
#include "everyday_models.hpp"
#include "gpt.hpp"
#include "mlp_spec.hpp"
#include "timing.hpp"

using namespace wick;

namespace {

using Call = std::function<void(int)>;

void time_step(const std::string& name, const nn::Module& model,
               const std::function<Tensor()>& loss) {
  optim::Adam adam(model.parameters());
  const auto step = [&](int) {
    adam.zero_grad();
    loss().backward();
    adam.step();
  };
  step(0);
  std::vector<Call> steps = {step, compile(step)};
  const auto times = bench::microseconds_per_call(steps, [] { synchronize(); });
  // Compiled goes first and is then dropped, so that eager mode is not charged for its arena.
  for (const char* mode : {"compiled", "eager"}) {
    adam.zero_grad();
    reset_peak_memory();
    steps.back()(0);
    steps.pop_back();
    std::cout << name << " step\t" << mode << '\t' << times[steps.size()] << '\n';
    std::cout << name << " memory\t" << mode << '\t' << memory_stats().peak_bytes << '\n';
  }
}

void time_inference(const std::string& name, nn::Module& model, const Tensor& x) {
  model.eval();
  const NoGradGuard no_grad;
  Tensor y;  // kept, or `compile` would leave out all the work
  const auto infer = [&](int) { y = model(x); };
  const auto times = bench::microseconds_per_call({infer, compile(infer)}, [] { synchronize(); });
  std::cout << name << " inference\teager\t" << times[0] << '\n';
  std::cout << name << " inference\tcompiled\t" << times[1] << '\n';

  // A frozen function has one thread, so it is timed only where its peers have too.
  if (get_num_threads() > 1 || !x.device().is_cpu()) return;
  Frozen frozen = freeze(model, x);
  const double time =
      bench::microseconds_per_call({[&](int) { std::ignore = frozen.run(); }}, [] {})[0];
  std::cout << name << " inference\tfrozen\t" << time << '\n';
}

void time_classifier(const std::string& name, nn::Sequential net, const Dims& shape) {
  const Tensor x = rand(shape);
  const Tensor y = randint(0, 10, {shape[0]});
  time_step(name, net, [&] { return nn::cross_entropy(net(x), y); });
  time_inference(name, net, shape.size() == 4 ? x.narrow(0, 0, 1) : x);
}

template <class Activation>
nn::Sequential make_mlp(int64_t in, int64_t width, int64_t depth, int64_t out) {
  nn::Sequential net;
  for (int64_t i = 0; i < depth; ++i) {
    net.append(nn::Linear(i == 0 ? in : width, width));
    net.append(Activation());
  }
  net.append(nn::Linear(width, out));
  return net;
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

nn::Sequential make_resnet(int64_t width, int64_t blocks) {
  nn::Sequential net{normed_convolution(3, width, 3, 1), nn::ReLU(), Residual(width, width)};
  for (int64_t i = 1; i < blocks; ++i, width *= 2) net.append(Residual(width, 2 * width));
  net.append(nn::Sequential{nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(width, 10)});
  return net;
}

void time_transformer(const std::string& name, const gpt::Config& config, int64_t batch) {
  gpt::Model model(config);
  const Tensor text = randint(0, config.vocabulary, {batch, config.context + 1});
  time_step(name, model, [&] { return model.loss(text); });
  time_inference(name, model, text.slice(1, {.stop = -1}));
}

// The loss is the mean square of u'' + u.
void time_physics(const std::string& name, nn::Sequential net, int64_t batch) {
  const Tensor points = rand({batch, 1});
  time_step(name, net, [&] {
    const Tensor x = points.detach().requires_grad_();
    const auto derivative = [&](const Tensor& y) {
      return grad(y.sum(), {x}, {.create_graph = true})[0];
    };
    const Tensor u = net(x);
    return (derivative(derivative(u)) + u).square().mean();
  });
}

void time_model(const std::string& name) {
  const std::vector<std::string> fields = bench::split(name, ':');
  const std::string& kind = fields.at(0);
  const auto n = [&](size_t i) -> int64_t { return std::stoll(fields.at(i + 1)); };
  if (kind == "cnn") {
    time_classifier(name, make_cnn(), {n(0), 1, 28, 28});
  } else if (kind == "mlp") {
    time_classifier(name, make_mlp<nn::ReLU>(n(0), n(0), n(1), 10), {n(2), n(0)});
  } else if (kind == "resnet") {
    time_classifier(name, make_resnet(n(0), n(1)), {n(3), 3, n(2), n(2)});
  } else if (kind == "transformer") {
    time_transformer(name, {96, n(0), n(1), n(2), n(3)}, n(4));
  } else if (kind == "physics") {
    time_physics(name, make_mlp<nn::Tanh>(1, n(0), n(1), 1), n(2));
  } else if (const auto model = bench::everyday_model(kind, n)) {
    time_step(name, model->parts, model->loss);
  } else {
    throw std::invalid_argument("'" + name + "' is not a model");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("usage: wick_models DEVICE THREADS MODEL...");
  set_current_device(Device::parse(argv[1]));
  set_num_threads(std::stoi(argv[2]));
  for (int i = 3; i < argc; ++i) time_model(argv[i]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
