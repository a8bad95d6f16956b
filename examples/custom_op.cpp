// Adds an op that Wick does not have, and checks its derivative.
#include <cmath>
#include <wick/wick.hpp>

using namespace wick;

namespace {

// The forward pass may be any C++ at all: here, a loop on the host. The backward function
// is written in Wick's ops, so it can be differentiated in turn.
//
// atan'(x) = 1 / (1 + x^2)
Tensor arctan(const Tensor& x) {
  const auto forward = [&] {
    std::vector<double> values = x.to_vector<double>();
    for (double& value : values) value = std::atan(value);
    return from_vector(values, x.shape(), {x.dtype(), x.device()});
  };
  const auto backward = [](const Tensor& dy, const Tensor& input) {
    return dy / (1 + input * input);
  };
  return custom_function("arctan", forward, wrt(x, backward, x));
}

// The same op with a mistake in its backward function, for gradcheck to catch.
Tensor wrong_arctan(const Tensor& x) {
  const auto backward = [](const Tensor& dy, const Tensor& input) { return dy / (1 + input); };
  return custom_function("wrong_arctan", [&] { return arctan(x); }, wrt(x, backward, x));
}

}  // namespace

int main() {
  const DeviceGuard guard(Device::best());
  const Tensor x = tensor({0.0, 1.0, 2.0}, {.dtype = DType::float64, .requires_grad = true});
  arctan(x).sum().backward();
  std::cout << "x       " << x << "\narctan  " << arctan(x).detach() << "\ndy/dx   " << x.grad()
            << "\n\n";

  const auto right = [](const std::vector<Tensor>& inputs) { return arctan(inputs[0]); };
  if (gradcheck(right, {x})) std::cout << "first derivatives agree with finite differences\n";
  if (gradgradcheck(right, {x})) std::cout << "so do second derivatives\n";

  try {
    gradcheck([](const std::vector<Tensor>& inputs) { return wrong_arctan(inputs[0]); }, {x});
    return 1;
  } catch (const AutogradError& error) {
    std::cout << "a wrong backward function is caught:\n  " << error.what() << '\n';
  }
}
