// The channel-blocked layout: sliding a window over several planes at once, one in each lane.
//
// A *plane* is one channel of one image. Pooling and depthwise convolution treat each plane alone,
// and the obvious way to vectorise them is along a plane's rows. But a row of 7 pixels does not
// fill a vector, a stride leaves gaps, and each border is a special case. So a region of a *block*
// of planes is first transposed, so that one vector holds the same pixel of each plane:
//
//   plane A   a0 a1 a2                pixel 0   a0 b0
//   plane B   b0 b1 b2      ---->     pixel 1   a1 b1
//                                     pixel 2   a2 b2
//
// Now the plain loop over outputs and taps is vector code, whatever the stride, dilation or width.
// The transposed copy includes the padding, and the results are transposed back.
#pragma once

#include <tuple>
#include <utility>

#include "loops/packets.hpp"
#include "regions.hpp"

namespace wick::cpu {

// Consecutive planes of a contiguous tensor, at most one for each lane of a vector.
template <class T>
struct Planes {
  T* data;
  int64_t count;
  int64_t size;  // elements in each plane

  void clear() const { std::fill_n(data, count * size, T{0}); }
};

// One region of a block of planes, in the channel-blocked layout.
template <class T>
class ChannelBlock {
 public:
  using Vector = Packet<T>;
  static constexpr int64_t kLanes = kPacketSize<T>;
  static constexpr int64_t kMostPixels = kMaxPoolingTaps;
  static constexpr int64_t kAtOnce = 8;  // outputs that `fold` may work on together

  // A vector for each output of a region, row by row, or for each tap.
  struct Vectors {
    Vector& operator[](int64_t i) { return values[i]; }
    const Vector& operator[](int64_t i) const { return values[i]; }
    Vector values[kMostPixels + kAtOnce];
  };

  // Cuts the outputs into regions whose input pixels fit in a ChannelBlock, as one window must. A
  // region is as wide as possible while a few windows tall, so that few pixels are loaded twice.
  static Regions regions_of(int64_t blocks, const Window& window) {
    const auto& [down, across] = window;
    const auto outputs_within = [](const Axis& axis, int64_t pixels) {
      return even_piece(axis.outputs(), (pixels - axis.reach()) / axis.stride + 1);
    };
    const int64_t height =
        std::max(down.reach(), std::min({4 * down.reach(), down.padded(), kSide}));
    const int64_t columns = outputs_within(across, std::max(kMostPixels / height, across.reach()));
    const int64_t rows = outputs_within(down, kMostPixels / extent(across, columns));
    return {{blocks, down.outputs(), across.outputs()}, {1, rows, columns}};
  }

  static int64_t threads_for_planes(const Context& context, int64_t planes, const Window& window) {
    return threads_for(context,
                       planes * (window.pixels() + window.outputs() * ceil_div(window.taps(), 4)));
  }

  // Computes the offsets for a region's rows and columns. A small plane is a single region, so the
  // offsets from the previous call can often be reused.
  void arrange(const Window& window, const Region& region) {
    const Arrangement wanted{window, region.rows, region.columns};
    if (std::exchange(arrangement_, wanted) == wanted) return;
    const auto& [down, across] = window;
    const int64_t height = extent(down, region.rows.count);
    const int64_t width = extent(across, region.columns.count);
    const int64_t top = down.pixel(region.rows.first, 0);
    const int64_t left = across.pixel(region.columns.first, 0);
    const Range rows = inside_image(down, top, 1, height);
    const Range columns = inside_image(across, left, 1, width);
    size_ = height * width;
    image_ = {rows.count,
              columns.count,
              (top + rows.first) * across.pixels + left + columns.first,
              across.pixels,
              rows.first * width + columns.first,
              width};
    result_ = {region.rows.count,
               region.columns.count,
               region.rows.first * across.outputs() + region.columns.first,
               across.outputs(),
               0,
               region.columns.count};
    tap_count_ = window.taps();
    list_grid(taps_, down.taps, down.dilation * width, across.taps, across.dilation);
    list_grid(corners_, result_.rows, down.stride * width, result_.columns, across.stride);
    std::fill_n(corners_ + outputs(), kAtOnce, 0);
  }

  int64_t outputs() const { return result_.rows * result_.columns; }

  void load_pixels(const Planes<T>& x, T padding) {
    if (image_.rows * image_.columns < size_) fill(padding);
    load(pixels_, x, image_);
  }
  void add_pixels_to(const Planes<T>& dx) const { store<true>(dx, pixels_, image_); }
  void load_outputs(Vectors& to, const Planes<T>& y) const { load(to, y, result_); }
  void store_outputs(const Planes<T>& y, const Vectors& from) const {
    store<false>(y, from, result_);
  }
  static void load_whole(Vectors& to, const Planes<T>& from) { load(to, from, whole(from)); }
  static void store_whole(const Planes<T>& to, const Vectors& from) {
    store<false>(to, from, whole(to));
  }

  const Vector& pixel(int64_t output, int64_t tap) const {
    return pixels_[corners_[output] + taps_[tap]];
  }

  // A reduction over each output's window: state = start(output), then step(state, pixel, tap) for
  // each tap, then finish(output, state). Each step depends on the one before, so `kCount` outputs
  // are interleaved to hide the latency. The last few may lie past the region, and give garbage.
  template <int kCount>
  void fold(const auto& start, const auto& step, const auto& finish) const {
    static_assert(kCount <= kAtOnce);
    const int64_t count = outputs();
    for (int64_t first = 0; first < count; first += kCount) {
      decltype(start(0)) states[kCount];
      const Vector* corners[kCount];
#pragma GCC unroll 8
      for (int k = 0; k < kCount; ++k) {
        states[k] = start(first + k);
        corners[k] = &pixels_[corners_[first + k]];
      }
      for (int64_t tap = 0; tap < tap_count_; ++tap) {
#pragma GCC unroll 8
        for (int k = 0; k < kCount; ++k) step(states[k], corners[k][taps_[tap]], tap);
      }
#pragma GCC unroll 8
      for (int k = 0; k < kCount; ++k) finish(first + k, states[k]);
    }
  }

  // Calls visit(outputs, tap) for all outputs and taps, a run of outputs at a time. A run is short
  // enough that its pixels stay in the L1 cache from one tap to the next.
  void for_each_run_and_tap(const auto& visit) const {
    constexpr int64_t kRun = 64;
    for (int64_t first = 0; first < outputs(); first += kRun) {
      const Range run{first, std::min(kRun, outputs() - first)};
      for (int64_t tap = 0; tap < tap_count_; ++tap) visit(run, tap);
    }
  }

  // The backward pass of `fold`: each pixel becomes the sum of share(output, tap) over all the
  // outputs and taps that read that pixel.
  void spread(const auto& share) {
    fill(0);
    for_each_run_and_tap([&](Range run, int64_t tap) {
      Vector* const under_tap = &pixels_[taps_[tap]];
      for (int64_t output = run.first; output < run.end(); ++output) {
        Vector& sum = under_tap[corners_[output]];
        sum = simd::padd(sum, share(output, tap));
      }
    });
  }

 private:
  static constexpr int64_t kSide = 64;  // of a square of kMostPixels
  using Square = simd::PacketBlock<Vector, kLanes>;

  using Arrangement = std::tuple<Window, Range, Range>;

  // A 2-d patch, with its start and row stride both in a plane and in an array of vectors.
  struct Patch {
    int64_t rows;
    int64_t columns;
    int64_t plane_start;
    int64_t plane_stride;
    int64_t vector_start;
    int64_t vector_stride;
  };

  static Patch whole(const Planes<T>& planes) {
    return {1, planes.size, 0, planes.size, 0, planes.size};
  }

  static int64_t extent(const Axis& axis, int64_t outputs) {
    return (outputs - 1) * axis.stride + axis.reach();
  }

  static void list_grid(int32_t* list, int64_t rows, int64_t down, int64_t columns,
                        int64_t across) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) *list++ = i * down + j * across;
    }
  }

  void fill(T value) { std::fill_n(pixels_.values, size_, simd::pset1<Vector>(value)); }

  // Calls visit(offset in each plane, count, next) for stretches of up to kLanes elements. Each
  // call of next() returns the index of the next element's vector. If the patch is as wide as the
  // plane, its rows are contiguous, and a stretch may continue into the next row.
  static void for_each_stretch(const Patch& patch, const auto& visit) {
    const auto [rows, columns, plane_start, plane_stride, vector_start, vector_stride] = patch;
    int64_t vector = vector_start;
    int64_t left_in_row = columns;
    const auto next = [&] {
      const int64_t current = vector++;
      if (--left_in_row == 0) {
        left_in_row = columns;
        vector += vector_stride - columns;
      }
      return current;
    };
    const int64_t rows_at_once = columns == plane_stride ? rows : 1;
    const int64_t length = rows_at_once * columns;
    for (int64_t row = 0; row < rows; row += rows_at_once) {
      const int64_t start = plane_start + row * plane_stride;
      int64_t i = 0;
      for (; i + kLanes <= length; i += kLanes) {
        visit(start + i, std::integral_constant<int64_t, kLanes>(), next);
      }
      if (i < length) visit(start + i, length - i, next);
    }
  }

  [[gnu::flatten]] static void load(Vectors& to, const Planes<T> from, const Patch& patch) {
    for_each_stretch(patch, [&](int64_t offset, auto count, const auto& next) {
      Square square;
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        // Unused lanes repeat the last plane. A short stretch still loads a whole vector, unless
        // that would read past the last plane.
        const int64_t start = std::min<int64_t>(lane, from.count - 1) * from.size + offset;
        square.packet[lane] = count == kLanes || start + kLanes <= from.count * from.size
                                  ? simd::ploadu<Vector>(from.data + start)
                                  : load_part(from.data + start, count);
      }
      simd::ptranspose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (i < count) to[next()] = square.packet[i];
      }
    });
  }

  static Vector load_part(const T* from, int64_t count) {
    T values[kLanes] = {};
    copy_row<T, kLanes>(values, from, count);
    return simd::ploadu<Vector>(values);
  }

  template <bool kAdds>
  [[gnu::flatten]] static void store(const Planes<T> to, const Vectors& from, const Patch& patch) {
    for_each_stretch(patch, [&](int64_t offset, auto count, const auto& next) {
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square.packet[i] = from[i < count ? next() : 0];
      simd::ptranspose(square);
      for (int64_t lane = 0; lane < to.count; ++lane) {
        T* const place = to.data + lane * to.size + offset;
        const T* const values = reinterpret_cast<const T*>(&square.packet[lane]);
        kAdds ? add_row(place, values, count) : copy_row<T, kLanes>(place, values, count);
      }
    });
  }

  Arrangement arrangement_;
  Vectors pixels_;                          // the region's part of the padded planes, row by row
  int32_t corners_[kMostPixels + kAtOnce];  // for each output, the pixel under its first tap
  int32_t taps_[kMostPixels];               // for each tap, its offset from the first tap
  int64_t size_;
  int64_t tap_count_;
  Patch image_;  // the pixels that are not padding
  Patch result_;
};

}  // namespace wick::cpu
