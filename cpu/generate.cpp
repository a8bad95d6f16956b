// Tensors made from nothing but each element's position: a count, or random numbers.
//
// No draw depends on the one before (philox.hpp), so the number of threads changes no value.
#include <numeric>

#include "elements.hpp"
#include "kernels.hpp"
#include "parallel.hpp"
#include "philox.hpp"

namespace wick::cpu {

namespace {

template <class T, class Draw>
void fill_random(const Instruction& instruction, const Draw& draw) {
  constexpr int kLanes = philox::kLanes<T>;
  T* y = reinterpret_cast<T*>(instruction.output().data());
  const int64_t count = instruction.output().layout.numel();
  const auto seed = static_cast<uint64_t>(instruction.scalar(0).integer());
  const auto offset = static_cast<uint64_t>(instruction.scalar(1).integer());
  parallel_for(ceil_div(count, kLanes), 100, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const philox::Block bits = philox::block(seed, offset + static_cast<uint64_t>(i));
      T values[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) values[lane] = draw(bits, lane);
      for (int lane = 0; lane < kLanes; ++lane) {
        if (i * kLanes + lane < count) y[i * kLanes + lane] = values[lane];
      }
    }
  });
}

}  // namespace

void run_generator(const Instruction& instruction) {
  const View& y = instruction.output();
  if (instruction.opcode == Opcode::iota) {
    auto* counts = reinterpret_cast<int64_t*>(y.data());
    std::iota(counts, counts + y.layout.numel(), int64_t{0});
  } else if (instruction.opcode == Opcode::integers) {
    const auto range = static_cast<uint64_t>(instruction.scalar(2).integer());
    fill_random<int64_t>(instruction, [range](const philox::Block& bits, int lane) {
      return philox::integer(bits, lane, range);
    });
  } else {
    with_float_type(y.dtype, [&]<class T>(T) {
      if (instruction.opcode == Opcode::uniform) {
        return fill_random<T>(instruction, philox::uniform<T>);
      }
      fill_random<T>(instruction, philox::normal<T>);
    });
  }
}

}  // namespace wick::cpu
