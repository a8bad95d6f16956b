// Times a data-parallel step of the workload `large`, with one thread and 512 samples a rank.
// Rank 0 prints the samples a second of all ranks together. data_parallel.py starts it.
// Usage: mpirun -n N data_parallel_step eager|compiled
#include <algorithm>
#include <array>
#include <chrono>
#include <wick/wick.hpp>

#include "mlp_spec.hpp"

using namespace wick;

namespace {

constexpr int64_t kRows = 512;

// The median of seven rounds, after a warm-up. Unlike in timing.hpp, a round is a fixed number of
// steps, since every rank must take as many.
template <class Step>
double samples_per_second(const Step& step) {
  const auto round = [&] {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < bench::kBatches; ++i) step(i);
    distributed::barrier();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  round();
  std::array<double, 7> seconds{};
  std::ranges::generate(seconds, round);
  std::ranges::sort(seconds);
  return static_cast<double>(bench::kBatches * kRows * distributed::world_size()) / seconds[3];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: data_parallel_step eager|compiled");
  distributed::init();
  set_num_threads(1);
  nn::Sequential net{nn::Linear(784, 1024), nn::ReLU(), nn::Linear(1024, 1024), nn::ReLU(),
                     nn::Linear(1024, 10)};
  optim::Adam adam(net.parameters());
  const distributed::DataParallel parallel(net, adam);
  const Tensor x = randn({bench::kBatches, kRows, 784});
  const Tensor y = randint(0, 10, {bench::kBatches, kRows});

  const auto step = [&](int i) {
    adam.zero_grad();
    nn::cross_entropy(net(x[i]), y[i]).backward();
    // One rank is the baseline, so it exchanges nothing.
    distributed::world_size() > 1 ? parallel.step(kRows) : adam.step();
  };
  const double rate = std::string(argv[1]) == "compiled" ? samples_per_second(compile(step))
                                                         : samples_per_second(step);
  if (distributed::rank() == 0) std::cout << rate << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
