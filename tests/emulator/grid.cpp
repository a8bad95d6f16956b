// The order of blocks and warps, and the barriers between them.
#include "grid.hpp"

#include <cstring>
#include <numeric>

#include "costs.hpp"
#include "switches.hpp"

namespace wick::emulator {
namespace {

// The limits of every GPU since compute capability 7.0.
constexpr Dim3 kLargestGrid = {0x7FFFFFFF, 65535, 65535};
constexpr Dim3 kLargestBlock = {1024, 1024, 64};
constexpr uint64_t kMostSharedBytes = 48 << 10;
constexpr uint64_t kMostParameterBytes = 4 << 10;  // CUDA 12.1 raised it, but Wick runs on 12.0

std::vector<uint32_t> shuffled_numbers(uint64_t count) {
  std::vector<uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::shuffle(numbers, random_order());
  return numbers;
}

void run_block(const Launch& launch, uint64_t number) {
  static auto& storages = *new std::array<Warp::Storage, 1024 / kWarpSize>;
  Block block{launch, number, SharedMemory(launch.kernel->shared_bytes)};
  const uint64_t warp_count = (volume(launch.block) + kWarpSize - 1) / kWarpSize;

  // Where each warp has stopped. All must agree: the same barrier, or the end.
  std::vector<const Instruction*> stops;
  std::vector<Warp> waiting;
  for (const uint32_t index : shuffled_numbers(warp_count)) {
    Warp warp(block, index * kWarpSize, storages[waiting.size()]);
    stops.push_back(warp.run());
    if (stops.back() != nullptr) waiting.push_back(std::move(warp));
  }
  while (true) {
    const auto odd = std::ranges::adjacent_find(stops, std::not_equal_to());
    if (odd != stops.end()) {
      fault("only some warps of a block reach this barrier\n  at: {}",
            (odd[0] != nullptr ? odd[0] : odd[1])->text);
    }
    if (stops[0] == nullptr) return;
    block.shared.pass_barrier();
    for (const uint32_t index : shuffled_numbers(warp_count)) stops[index] = waiting[index].run();
  }
}

}  // namespace

Launch make_launch(const Kernel& kernel, Dim3 grid, Dim3 block, void* const* arguments) {
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis] == 0 || grid[axis] > kLargestGrid[axis] || block[axis] == 0 ||
        block[axis] > kLargestBlock[axis]) {
      fault("no GPU takes {} blocks of {} threads along {}", grid[axis], block[axis], "xyz"[axis]);
    }
  }
  const auto limit = [&](const char* what, uint64_t amount, uint64_t most) {
    if (amount > most) fault("{} has {} {}, over the limit of {}", kernel.name, amount, what, most);
  };
  limit("threads in a block", volume(block), kernel.max_threads);
  limit("blocks", volume(grid), UINT32_MAX);
  limit("bytes of shared memory", kernel.shared_bytes, kMostSharedBytes);
  limit("bytes of parameters", kernel.parameter_bytes, kMostParameterBytes);

  Launch launch{&kernel, grid, block, std::vector<std::byte>(kernel.parameter_bytes)};
  for (const Variable& variable : kernel.variables) {
    if (variable.owner != Variable::Owner::launch) continue;
    if (arguments == nullptr) fault("{} is launched without its parameters", kernel.name);
    std::memcpy(&launch.parameters[variable.offset], *arguments++, variable.size);
  }
  return launch;
}

void run(const Launch& launch) {
  // The host thread may be flushing subnormal numbers to zero, which must not reach the kernel.
  std::fenv_t hosts;
  std::fegetenv(&hosts);
  std::fesetenv(FE_DFL_ENV);
  const CostMeter meter(launch.kernel->name, volume(launch.grid));
  for (const uint32_t number : shuffled_numbers(volume(launch.grid))) {
    try {
      run_block(launch, number);
    } catch (const Fault& error) {
      fault("{}\n  in block {} of {}", error.what(), number, launch.kernel->name);
    }
  }
  std::fesetenv(&hosts);
}

}  // namespace wick::emulator
