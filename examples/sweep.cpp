// A learning-rate sweep: trains a small model with `fit` for each learning rate and seed.
//
// A model this small is too little work to split among threads, so each thread trains whole models.
// The chart has the usual U shape: a low rate has not converged when training ends, a high rate is
// unstable, and the good rates lie in the valley between.
#include <CLI/CLI.hpp>
#include <atomic>
#include <future>
#include <wick/wick.hpp>

using namespace wick;

namespace {

constexpr int kRates = 25;
constexpr int kRatesPerDecade = 5;

double rate_at(int index) { return 1e-4 * std::pow(10, 1.0 * index / kRatesPerDecade); }

data::Dataset ripples(int64_t rows) {
  const Tensor x = 4 * rand({rows, 2}) - 2;
  return {x, (2 * x.norm(2, 1, true)).cos()};
}

// The test loss after training. Each thread has its own generator, so a seed gives the same result
// whichever thread runs the trial.
double trial(double rate, int seed, int epochs) {
  manual_seed(seed);
  const data::Dataset train = ripples(1024);
  const data::Dataset test = ripples(1024);
  nn::Sequential net{nn::Linear(2, 32), nn::Tanh(), nn::Linear(32, 32), nn::Tanh(),
                     nn::Linear(32, 1)};
  optim::Adam adam(net.parameters(), {.lr = rate});
  fit(net, nn::MSELoss(), adam, train.batches(32, {.shuffle = true}),
      {.epochs = epochs, .quiet = true});

  const NoGradGuard no_grad;
  return nn::mse_loss(net(test.x), test.y).item<double>();
}

// Returns the losses as [seeds, rates]. Each thread takes the next trial that has not been started.
Tensor sweep(int seeds, int epochs) {
  std::vector<double> losses(static_cast<size_t>(seeds) * kRates);
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < seeds * kRates; i = next++) {
      losses[i] = trial(rate_at(i % kRates), i / kRates, epochs);
    }
  };
  std::vector<std::future<void>> threads(get_num_threads());
  set_num_threads(1);
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, work);
  for (std::future<void>& thread : threads) thread.get();
  return from_blob(losses.data(), {seeds, kRates}).clone();
}

}  // namespace

int main(int argc, char** argv) try {
  int seeds = 4;
  int epochs = 100;
  std::string plot;
  CLI::App app("Trains a small model at many learning rates, and plots how well each does.");
  app.add_option("--seeds", seeds, "Models for each rate")->check(CLI::Range(1, 10'000));
  app.add_option("--epochs", epochs, "Passes for each model")->check(CLI::Range(1, 1'000'000));
  app.add_option("--plot", plot, "Save the chart (SVG)");
  CLI11_PARSE(app, argc, argv);
  if (!plot.empty()) require_writable(plot);

  // Losses that differ by powers of ten are best averaged, and drawn, as logarithms.
  const Tensor log_losses = (sweep(seeds, epochs).log() / std::log(10)).mean(0);
  data::Curve curve("log10 of the test loss");
  for (int i = 0; i < kRates; ++i) curve.add(log_losses[i]);
  const std::string axis = "learning rate: 0.0001 at 0, and ten times more every 5";
  std::cout << curve << axis << '\n';
  if (!plot.empty()) curve.save_svg(plot, {.x_label = axis});

  const int best = log_losses.nan_to_num(INFINITY).argmin().item<int>();
  std::cout << "best rate " << rate_at(best) << ", with a test loss of "
            << std::pow(10, log_losses[best].item<double>()) << '\n';
  return best > 0 && best + 1 < kRates ? 0 : 1;  // the valley must lie within the sweep
} catch (const std::exception& error) {
  std::cerr << "sweep: " << error.what() << '\n';
  return 1;
}
