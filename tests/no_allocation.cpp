// Once it is warm, a small training step takes nothing from the heap, eager or compiled. This is a
// program apart, since it replaces operator new to count the calls.
#include <cstdlib>
#include <iostream>
#include <wick/wick.hpp>

using namespace wick;

namespace {

int64_t allocations = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* block = std::malloc(bytes)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

int main() try {
  nn::Sequential net{nn::Linear(3, 20), nn::ReLU(), nn::Linear(20, 7), nn::Tanh(),
                     nn::Linear(7, 2)};
  optim::Adam adam(net.parameters());
  const Tensor x = randn({9, 3});
  const Tensor y = randn({9, 2});
  const std::function<void()> eager = [&] {
    adam.zero_grad();
    nn::mse_loss(net(x), y).backward();
    adam.step();
  };
  for (const std::function<void()>& step : {eager, std::function<void()>(compile(eager))}) {
    for (int i = 0; i < 3; ++i) step();
    allocations = 0;
    step();
    if (allocations > 0) throw std::runtime_error(std::to_string(allocations) + " allocations");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
