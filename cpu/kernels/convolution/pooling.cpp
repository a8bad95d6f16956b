// Max and average pooling and their gradients, on stacks of planes (channel_block.hpp).
//
// Every plane is pooled in the same way, so a stack may run on from one image into the next.
#include <limits>

#include "channel_block.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

namespace {

// One large plane would use one lane. But if the rows of windows cover it exactly, without overlap,
// then a slice of those rows can count as a plane of its own.
Window in_slices(const WindowOperands& operands) {
  constexpr int64_t kEnoughPlanes = 64;
  Window window = operands.window;
  Axis& down = window.down;
  if (down.stride != down.taps || down.padding > 0 || down.pixels % down.taps != 0) return window;
  const int64_t planes = operands.x->layout.numel() / window.pixels();
  int64_t slices = std::min(ceil_div(kEnoughPlanes, planes), down.outputs());
  while (down.outputs() % slices != 0) --slices;
  down.pixels /= slices;
  return window;
}

template <class T>
class Pooling {
 public:
  // `winner` is null for a mean, and may be for a maximum.
  Pooling(Context& context, const WindowOperands& operands, const View* winner)
      : context_(context),
        x_(elements_of<T>(*operands.x)),
        y_(elements_of<T>(*operands.y)),
        winner_(winner != nullptr ? elements_of<T>(*winner) : nullptr),
        window_(in_slices(operands)),
        planes_(operands.x->layout.numel() / window_.pixels()),
        regions_(Stack::regions_of(ceil_div(planes_, Stack::kLanes), window_)),
        threads_(Stack::threads_for_planes(context, planes_, window_)) {}

  void mean() const {
    const Vector taps = all(window_.taps());
    forward(0, [&](Room& work, const Region&) {
      work.stack.template fold<4>(
          [](int64_t) { return all(0); },
          [](Vector& sum, Vector x, int64_t) { sum = simd::padd(sum, x); },
          [&](int64_t output, Vector sum) { work.y[output] = simd::pdiv(sum, taps); });
    });
  }

  // Neighbouring regions add to the same pixels, so a task is a stack of whole planes.
  void mean_gradient() const {
    const Vector taps = all(window_.taps());
    share_tasks<Room>(context_, regions_.along(0), threads_, [&](Room& work, int64_t task) {
      const Range regions{task * regions_.per_image(), regions_.per_image()};
      const Planes<T> dx = planes(x_, window_.pixels(), regions_[regions.first]);
      dx.clear();
      for (int64_t r = regions.first; r < regions.end(); ++r) {
        const Region region = regions_[r];
        work.stack.arrange(window_, region);
        work.stack.load_outputs(work.y, planes(y_, window_.outputs(), region));
        for (int64_t i = 0; i < work.stack.outputs(); ++i) work.y[i] = simd::pdiv(work.y[i], taps);
        work.stack.spread([&](int64_t output, int64_t) { return work.y[output]; });
        work.stack.add_pixels_to(dx);
      }
    });
  }

  void maximum() const {
    forward(kLowest, [&](Room& work, const Region& region) {
      if (winner_ != nullptr) return maximum_and_winner(work, region);
      work.stack.template fold<4>([](int64_t) { return all(kLowest); },
                                  [](Vector& best, Vector x, int64_t) { best = larger(best, x); },
                                  [&](int64_t output, Vector best) { work.y[output] = best; });
    });
  }

  // Each dy goes to a single pixel, which is too little work to repay a stack's transposes.
  void maximum_gradient() const {
    const Scratch<Position> taps(context_, window_.taps());
    for (int64_t tap = 0; tap < window_.taps(); ++tap) {
      taps[tap] = {tap / window_.across.taps, tap % window_.across.taps};
    }
    parallel_pieces(context_, planes_, threads_, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) send_to_winners(plane, taps);
    });
  }

 private:
  using Stack = ChannelBlock<T>;
  using Vector = Packet<T>;
  static constexpr T kLowest = -std::numeric_limits<T>::infinity();

  struct Room {
    Stack stack;
    Stack::Vectors y;
    Stack::Vectors winner;
  };

  struct Position {
    int64_t row;
    int64_t column;
  };

  struct Best {
    Vector value;
    Vector tap;
  };

  static Vector all(T value) { return simd::pset1<Vector>(value); }

  // As scalar::maximum: a NaN on either side is kept, and of equals the second. On vectors,
  // the comparisons and the choice are made lane by lane.
  static Vector larger(Vector best, Vector x) { return ((best > x) | (best != best)) ? best : x; }

  // Of equals the first tap wins, and of NaNs the last. Where the whole window is -inf no tap is
  // larger than the padding, so the winner starts as the first tap that is not padding.
  void maximum_and_winner(Room& work, const Region& region) const {
    const auto& [down, across] = window_;
    Vector* first_inside = work.winner.values;
    for (int64_t row = region.rows.first; row < region.rows.end(); ++row) {
      for (int64_t column = region.columns.first; column < region.columns.end(); ++column) {
        *first_inside++ = all(std::max<int64_t>(-down.pixel(row, 0), 0) * across.taps +
                              std::max<int64_t>(-across.pixel(column, 0), 0));
      }
    }
    work.stack.template fold<4>(
        [&](int64_t output) { return Best{all(kLowest), work.winner[output]}; },
        [](Best& best, Vector x, int64_t tap) {
          best.tap = ((x > best.value) | (x != x)) ? all(tap) : best.tap;
          best.value = larger(best.value, x);
        },
        [&](int64_t output, const Best& best) {
          work.y[output] = best.value;
          work.winner[output] = best.tap;
        });
    work.stack.store_outputs(planes(winner_, window_.outputs(), region), work.winner);
  }

  // pool(workspace, region) turns the pixels of the stack into y.
  void forward(T padding, const auto& pool) const {
    share_tasks<Room>(context_, regions_.count(), threads_, [&](Room& work, int64_t task) {
      const Region region = regions_[task];
      work.stack.arrange(window_, region);
      work.stack.load_pixels(planes(x_, window_.pixels(), region), padding);
      pool(work, region);
      work.stack.store_outputs(planes(y_, window_.outputs(), region), work.y);
    });
  }

  // A remote client may send any number as a winner, so each is checked before it is an index.
  void send_to_winners(int64_t plane, std::span<const Position> taps) const {
    const auto [down, across] = window_;
    T* const dx = x_ + plane * window_.pixels();
    std::fill_n(dx, window_.pixels(), T{0});
    const T tap_count = taps.size();
    const int64_t rows = down.outputs();
    const int64_t columns = across.outputs();
    int64_t output = plane * rows * columns;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column, ++output) {
        const T winner = winner_[output];
        if (!(winner >= 0 && winner < tap_count)) continue;
        const Position tap = taps[static_cast<int>(winner)];
        const int64_t i = down.pixel(row, tap.row);
        const int64_t j = across.pixel(column, tap.column);
        if (i < 0 || i >= down.pixels || j < 0 || j >= across.pixels) continue;
        dx[i * across.pixels + j] += y_[output];
      }
    }
  }

  // The region's stack of the planes at `data`, each of which has `size` elements.
  Planes<T> planes(T* data, int64_t size, const Region& region) const {
    const Range stack = piece_of(planes_, Stack::kLanes, region.images.first);
    return {data + stack.first * size, stack.count, size};
  }

  Context& context_;  // the caller's
  T* x_;              // or dx
  T* y_;              // or dy
  T* winner_;
  Window window_;
  int64_t planes_;
  Regions regions_;  // in which an "image" is a stack
  int64_t threads_;
};

}  // namespace

void run_pooling(Context& context, const Instruction& instruction) {
  const WindowOperands operands(instruction);
  const View* winner =
      instruction.outputs.size() == 2 ? &instruction.output(1) : instruction.inputs.back().view;
  with_float_type(operands.x->dtype, [&]<class T>(T) {
    const Pooling<T> pooling(context, operands, winner);
    if (instruction.opcode == Opcode::max_pool2d) return pooling.maximum();
    if (instruction.opcode == Opcode::max_pool2d_input) return pooling.maximum_gradient();
    instruction.opcode == Opcode::avg_pool2d ? pooling.mean() : pooling.mean_gradient();
  });
}

}  // namespace wick::cpu
