// Exercise 5: a module, and a step of training. Read stops 3 to 5 of docs/tour.md first.
//
// Teach a network the function y = x^2, from 21 examples.
//
// 1. Finish the module `Net`. It needs a Linear layer called "hidden", from 1 feature to 8, and a
//    Linear layer called "out", from 8 features to 1. Its forward pass applies `hidden`, then
//    tanh (for a tensor h, that is h.tanh()), then `out`.
//
// 2. Finish `train_step`. It takes one step of training, and returns the loss from before that
//    step. The loss is nn::mse_loss(prediction, y), the "mean squared error": the average of
//    (prediction - y)^2. It is a tensor of its own, so updating the weights leaves it as it was.
#include <wick/creation.hpp>
#include <wick/layers.hpp>
#include <wick/losses.hpp>
#include <wick/ops.hpp>
#include <wick/optim.hpp>
#include <wick/random.hpp>

#include "check.hpp"

using namespace wick;

// ---- Your code ----
struct Net : nn::Module {
  Tensor forward(const Tensor& x) override { return x; }
};

Tensor train_step(nn::Module& net, optim::Optimizer& optimizer, const Tensor& x, const Tensor& y) {
  return nn::mse_loss(net(x), y);
}
// ---- End of your code ----

int main() {
  // First the step alone, on the line y = w x + b of docs/scalar.md, where you know the numbers.
  nn::Linear line(1, 1);
  // This sets its parameters by their names.
  line.load_state_dict({{"weight", tensor({{2.0}})}, {"bias", tensor({1.0})}});
  optim::SGD sgd(line.parameters(), {.lr = 0.01});
  const auto step = [&] { return train_step(line, sgd, tensor({{5.0}}), tensor({{8.0}})); };
  check::expect("the first loss", step(), {9});
  check::expect("w after one step", line.weight, {1.7});
  check::expect("the second loss", step(), {2.0736});
  check::expect("w after two steps (1.256 if the old gradient was kept)", line.weight, {1.556});

  manual_seed(0);  // fixes the random numbers
  Net net;
  std::string listing;
  for (const Parameter& p : net.parameters()) listing += p.name + to_string(p.shape()) + " ";
  const std::string expected = "hidden.weight[8, 1] hidden.bias[8] out.weight[1, 8] out.bias[1] ";
  check::report(listing == expected, "Net's parameters", listing, expected);
  if (listing != expected) return check::verdict();

  // Without the tanh, two Linear layers make a straight line, and the loss stays above 0.1.
  // 21 evenly spaced numbers from -1 to 1, as a column.
  const Tensor x = linspace(-1, 1, 21).view({21, 1});
  const Tensor y = x * x;
  optim::Adam adam(net.parameters(), {.lr = 0.05});
  for (int i = 0; i < 300; ++i) train_step(net, adam, x, y);
  // `item` reads a tensor's one element.
  check::expect_at_most("the loss after 300 steps", nn::mse_loss(net(x), y).item<double>(), 0.005);
  return check::verdict();
}
