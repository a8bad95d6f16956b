// Calls one compiled workload a few times on a GPU, for nodes.py to count its graph's nodes.
// Usage: wick_nodes CALLS WORKLOAD [costs]
//
// With `costs`, for costs.py, the emulator measures one more call, whose trace is printed.
//
// A workload is an MLP's step, as in mlp_spec.hpp, or one of these, forward and backward:
//
//   layer_norm:ROWS:FEATURES          softmax:ROWS:FEATURES        batch_norm:BATCH:CHANNELS:SIDE
//   conv:BATCH:CHANNELS:SIDE          3 x 3, with a bias
//   pointwise:BATCH:CHANNELS:SIDE     1 x 1
//   depthwise:BATCH:CHANNELS:SIDE     3 x 3, with a group for each channel
//   embedding:TOKENS:FEATURES         of a batch that is all padding but for one token in 16
//   lstm:STEPS:BATCH:WIDTH            attention:HEADS:LENGTH:FEATURES
//   mask:ELEMENTS                     x[mask], which keeps about half, forward only
//   head:KIND                         a step of a 64-wide MLP that ends in `bce` after a sigmoid,
//                                     `nll` after log_softmax, a `smoothed` cross-entropy, or the
//                                     mean squared error of a batch of `sequences`
//   clip:TENSORS                      clip_grad_norm_ alone
//   gpt:BATCH                         a step of the example's model, with clipping
#include "gpt.hpp"
#include "mlp_step.hpp"

using namespace wick;

namespace {

using Call = std::function<void(int)>;

Call through_function(const std::function<Tensor(const Tensor&)>& function, const Dims& input,
                      const Dims& output) {
  const Tensor x = randn(input).requires_grad_();
  const Tensor dy = randn(output);
  return [=, y = Tensor()](int) mutable {
    x.set_grad({});
    y = function(x);  // kept, or `compile` would leave out the forward pass
    y.backward(dy);
  };
}

Call through(nn::Sequential layer, const Dims& shape) {
  return through_function(
      [=](const Tensor& x) mutable {
        layer.zero_grad();
        return layer(x);
      },
      shape, shape);
}

Call clipping(int64_t count) {
  std::vector<Parameter> parameters;
  for (int64_t i = 0; i < count; ++i) {
    parameters.emplace_back(empty({1 + 100 * i}).requires_grad_());
    parameters.back().set_grad(ones_like(parameters.back()));
  }
  return [=, norm = Tensor()](int) mutable { norm = optim::clip_grad_norm_(parameters, 1); };
}

Call step_with_head(const std::string& kind) {
  nn::Sequential net = bench::make_model(bench::MlpSpec("64-64-64-64-10:1:relu:mse:adam:float32"));
  const auto adam = std::make_shared<optim::Adam>(net.parameters());
  const Tensor x = kind == "sequences" ? randn({20, 50, 64}) : randn({1000, 64});
  const Tensor labels = randint(0, 10, {1000});
  const Tensor targets = kind == "sequences" ? rand({20, 50, 10}) : rand({1000, 10});
  return [=, loss = Tensor()](int) mutable {
    adam->zero_grad();
    loss = kind == "bce"        ? nn::binary_cross_entropy(net(x).sigmoid(), targets)
           : kind == "nll"      ? nn::nll_loss(net(x).log_softmax(1), labels)
           : kind == "smoothed" ? nn::cross_entropy(net(x), labels, {.label_smoothing = 0.1})
                                : nn::mse_loss(net(x), targets);
    loss.backward();
    adam->step();
  };
}

Call gpt_step(int64_t batch) {
  const auto model = std::make_shared<gpt::Model>(gpt::Config{.vocabulary = 96});
  const auto adam = std::make_shared<optim::AdamW>(model->parameters());
  const Tensor text = randint(0, 96, {batch, model->config.context + 1});
  return [=](int) {
    adam->zero_grad();
    model->loss(text).backward();
    optim::clip_grad_norm_(model->parameters(), 1);
    adam->step();
  };
}

Call workload(const std::string& name) {
  const std::vector<std::string> fields = bench::split(name, ':');
  const std::string& kind = fields.at(0);
  const auto n = [&](size_t i) -> int64_t { return std::stoll(fields.at(i + 1)); };
  if (kind == "layer_norm") return through({nn::LayerNorm(n(1))}, {n(0), n(1)});
  if (kind == "softmax") return through({nn::Softmax(1)}, {n(0), n(1)});
  if (kind == "batch_norm") return through({nn::BatchNorm2d(n(1))}, {n(0), n(1), n(2), n(2)});
  if (kind == "conv") {
    return through({nn::Conv2d(n(1), n(1), 3, {.padding = 1})}, {n(0), n(1), n(2), n(2)});
  }
  if (kind == "pointwise") return through({nn::Conv2d(n(1), n(1), 1)}, {n(0), n(1), n(2), n(2)});
  if (kind == "depthwise") {
    return through({nn::Conv2d(n(1), n(1), 3, {.padding = 1, .groups = n(1)})},
                   {n(0), n(1), n(2), n(2)});
  }
  if (kind == "embedding") {
    const Tensor tokens = where(arange(n(0)) % 16 == 0, randint(1, 100, {n(0)}), 0);
    return through_function([=](const Tensor& w) { return nn::embedding(tokens, w, 0); },
                            {100, n(1)}, {n(0), n(1)});
  }
  if (kind == "lstm") {
    const Dims shape{n(0), n(1), n(2)};
    return through_function(
        [lstm = nn::LSTM(n(2), n(2))](const Tensor& x) mutable {
          lstm.zero_grad();
          return lstm(x).output;
        },
        shape, shape);
  }
  if (kind == "attention") {
    return through_function(
        [](const Tensor& x) { return nn::scaled_dot_product_attention(x[0], x[1], x[2]); },
        {3, n(0), n(1), n(2)}, {n(0), n(1), n(2)});
  }
  if (kind == "mask") return [x = randn({n(0)}), y = Tensor()](int) mutable { y = x[x > 0]; };
  if (kind == "head") return step_with_head(fields.at(1));
  if (kind == "clip") return clipping(n(0));
  if (kind == "gpt") return gpt_step(n(0));
  return [step = std::make_shared<bench::MlpStep>(name), loss = Tensor()](int i) mutable {
    loss = (*step)(i);
  };
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: wick_nodes CALLS WORKLOAD [costs]");
  set_current_device(Device::cuda());
  const auto call = compile(workload(argv[2]));
  const int calls = std::stoi(argv[1]);
  for (int i = 0; i < calls; ++i) call(i);
  if (argc == 3) return 0;
  synchronize();
  setenv("WICK_EMULATOR_COSTS", "1", 1);
  const Trace trace;
  call(calls);
  synchronize();
  std::cout << trace;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
