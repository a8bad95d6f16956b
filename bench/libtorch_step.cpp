// The step of wick_step.cpp in PyTorch's C++ front end, on the CPU. run.py builds it.
// Usage: libtorch_step THREADS WORKLOAD...
#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <iostream>

#include "mlp_spec.hpp"
#include "timing.hpp"

namespace {

torch::nn::Sequential make_model(const bench::MlpSpec& spec) {
  torch::nn::Sequential net;
  for (size_t i = 1; i < spec.widths.size(); ++i) {
    net->push_back(torch::nn::Linear(spec.widths[i - 1], spec.widths[i]));
    if (i + 1 == spec.widths.size()) break;
    if (spec.activation == "relu") net->push_back(torch::nn::ReLU());
    if (spec.activation == "tanh") net->push_back(torch::nn::Tanh());
    if (spec.activation == "sigmoid") net->push_back(torch::nn::Sigmoid());
    if (spec.activation == "gelu") net->push_back(torch::nn::GELU());
  }
  return net;
}

std::unique_ptr<torch::optim::Optimizer> make_optimizer(const std::string& name,
                                                        const std::vector<torch::Tensor>& weights) {
  using namespace torch::optim;
  if (name == "sgd") return std::make_unique<SGD>(weights, SGDOptions(1e-3).momentum(0.9));
  if (name == "rmsprop") return std::make_unique<RMSprop>(weights, RMSpropOptions(1e-3));
  return std::make_unique<Adam>(weights);
}

double time_step(const bench::MlpSpec& spec) {
  torch::nn::Sequential net = make_model(spec);
  const auto optimizer = make_optimizer(spec.optimizer, net->parameters());
  std::vector<torch::Tensor> xs;
  std::vector<torch::Tensor> ys;
  for (int i = 0; i < bench::kBatches; ++i) {
    xs.push_back(torch::randn({spec.batch, spec.widths.front()}));
    ys.push_back(spec.is_regression
                     ? torch::randn({spec.batch, spec.widths.back()})
                     : torch::randint(spec.widths.back(), {spec.batch}, torch::kInt64));
  }
  const auto step = [&](int i) {
    const torch::Tensor& y = ys[i % bench::kBatches];
    optimizer->zero_grad();
    at::autocast::set_autocast_enabled(at::kCPU, spec.is_bfloat16);
    const torch::Tensor prediction = net->forward(xs[i % bench::kBatches]).to(torch::kFloat32);
    at::autocast::set_autocast_enabled(at::kCPU, false);
    at::autocast::clear_cache();  // of the weights' bfloat16 copies
    (spec.is_regression ? torch::mse_loss(prediction, y) : torch::cross_entropy_loss(prediction, y))
        .backward();
    optimizer->step();
  };
  return bench::microseconds_per_call({step}, [] {})[0];
}

}  // namespace

int main(int argc, char** argv) {
  torch::set_num_threads(std::stoi(argv[1]));
  for (int i = 2; i < argc; ++i) {
    const double time = time_step(bench::MlpSpec(argv[i]));
    std::cout << argv[i] << '\t' << time << '\n';
  }
}
