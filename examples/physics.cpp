// Solves  u'' = -π² sin πx  with  u(0) = u(1) = 0,  by training a network to be u.
//
// This is a physics-informed neural network. There is no data: the loss is how far the network's
// second derivative is from the right-hand side. So training differentiates a second derivative,
// which takes three backward passes.
// The true solution, used only to check the result, is u = sin πx.
#include <CLI/CLI.hpp>
#include <numbers>
#include <wick/wick.hpp>

using namespace wick;

namespace {

constexpr double kPi = std::numbers::pi;

// Each point's u depends only on that point's x, so the gradient of the sum is du/dx at each point.
Tensor derivative(const Tensor& u, const Tensor& x) {
  return grad(u.sum(), {x}, {.create_graph = true})[0];
}

double solve(int steps, bool eager, const std::string& plot) {
  nn::Sequential net{nn::Linear(1, 32), nn::Tanh(), nn::Linear(32, 32), nn::Tanh(),
                     nn::Linear(32, 1)};
  const auto u = [&](const Tensor& x) { return x * (1 - x) * net(x); };  // 0 at both ends, always
  optim::Adam adam(net.parameters(), {.lr = 1e-2});
  optim::CosineAnnealingLR schedule(adam, {.T_max = steps});

  std::function<Tensor()> step = [&] {
    const Tensor x = rand({64, 1}).requires_grad_();
    const Tensor curvature = derivative(derivative(u(x), x), x);
    Tensor loss = nn::mse_loss(curvature, -kPi * kPi * (kPi * x.detach()).sin());
    adam.zero_grad();
    loss.backward();
    adam.step();
    schedule.step();
    return loss;
  };
  if (!eager) step = compile(step);

  data::Curve curve("loss");
  for (int i = 0; i < steps; ++i) curve.add(step());
  std::cout << curve;
  if (!plot.empty()) curve.save_svg(plot);

  const NoGradGuard no_grad;
  const Tensor x = linspace(0, 1, 101).unsqueeze(1);
  return (u(x) - (kPi * x).sin()).abs().max().item<double>();
}

}  // namespace

int main(int argc, char** argv) try {
  std::string device = "best";
  std::string plot;
  int steps = 2000;
  bool eager = false;
  CLI::App app("Solves a differential equation with a network.");
  app.add_option("--device", device, "cpu, cuda, cuda:N, remote:HOST:PORT or best");
  app.add_option("--steps", steps, "Training steps")->check(CLI::Range(1, 100'000'000));
  app.add_option("--plot", plot, "Save the loss curve (SVG)");
  app.add_flag("--eager", eager, "Run the step op by op, without wick::compile");
  CLI11_PARSE(app, argc, argv);

  if (!plot.empty()) require_writable(plot);
  manual_seed(0);
  const DeviceGuard guard(Device::parse(device));
  const double error = solve(steps, eager, plot);
  std::cout << "largest error " << error << '\n';
  return error < 1e-2 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "physics: " << error.what() << '\n';
  return 1;
}
