// Times one training step of an MLP in Wick, eager, compiled and through `fit`, for each workload.
// Usage: wick_step DEVICE THREADS WORKLOAD...
#include <wick/wick.hpp>

#include "mlp_step.hpp"
#include "timing.hpp"

using namespace wick;

namespace {

void time_step(const std::string& workload) {
  bench::MlpStep mlp(workload);
  const auto step = [&](int i) { return mlp(i); };
  const auto times = bench::microseconds_per_call({step, compile(step)}, [] { synchronize(); });
  std::cout << workload << "\teager\t" << times[0] << '\n';
  std::cout << workload << "\tcompiled\t" << times[1] << '\n';

  // Each call of `fit` makes its plans anew, which is timed too. A call lasts about 0.2 s.
  const auto epochs = static_cast<int64_t>(1 + 2e5 / times[1] / bench::kBatches);
  std::vector<double> rounds(5);
  for (double& round : rounds) {
    const auto begun = std::chrono::steady_clock::now();
    const auto steps = static_cast<double>(mlp.fit(epochs));
    round = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - begun)
                .count() /
            steps;
  }
  std::ranges::sort(rounds);
  std::cout << workload << "\tfit\t" << rounds[2] << '\n';

  // A new compiled function has no plans yet, so this step includes the making of one.
  const auto start = std::chrono::steady_clock::now();
  compile(step)(0);
  synchronize();
  const std::chrono::duration<double, std::micro> first = std::chrono::steady_clock::now() - start;
  std::cout << workload << "\tfirst call\t" << first.count() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("usage: wick_step DEVICE THREADS WORKLOAD...");
  set_current_device(Device::parse(argv[1]));
  set_num_threads(std::stoi(argv[2]));
  for (int i = 3; i < argc; ++i) time_step(argv[i]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
