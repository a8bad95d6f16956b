// Max and average pooling and their gradients, in the channel-blocked layout (channel_block.hpp).
//
// Every plane is pooled in the same way, so a block of planes may span several images.
#include <limits>

#include "channel_block.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

namespace {

// A single large plane would use only one lane. But if the windows cover its rows exactly, with no
// overlap or padding, then each horizontal slice can be pooled as a separate plane.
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
  // `winner` holds each window's argmax. It is null for a mean, and optional for a maximum.
  Pooling(Context& context, const WindowOperands& operands, const View* winner)
      : context_(context),
        x_(elements_of<T>(*operands.x)),
        y_(elements_of<T>(*operands.y)),
        winner_(winner != nullptr ? elements_of<T>(*winner) : nullptr),
        window_(in_slices(operands)),
        planes_(operands.x->layout.numel() / window_.pixels()),
        regions_(Blocked::regions_of(ceil_div(planes_, Blocked::kLanes), window_)),
        threads_(Blocked::threads_for_planes(context, planes_, window_)) {}

  void mean() const {
    const Vector taps = all(window_.taps());
    forward(0, [&](Workspace& work, const Region&) {
      work.block.template fold<4>(
          [](int64_t) { return all(0); },
          [](Vector& sum, Vector x, int64_t) { sum = simd::padd(sum, x); },
          [&](int64_t output, Vector sum) { work.y[output] = simd::pdiv(sum, taps); });
    });
  }

  // Neighbouring regions add to the same pixels, so a task is a block of whole planes.
  void mean_gradient() const {
    const Vector taps = all(window_.taps());
    share_tasks<Workspace>(
        context_, regions_.along(0), threads_, [&](Workspace& work, int64_t task) {
          const Range regions{task * regions_.per_image(), regions_.per_image()};
          const Planes<T> dx = planes(x_, window_.pixels(), regions_[regions.first]);
          dx.clear();
          for (int64_t r = regions.first; r < regions.end(); ++r) {
            const Region region = regions_[r];
            work.block.arrange(window_, region);
            work.block.load_outputs(work.y, planes(y_, window_.outputs(), region));
            for (int64_t i = 0; i < work.block.outputs(); ++i)
              work.y[i] = simd::pdiv(work.y[i], taps);
            work.block.spread([&](int64_t output, int64_t) { return work.y[output]; });
            work.block.add_pixels_to(dx);
          }
        });
  }

  void maximum() const {
    forward(kLowest, [&](Workspace& work, const Region& region) {
      if (winner_ != nullptr) return maximum_and_winner(work, region);
      work.block.template fold<4>([](int64_t) { return all(kLowest); },
                                  [](Vector& best, Vector x, int64_t) { best = larger(best, x); },
                                  [&](int64_t output, Vector best) { work.y[output] = best; });
    });
  }

  // Each dy goes to a single pixel, which is too little work to pay for the blocked layout.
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
  using Blocked = ChannelBlock<T>;
  using Vector = Packet<T>;
  static constexpr T kLowest = -std::numeric_limits<T>::infinity();

  struct Workspace {
    Blocked block;
    Blocked::Vectors y;
    Blocked::Vectors winner;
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

  // Like scalar::maximum: a NaN on either side propagates, and a tie gives x. On vectors, the
  // comparisons and the selection work lane by lane.
  static Vector larger(Vector best, Vector x) { return ((best > x) | (best != best)) ? best : x; }

  // A tie goes to the first tap, but among NaNs the last wins. If the whole window is -inf, no tap
  // beats the padding. So the winner starts as the first tap that is not padding.
  void maximum_and_winner(Workspace& work, const Region& region) const {
    const auto& [down, across] = window_;
    Vector* first_inside = work.winner.values;
    for (int64_t row = region.rows.first; row < region.rows.end(); ++row) {
      for (int64_t column = region.columns.first; column < region.columns.end(); ++column) {
        *first_inside++ = all(std::max<int64_t>(-down.pixel(row, 0), 0) * across.taps +
                              std::max<int64_t>(-across.pixel(column, 0), 0));
      }
    }
    work.block.template fold<4>(
        [&](int64_t output) { return Best{all(kLowest), work.winner[output]}; },
        [](Best& best, Vector x, int64_t tap) {
          best.tap = ((x > best.value) | (x != x)) ? all(tap) : best.tap;
          best.value = larger(best.value, x);
        },
        [&](int64_t output, const Best& best) {
          work.y[output] = best.value;
          work.winner[output] = best.tap;
        });
    work.block.store_outputs(planes(winner_, window_.outputs(), region), work.winner);
  }

  // pool(workspace, region) computes y from the block's pixels.
  void forward(T padding, const auto& pool) const {
    share_tasks<Workspace>(
        context_, regions_.count(), threads_, [&](Workspace& work, int64_t task) {
          const Region region = regions_[task];
          work.block.arrange(window_, region);
          work.block.load_pixels(planes(x_, window_.pixels(), region), padding);
          pool(work, region);
          work.block.store_outputs(planes(y_, window_.outputs(), region), work.y);
        });
  }

  // A remote client may send any value as a winner, so check each one before using it as an index.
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

  // The region's block of the planes at `data`, each of which has `size` elements.
  Planes<T> planes(T* data, int64_t size, const Region& region) const {
    const Range block = piece_of(planes_, Blocked::kLanes, region.images.first);
    return {data + block.first * size, block.count, size};
  }

  Context& context_;  // the caller's
  T* x_;              // or dx
  T* y_;              // or dy
  T* winner_;
  Window window_;
  int64_t planes_;
  Regions regions_;  // in which an "image" is a block of planes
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
