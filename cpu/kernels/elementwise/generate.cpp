// Tensors whose elements depend only on their positions: 0, 1, 2, ..., or random numbers.
//
// Philox is a counter-based generator (philox.hpp), so no draw depends on the one before. The
// values are thus the same for any number of threads, and each lane of a vector can compute a
// different block of random bits.
#include <numeric>

#include "kernels.hpp"
#include "loops/elements.hpp"
#include "math/logarithm.hpp"
#include "math/sine.hpp"
#include "parallel.hpp"
#include "philox.hpp"

namespace wick::cpu {

namespace {

constexpr int kBatch = 16;  // Philox blocks that are computed together

// Word w of block i is words[w][i], so that a vector holds the same word of several blocks.
struct PhiloxBatch {
  [[gnu::flatten]] PhiloxBatch(uint64_t seed, uint64_t first) {
    for (int i = 0; i < kBatch; ++i) {
      const philox::Block bits = philox::block(seed, first + i);
      for (int w = 0; w < 4; ++w) words[w][i] = bits.words[w];
    }
  }
  philox::Block operator[](int i) const {
    return {{words[0][i], words[1][i], words[2][i], words[3][i]}};
  }

  unsigned words[4][kBatch];
};

// draw(batch, values) turns a batch into its elements.
template <class T, class Draw>
void fill_random(Context& context, const Instruction& instruction, const Draw& draw) {
  constexpr int64_t kCount = kBatch * philox::kLanes<T>;
  T* y = reinterpret_cast<T*>(instruction.output().data());
  const int64_t count = instruction.output().layout.numel();
  const auto seed = static_cast<uint64_t>(instruction.scalar(0).integer());
  const auto offset = static_cast<uint64_t>(instruction.scalar(1).integer());
  parallel_for(context, ceil_div(count, kCount), 50 * kBatch, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      T values[kCount];
      draw(PhiloxBatch(seed, offset + static_cast<uint64_t>(i) * kBatch), values);
      std::copy_n(values, std::min(kCount, count - i * kCount), y + i * kCount);
    }
  });
}

template <class T>
[[gnu::flatten]] void draw_uniform(const PhiloxBatch& batch, T* values) {
  constexpr int kLanes = philox::kLanes<T>;
  for (int i = 0; i < kBatch; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) {
      values[i * kLanes + lane] = philox::uniform<T>(batch[i], lane);
    }
  }
}

// philox::normal (the Box-Muller transform), for both numbers of a pair, with vectorised maths.
template <class T>
[[gnu::flatten]] void draw_normal(const PhiloxBatch& batch, T* values) {
  draw_uniform(batch, values);
#pragma omp simd
  for (int i = 0; i < kBatch * philox::kLanes<T> / 2; ++i) {
    const T radius = std::sqrt(-2 * logarithm_of_normal(1 - values[2 * i]));
    const T angle = 2 * std::numbers::pi_v<T> * values[2 * i + 1];
    values[2 * i] = radius * sine(angle, 1);
    values[2 * i + 1] = radius * sine(angle, 0);
  }
}

}  // namespace

void run_generator(Context& context, const Instruction& instruction) {
  const View& y = instruction.output();
  if (instruction.opcode == Opcode::iota) {
    auto* counts = reinterpret_cast<int64_t*>(y.data());
    parallel_for(context, y.layout.numel(), 1, [counts](int64_t begin, int64_t end) {
      std::iota(counts + begin, counts + end, begin);
    });
  } else if (instruction.opcode == Opcode::integers) {
    const auto range = static_cast<uint64_t>(instruction.scalar(2).integer());
    fill_random<int64_t>(context, instruction, [range](const PhiloxBatch& batch, int64_t* values) {
      for (int i = 0; i < 2 * kBatch; ++i) values[i] = philox::integer(batch[i / 2], i % 2, range);
    });
  } else {
    with_float_type(y.dtype, [&]<class T>(T) {
      fill_random<T>(context, instruction,
                     instruction.opcode == Opcode::uniform ? draw_uniform<T> : draw_normal<T>);
    });
  }
}

}  // namespace wick::cpu
