// Times one training step of an MLP in Wick, eager and compiled, for each workload.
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
