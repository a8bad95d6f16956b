// im2col: one block of the matrix that turns a convolution into a matmul, stored compactly.
//
// The im2col matrix has a row for each input channel and tap, and a column for each output. Writing
// it out copies every pixel 9 times for a 3 x 3 kernel, and 961 times for 31 x 31. But a tap reads
// the same pixels as the tap above it, shifted by one line of the image. Take a 3 x 3 image and a
// 2 x 2 kernel, which give 2 x 2 outputs:
//
//   image     tap      its row of the matrix      strips
//   a b c     (0, 0)   a b d e                    a b d e g h     (1, 0) starts at d
//   d e f     (0, 1)   b c e f                    b c e f h i     (1, 1) starts at e
//   g h i     (1, 0)   d e g h
//             (1, 1)   e f h i
//
// So only one *strip* of pixels is copied for each column of the kernel, and a list says where in
// the strips each row of the matrix starts. Padding, stride and dilation are all handled here, and
// what remains is a plain matmul. If a region has several images, each line of a strip holds that
// line of every image, one after another.
#pragma once

#include "matmul/micro_kernel.hpp"
#include "regions.hpp"

namespace wick::cpu {

template <class T>
class Im2col {
 public:
  static constexpr int64_t kMostRows = 288;
  static constexpr int64_t kMostColumns = 2048 / sizeof(T);
  static constexpr int64_t kCacheLine = 64 / sizeof(T);

  // Lays out the strips for the given `rows` of the matrix, and for the columns of `region`.
  void arrange(const Window& window, const Region& region, Range rows) {
    window_ = window;
    region_ = region;
    const Axis& down = window.down;
    const int64_t width = window.across.taps;
    // The tap `period` rows lower in the kernel reads the same pixels, `shift` output rows earlier.
    const int64_t period = down.stride / std::gcd(down.stride, down.dilation);
    const int64_t shift = period * down.dilation / down.stride;
    const bool can_share = shift < region.rows.count;

    strip_count_ = 0;
    std::fill_n(starts_, rows.count, kUnplaced);
    int64_t used = 0;
    Tap tap{rows.first / window.taps(), rows.first / width % down.taps, rows.first % width};
    for (int64_t row = 0; row < rows.count; ++row, advance(tap)) {
      if (starts_[row] != kUnplaced) continue;
      starts_[row] = used;
      int64_t extra_lines = 0;
      for (int64_t below = period;
           can_share && tap.row + below < down.taps && row + below * width < rows.count;
           below += period) {
        extra_lines += shift;
        starts_[row + below * width] = used + extra_lines * line_length();
      }
      // A spare cache line lets the last vector of a row be read whole. Giving each strip an odd
      // number of cache lines keeps the strips from mapping to the same cache sets.
      const int64_t lines = region.rows.count + extra_lines;
      const int64_t size = ((ceil_div(lines * line_length(), kCacheLine) + 1) | 1) * kCacheLine;
      strips_[strip_count_++] = {tap, lines, {used, size}};
      used += size;
    }
  }

  ListedRows<T> matrix() { return {values_, starts_}; }

  // Fills the block from `x`, which is channel 0 of image 0. Images lie `image_stride` apart.
  void gather(const T* x, int64_t image_stride) {
    const bool has_padding = window_.down.padding > 0 || window_.across.padding > 0;
    with_stride([&](auto stride) {
      for (const PixelStrip& strip : strips()) {
        const int64_t overwritten = has_padding ? 0 : strip.lines * line_length();
        std::fill(values_ + strip.memory.first + overwritten, values_ + strip.memory.end(), T{0});
        for_each_run(strip, x, image_stride, [stride](T* to, const T* from, int64_t count) {
          if (stride == 1) return copy_row(to, from, count);
          for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
        });
      }
    });
  }

  void clear() { std::fill_n(values_, strips().back().memory.end(), T{0}); }

  // col2im, the reverse of `gather`: adds each value to the pixel that it would have come from.
  void add_to(T* dx, int64_t image_stride) {
    with_stride([&](auto stride) {
      for (const PixelStrip& strip : strips()) {
        for_each_run(strip, dx, image_stride, [stride](const T* from, T* to, int64_t count) {
          if (stride == 1) return add_row(to, from, count);
          for (int64_t i = 0; i < count; ++i) to[i * stride] += from[i];
        });
      }
    });
  }

 private:
  static constexpr int32_t kUnplaced = -1;

  struct Tap {
    int64_t channel;
    int64_t row;
    int64_t column;
  };

  struct PixelStrip {
    Tap tap;  // the topmost of the taps that share the strip
    int64_t lines;
    Range memory;  // within `values_`
  };

  void advance(Tap& tap) const {
    if (++tap.column < window_.across.taps) return;
    tap.column = 0;
    if (++tap.row < window_.down.taps) return;
    tap.row = 0;
    ++tap.channel;
  }

  int64_t line_length() const { return region_.images.count * region_.columns.count; }
  std::span<const PixelStrip> strips() const { return {strips_, strips_ + strip_count_}; }

  // Calls body(horizontal stride). Strides 1 and 2 are constants, so that the loops vectorise.
  void with_stride(const auto& body) const {
    const int64_t stride = window_.across.stride;
    if (stride == 1) return body(std::integral_constant<int64_t, 1>());
    stride == 2 ? body(std::integral_constant<int64_t, 2>()) : body(stride);
  }

  // Calls visit(values, pixels, count) for each line of each image in a strip, except the padding.
  template <class Pixel>
  void for_each_run(const PixelStrip& strip, Pixel* x, int64_t image_stride, const auto& visit) {
    const auto [down, across] = window_;
    const int64_t top = down.pixel(region_.rows.first, strip.tap.row);
    const int64_t left = across.pixel(region_.columns.first, strip.tap.column);
    const Range lines = inside_image(down, top, down.stride, strip.lines);
    const Range run = inside_image(across, left, across.stride, region_.columns.count);
    if (lines.count == 0 || run.count == 0) return;

    const int64_t length = line_length();
    const int64_t first_row = strip.tap.channel * down.pixels + top + lines.first * down.stride;
    const int64_t row_step = std::min(down.stride, down.pixels) * across.pixels;
    T* values = values_ + strip.memory.first + lines.first * length + run.first;
    x += first_row * across.pixels + left + run.first * across.stride;
    for (int64_t image = 0; image < region_.images.count; ++image) {
      T* const image_values = values + image * region_.columns.count;
      Pixel* const pixels = x + (region_.images.first + image) * image_stride;
      for (int64_t line = 0; line < lines.count; ++line) {
        visit(image_values + line * length, pixels + line * row_step, run.count);
      }
    }
  }

  alignas(64) T values_[kMostRows * (kMostColumns + 2 * kCacheLine)];  // enough if none are shared
  int32_t starts_[kMostRows];
  PixelStrip strips_[kMostRows];
  int64_t strip_count_;
  Window window_;
  Region region_;
};

}  // namespace wick::cpu
