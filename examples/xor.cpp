// A whole training job on one screen. One Linear layer cannot learn XOR, but two with an activation
// between them can. The last layer, Sigmoid, squeezes the answer to between 0 and 1.
//
// Read next: core/instruction.hpp, for what `compile` and the devices work with.
#include <wick/wick.hpp>

using namespace wick;

int main(int argc, char** argv) {
  manual_seed(0);
  const DeviceGuard guard(Device::best());

  const Tensor x = tensor({{0.F, 0.F}, {0.F, 1.F}, {1.F, 0.F}, {1.F, 1.F}});
  const Tensor y = tensor({{0.F}, {1.F}, {1.F}, {0.F}});
  nn::Sequential net{nn::Linear(2, 8), nn::Tanh(), nn::Linear(8, 1), nn::Sigmoid()};
  optim::Adam adam(net.parameters(), {.lr = 0.05});

  std::function<Tensor()> step = [&] {
    adam.zero_grad();                       // clear the last step's gradients
    Tensor loss = nn::mse_loss(net(x), y);  // how wrong is the network?
    loss.backward();                        // how does each weight affect the loss?
    adam.step();                            // move each weight a little, to lower the loss
    return loss;
  };
  const bool eager = argc > 1 && std::string(argv[1]) == "--eager";
  if (!eager) step = compile(step);

  for (int i = 0; i <= 300; ++i) {
    const Tensor loss = step();
    if (i % 50 == 0) std::cout << "step " << i << ": loss " << loss.item<float>() << '\n';
  }

  const NoGradGuard no_grad;
  std::cout << "inputs and predictions\n" << cat({x, net(x)}, 1) << '\n';
  return equal(net(x).round(), y) ? 0 : 1;
}
