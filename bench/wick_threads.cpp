// Counts the calls a second of threads that each run their own 1-32-32-1 MLP, without gradients.
// Usage: wick_threads CALLERS
#include <chrono>
#include <iostream>
#include <latch>
#include <numeric>
#include <thread>
#include <wick/wick.hpp>

using namespace wick;

namespace {

double calls_per_second(std::latch& ready) {
  nn::Sequential net{nn::Linear(1, 32), nn::Tanh(), nn::Linear(32, 32), nn::Tanh(),
                     nn::Linear(32, 1)};
  const Tensor x = ones({1, 1});
  const NoGradGuard no_grad;
  for (int i = 0; i < 1000; ++i) net(x);

  // All the threads count over the same stretch of time, so none has the machine to itself.
  ready.arrive_and_wait();
  constexpr std::chrono::duration<double> kDuration(0.5);
  const auto end = std::chrono::steady_clock::now() + kDuration;
  double calls = 0;
  for (; std::chrono::steady_clock::now() < end; ++calls) net(x);
  return calls / kDuration.count();
}

}  // namespace

int main(int argc, char** argv) try {
  const int callers = argc == 2 ? std::stoi(argv[1]) : 0;
  if (callers < 1) throw std::invalid_argument("usage: wick_threads CALLERS");
  std::latch ready(callers);
  std::vector<double> rates(callers);
  std::vector<std::thread> threads;
  threads.reserve(callers);
  for (double& rate : rates) threads.emplace_back([&] { rate = calls_per_second(ready); });
  for (std::thread& thread : threads) thread.join();
  std::cout << std::accumulate(rates.begin(), rates.end(), 0.0) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
