// The kernels that slide a window over images (core/opcodes/window.hpp): pooling, and im2col and
// col2im, which turn a convolution into a matmul and back (nn/convolution.cpp).
//
// The obvious backward kernel scatters: it takes each window and adds to the pixels under it.
// Windows overlap, so that needs atomics, whose order changes from run to run. These kernels gather
// instead: a thread takes one pixel, finds the windows that cover it, and sums their contributions.
#pragma once

#include "common.cuh"

namespace wick::cuda {

// An Axis of the window, and the range of its outputs that this launch covers.
struct WindowAxis {
  Int pixels;
  Int taps;
  Divisor stride;
  Int padding;
  Int dilation;
  Int first_output;
  Int outputs;

  __device__ Int pixel(Int output, Int tap) const {
    return (first_output + output) * stride.size + tap * dilation - padding;
  }
  __device__ bool is_inside(Int pixel) const { return pixel >= 0 && pixel < pixels; }

  // The inverse of `pixel`: the output whose window has this tap on that pixel, or -1.
  __device__ Int output_at(Int pixel, Int tap) const {
    const Int start = pixel + padding - tap * dilation;
    if (start < 0) return -1;
    const Int output = quotient(start, stride);
    const bool is_ours = output >= first_output && output < first_output + outputs;
    return is_ours && output * stride.size == start ? output - first_output : -1;
  }
};

struct Windows {
  WindowAxis down;
  WindowAxis across;

  // Calls visit(tap, pixel) for each pixel in the window of an output. Padding is left out.
  template <class Visit>
  __device__ void for_each_under(Int p, Int q, Visit visit) const {
    for (Int r = 0; r < down.taps; ++r) {
      const Int row = down.pixel(p, r);
      for (Int s = 0; down.is_inside(row) && s < across.taps; ++s) {
        const Int column = across.pixel(q, s);
        if (across.is_inside(column)) visit(r * across.taps + s, row * across.pixels + column);
      }
    }
  }

  // Calls visit(tap, output row, output column) for each window that covers a pixel.
  template <class Visit>
  __device__ void for_each_over(Int row, Int column, Visit visit) const {
    for (Int r = 0; r < down.taps; ++r) {
      const Int p = down.output_at(row, r);
      for (Int s = 0; p >= 0 && s < across.taps; ++s) {
        const Int q = across.output_at(column, s);
        if (q >= 0) visit(r * across.taps + s, p, q);
      }
    }
  }
};

// Writes the im2col matrix, [channels, taps, images, outputs], with a thread for each element. A
// weight's gradient needs two such matrices, so one launch may solve several problems.
template <class T, int Problems>
struct Im2col {
  struct Problem {
    T* columns;
    const T* x;
    Int numel;
    Loop<6, 3> loop;  // maps an element to its plane of x, and its row and column with the padding
    Windows windows;
  };

  Problem problems[Problems];

  __device__ void run() const {
#pragma unroll
    for (const Problem& problem : problems) {
      const auto& [down, across] = problem.windows;
      for (Int e = thread_index(); e < problem.numel; e += thread_count()) {
        const Int row = down.pixel(0, 0) + problem.loop.offset(1, e);
        const Int column = across.pixel(0, 0) + problem.loop.offset(2, e);
        const bool is_inside = down.is_inside(row) && across.is_inside(column);
        problem.columns[e] =
            is_inside ? problem.x[problem.loop.offset(0, e) + row * across.pixels + column] : 0;
      }
    }
  }
};

// The reverse of im2col: each pixel gets the sum of the elements that were copies of it.
template <class T>
struct Col2im {
  T* dx;
  const T* columns;
  Int numel;
  Loop<4, 4> loop;  // maps a pixel to its offset in dx, its plane in `columns`, its row and column
  Int top;          // rows and columns count from here
  Int left;
  Windows windows;
  Int tap_stride;
  Int accumulates;  // if other launches add to the same image

  __device__ void run() const {
    for (Int e = thread_index(); e < numel; e += thread_count()) {
      T& pixel = dx[loop.offset(0, e)];
      const T* plane = columns + loop.offset(1, e);
      T sum = accumulates ? pixel : 0;
      windows.for_each_over(top + loop.offset(2, e), left + loop.offset(3, e),
                            [&](Int tap, Int p, Int q) {
                              sum += plane[tap * tap_stride + p * windows.across.outputs + q];
                            });
      pixel = sum;
    }
  }
};

// A thread for each output. Of equal maxima the first wins, and a NaN beats whatever came before.
template <bool IsMax, class T>
struct Pool {
  T* y;
  const T* x;
  T* argmax;  // or null
  Int numel;
  Loop<3, 3> loop;  // maps an output to its plane of x, its row and its column
  Windows windows;

  __device__ void run() const {
    const auto& [down, across] = windows;
    for (Int e = thread_index(); e < numel; e += thread_count()) {
      Wide<T> sum = 0;
      T best = 0;
      Int best_tap = -1;
      windows.for_each_under(loop.offset(1, e), loop.offset(2, e), [&](Int tap, Int pixel) {
        const T value = x[loop.offset(0, e) + pixel];
        sum += value;
        if (best_tap < 0 || value > best || value != value) {
          best = value;
          best_tap = tap;
        }
      });
      y[e] = IsMax ? best : static_cast<T>(sum / (down.taps * across.taps));
      if (argmax != nullptr) argmax[e] = best_tap;
    }
  }
};

// The backward pass of `Pool`, with a thread for each pixel.
template <bool IsMax, class T>
struct Unpool {
  T* dx;
  const T* dy;
  const T* argmax;
  Int numel;
  Loop<3, 3> loop;  // maps a pixel to its plane of dy, its row and its column
  Windows windows;

  __device__ void run() const {
    for (Int e = thread_index(); e < numel; e += thread_count()) {
      T sum = 0;
      windows.for_each_over(loop.offset(1, e), loop.offset(2, e), [&](Int tap, Int p, Int q) {
        const Int output = loop.offset(0, e) + p * windows.across.outputs + q;
        if (!IsMax || argmax[output] == tap) sum += dy[output];
      });
      dx[e] = IsMax ? sum : sum / (windows.down.taps * windows.across.taps);
    }
  }
};

}  // namespace wick::cuda
