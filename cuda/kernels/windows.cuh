// The kernels that slide a window over images (core/opcodes/window.hpp): pooling, and the two that
// turn a convolution into a matrix product and back (nn/convolution.cpp).
//
// The obvious gradient takes each window and adds to the pixels under it. Windows overlap, so that
// needs atomics, whose order changes from run to run. Here it is the other way round: a thread has
// one pixel, works out which windows cover it, and adds up their shares by itself.
#pragma once

#include "common.cuh"

namespace wick::cuda {

// An Axis, and those of its outputs that are being worked on.
struct Slide {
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
  Slide down;
  Slide across;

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

// "im2col": writes the matrix of columns, [channels, taps, images, outputs], a thread an element.
// A weight's gradient needs two such matrices, so one launch may do several.
template <class T, int Jobs>
struct GatherPatches {
  struct Job {
    T* columns;
    const T* x;
    Int numel;
    Loop<6, 3> loop;  // takes an element to its plane of x, and its row and column with the padding
    Windows windows;
  };

  Job jobs[Jobs];

  __device__ void run() const {
#pragma unroll
    for (const Job& job : jobs) {
      const auto& [down, across] = job.windows;
      for (Int e = thread_index(); e < job.numel; e += thread_count()) {
        const Int row = down.pixel(0, 0) + job.loop.offset(1, e);
        const Int column = across.pixel(0, 0) + job.loop.offset(2, e);
        const bool is_inside = down.is_inside(row) && across.is_inside(column);
        job.columns[e] =
            is_inside ? job.x[job.loop.offset(0, e) + row * across.pixels + column] : 0;
      }
    }
  }
};

// "col2im", the reverse: each pixel gets the sum of the elements that were copies of it.
template <class T>
struct AddPatches {
  T* dx;
  const T* columns;
  Int numel;
  Loop<4, 4> loop;  // takes a pixel to its place in dx, its plane in `columns`, its row and column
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
  T* winner;  // or null
  Int numel;
  Loop<3, 3> loop;  // takes an output to its plane of x, its row and its column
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
      if (winner != nullptr) winner[e] = best_tap;
    }
  }
};

// A thread for each pixel.
template <bool IsMax, class T>
struct Unpool {
  T* dx;
  const T* dy;
  const T* winner;
  Int numel;
  Loop<3, 3> loop;  // takes a pixel to its plane of dy, its row and its column
  Windows windows;

  __device__ void run() const {
    for (Int e = thread_index(); e < numel; e += thread_count()) {
      T sum = 0;
      windows.for_each_over(loop.offset(1, e), loop.offset(2, e), [&](Int tap, Int p, Int q) {
        const Int output = loop.offset(0, e) + p * windows.across.outputs + q;
        if (!IsMax || winner[output] == tap) sum += dy[output];
      });
      dx[e] = IsMax ? sum : sum / (windows.down.taps * windows.across.taps);
    }
  }
};

}  // namespace wick::cuda
