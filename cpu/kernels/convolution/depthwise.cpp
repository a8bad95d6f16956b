// Depthwise convolution and its two gradients, in the channel-blocked layout (channel_block.hpp).
//
// As a matmul, each channel would be a single row of weights times its own im2col matrix. No packed
// value would be reused, so copying would take most of the time. Here each lane of a vector is a
// different channel, and the loops are the formulas themselves:
//
//   y[output] = sum over taps of  w[tap] x[output, tap]
//   dx[output, tap] += w[tap] dy[output]
//   dw[tap] = sum over outputs of  dy[output] x[output, tap]
#include "depthwise.hpp"

#include "channel_block.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

namespace {

template <class T>
class Depthwise {
 public:
  Depthwise(Context& context, T* x, T* w, T* y, int64_t images, int64_t channels,
            const Window& window)
      : context_(context),
        x_(x),
        w_(w),
        y_(y),
        window_(window),
        channels_(channels),
        blocks_(ceil_div(channels, Blocked::kLanes)),
        regions_(Blocked::regions_of(images, window)),
        threads_(Blocked::threads_for_planes(context, images * channels, window)) {}

  void output(T* bias) const {
    share_tasks<Workspace>(
        context_, regions_.count() * blocks_, threads_, [&](Workspace& work, int64_t task) {
          // Tasks go through memory in order: by image, then channel block, then region.
          const int64_t per_image = regions_.per_image();
          const int64_t index = task / per_image % blocks_;
          const Region region = regions_[task / per_image / blocks_ * per_image + task % per_image];
          Vector start = simd::pset1<Vector>(0);
          if (bias != nullptr) {
            Blocked::load_whole(work.w, planes(bias, 1, index));
            start = work.w[0];
          }
          Blocked::load_whole(work.w, planes(w_, window_.taps(), index));
          work.block.arrange(window_, region);
          work.block.load_pixels(x_planes(region, index), 0);
          work.block.template fold<Blocked::kAtOnce>(
              [&](int64_t) { return start; },
              [&](Vector& sum, Vector x, int64_t tap) { sum = simd::pmadd(work.w[tap], x, sum); },
              [&](int64_t output, Vector sum) { work.y[output] = sum; });
          work.block.store_outputs(y_planes(region, index), work.y);
        });
  }

  void input_gradient() const {
    // Neighbouring regions add to the same pixels, so a task is a block of whole planes.
    share_tasks<Workspace>(
        context_, regions_.along(0) * blocks_, threads_, [&](Workspace& work, int64_t task) {
          const int64_t index = task % blocks_;
          const Range regions{task / blocks_ * regions_.per_image(), regions_.per_image()};
          const Planes<T> dx = x_planes(regions_[regions.first], index);
          dx.clear();
          Blocked::load_whole(work.w, planes(w_, window_.taps(), index));
          for (int64_t r = regions.first; r < regions.end(); ++r) {
            const Region region = regions_[r];
            work.block.arrange(window_, region);
            work.block.load_outputs(work.y, y_planes(region, index));
            work.block.spread([&](int64_t output, int64_t tap) {
              return simd::pmul(work.w[tap], work.y[output]);
            });
            work.block.add_pixels_to(dx);
          }
        });
  }

  void weight_gradient() const {
    const auto sum_block = [&](Workspace& work, T* dw, int64_t index, Range regions) {
      std::fill_n(work.w.values, window_.taps(), simd::pset1<Vector>(0));
      for (int64_t r = regions.first; r < regions.end(); ++r) {
        const Region region = regions_[r];
        work.block.arrange(window_, region);
        work.block.load_pixels(x_planes(region, index), 0);
        work.block.load_outputs(work.y, y_planes(region, index));
        work.block.for_each_run_and_tap([&](Range run, int64_t tap) {
          work.w[tap] = simd::padd(work.w[tap], dot(work, run, tap));
        });
      }
      Blocked::store_whole(planes(dw, window_.taps(), index), work.w);
    };
    sum_over_regions<Workspace>(context_, std::span(w_, channels_ * window_.taps()), blocks_,
                                regions_.count(), threads_, sum_block);
  }

 private:
  using Blocked = ChannelBlock<T>;
  using Vector = Packet<T>;

  struct Workspace {
    Blocked block;
    Blocked::Vectors y;
    Blocked::Vectors w;
  };

  // The sum of dy[output] x[output, tap] over a run. Four independent partial sums hide the latency
  // of the multiply-add.
  static Vector dot(const Workspace& work, Range run, int64_t tap) {
    Vector sums[4] = {};
    const auto add = [&](Vector& sum, int64_t output) {
      sum = simd::pmadd(work.y[output], work.block.pixel(output, tap), sum);
    };
    int64_t output = run.first;
    for (; output + 4 <= run.end(); output += 4) {
      for (int k = 0; k < 4; ++k) add(sums[k], output + k);
    }
    for (; output < run.end(); ++output) add(sums[0], output);
    return simd::padd(simd::padd(sums[0], sums[1]), simd::padd(sums[2], sums[3]));
  }

  // Block number `index` of the channels at `data`, each of which has `size` elements.
  Planes<T> planes(T* data, int64_t size, int64_t index) const {
    const Range channels = piece_of(channels_, Blocked::kLanes, index);
    return {data + channels.first * size, channels.count, size};
  }
  Planes<T> x_planes(const Region& region, int64_t index) const {
    return planes(x_ + region.images.first * channels_ * window_.pixels(), window_.pixels(), index);
  }
  Planes<T> y_planes(const Region& region, int64_t index) const {
    const int64_t size = window_.outputs();
    return planes(y_ + region.images.first * channels_ * size, size, index);
  }

  Context& context_;  // the caller's
  // One of these three is the result, and the others are only read. Each may be a gradient.
  T* x_;
  T* w_;
  T* y_;
  Window window_;
  int64_t channels_;
  int64_t blocks_;  // channel blocks in one image
  Regions regions_;
  int64_t threads_;
};

}  // namespace

bool suits_depthwise(const WindowOperands& operands) {
  // A window that covers at most a quarter of a ChannelBlock leaves room for enough outputs to pay
  // for the transposes.
  constexpr int64_t kMostReach = ChannelBlock<float>::kMostPixels / 4;
  const auto& [down, across] = operands.window;
  const int64_t channels = operands.x->shape()[1];
  return operands.w->shape().first(2) == Dims{channels, 1} && 2 * channels >= kPacketSize<float> &&
         down.reach() <= kMostReach / across.reach();
}

void run_depthwise(Context& context, Opcode opcode, const WindowOperands& operands,
                   const View* bias) {
  with_float_type(operands.x->dtype, [&]<class T>(T) {
    const Depthwise<T> depthwise(context, elements_of<T>(*operands.x), elements_of<T>(*operands.w),
                                 elements_of<T>(*operands.y), operands.x->shape()[0],
                                 operands.x->shape()[1], operands.window);
    if (opcode == Opcode::conv2d_input) return depthwise.input_gradient();
    if (opcode == Opcode::conv2d_weight) return depthwise.weight_gradient();
    depthwise.output(bias != nullptr ? elements_of<T>(*bias) : nullptr);
  });
}

}  // namespace wick::cpu
