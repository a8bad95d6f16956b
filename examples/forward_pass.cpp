// The forward pass of a small network, with the activations printed after each module.
#include <wick/wick.hpp>

using namespace wick;

int main() {
  manual_seed(0);
  const DeviceGuard guard(Device::best());
  const NoGradGuard no_grad;

  const nn::Sequential net{nn::Linear(4, 5),
                           nn::ReLU(),
                           nn::Linear(5, 4),
                           nn::Tanh(),
                           nn::Linear(4, 3, {.bias = false}),
                           nn::Sigmoid(),
                           nn::Softmax()};
  std::cout << net << "\n\n";

  Tensor x = tensor({{1.0, -2.0, 0.5, 3.0}, {0.0, 1.0, 1.0, -1.0}});  // a batch of two
  std::cout << "input\n" << x << '\n';
  for (size_t i = 0; i < net.size(); ++i) {
    x = net[i](x);
    std::cout << "\nafter " << net[i] << '\n' << x << '\n';
  }
}
