// A small trainer, for measuring what it costs to build, ship and start one. It builds against
// Wick, or against libtorch with -DUSE_LIBTORCH.
#ifdef USE_LIBTORCH
#include <torch/torch.h>
namespace lib = torch;
#else
#include <wick/wick.hpp>
namespace lib = wick;
#endif

namespace nn = lib::nn;
namespace optim = lib::optim;

int main() {
  nn::Sequential net{nn::Linear(2, 32), nn::Tanh(), nn::Linear(32, 1)};
  const lib::Tensor x = lib::randn({64, 2});
  const lib::Tensor y = lib::randn({64, 1});
#ifdef USE_LIBTORCH
  optim::Adam adam(net->parameters());
  const auto loss = [&] { return torch::mse_loss(net->forward(x), y); };
#else
  optim::Adam adam(net.parameters());
  const auto loss = [&] { return nn::mse_loss(net(x), y); };
#endif
  for (int i = 0; i < 10; ++i) {
    adam.zero_grad();
    loss().backward();
    adam.step();
  }
  std::cout << loss().item<float>() << '\n';
}
