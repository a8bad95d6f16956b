// Depthwise convolution, in which each output channel sees just one input channel.
//
// As a matmul, each channel of a 3 x 3 convolution would be one row of 9 weights times an im2col
// matrix 9 times the size of the image: nearly all copying, and no reuse for cuBLAS to exploit. So
// these kernels read the image in place, as pooling does. Adjacent threads have adjacent pixels, so
// their loads are coalesced, and the cache serves the overlap of their windows.
//
// An input channel may feed several consecutive output channels. Their number is the *multiplier*.
#pragma once

#include "thread_groups.cuh"
#include "windows.cuh"

namespace wick::cuda {

// The window of output (p, q) in one plane, with 0 for padding. The number of taps is a constant,
// so the loop unrolls and all its loads are in flight at once.
template <class T, int Down, int Across>
__device__ Lanes<T, Down * Across> window_at(const T* plane, const Windows& windows, Int p, Int q) {
  Lanes<T, Down * Across> x;
#pragma unroll
  for (int tap = 0; tap < Down * Across; ++tap) {
    const Int row = windows.down.pixel(p, tap / Across);
    const Int column = windows.across.pixel(q, tap % Across);
    const bool is_inside = windows.down.is_inside(row) && windows.across.is_inside(column);
    x.lane[tap] = is_inside ? plane[row * windows.across.pixels + column] : 0;
  }
  return x;
}

// A thread for each output.
template <class T, int Down, int Across>
struct Depthwise {
  T* y;
  const T* x;
  const T* w;
  const T* bias;  // or null
  Int numel;
  Loop<5, 4> loop;  // maps an output to its plane of x, its channel, its row and its column
  Windows windows;

  __device__ void run() const {
    for (Int e = thread_index(); e < numel; e += thread_count()) {
      const Int channel = loop.offset(1, e);
      const auto seen = window_at<T, Down, Across>(x + loop.offset(0, e), windows,
                                                   loop.offset(2, e), loop.offset(3, e));
      T sum = bias != nullptr ? bias[channel] : 0;
#pragma unroll
      for (int tap = 0; tap < Down * Across; ++tap) {
        sum = multiply_add(w[channel * Down * Across + tap], seen.lane[tap], sum);
      }
      y[e] = sum;
    }
  }
};

// The input's gradient. Each thread takes one pixel, and sums over the windows that cover it.
template <class T>
struct DepthwiseInput {
  T* dx;
  const T* dy;
  const T* w;
  Int multiplier;
  Int numel;
  Loop<4, 4> loop;  // maps a pixel to its first plane of dy, its first weight, its row and column
  Windows windows;

  __device__ void run() const {
    const auto& [down, across] = windows;
    for (Int e = thread_index(); e < numel; e += thread_count()) {
      T sum = 0;
      for (Int m = 0; m < multiplier; ++m) {
        const T* plane = dy + loop.offset(0, e) + m * down.outputs * across.outputs;
        const T* weights = w + loop.offset(1, e) + m * down.taps * across.taps;
        windows.for_each_over(loop.offset(2, e), loop.offset(3, e), [&](Int tap, Int p, Int q) {
          sum = multiply_add(weights[tap], plane[p * windows.across.outputs + q], sum);
        });
      }
      dx[e] = sum;
    }
  }
};

// A weight's gradient is a sum over all the outputs of its channel, in every image. A block takes a
// part of one channel, and each thread keeps a sum for each tap in registers. If there are several
// parts, a second launch (reduce.cuh) adds their sums.
template <class T, int Down, int Across>
struct DepthwiseWeight {
  T* sums;  // [parts, channels, taps]
  const T* x;
  const T* dy;
  Int multiplier;
  Int channels;  // of dy
  Int parts;
  Int length;       // outputs of one channel
  Loop<3, 4> loop;  // maps an output to its image in x, its offset in dy, its row and its column
  Windows windows;

  __device__ void run() const {
    const auto& [down, across] = windows;
    for (Int task = blockIdx.x; task < parts * channels; task += gridDim.x) {
      const Int channel = task % channels;
      const T* first_plane = x + channel / multiplier * down.pixels * across.pixels;
      const T* first_output = dy + channel * down.outputs * across.outputs;
      T own[Down * Across] = {};
      for (Int i = task / channels * kThreads + threadIdx.x; i < length; i += parts * kThreads) {
        const auto seen = window_at<T, Down, Across>(first_plane + loop.offset(0, i), windows,
                                                     loop.offset(2, i), loop.offset(3, i));
        const T gradient = first_output[loop.offset(1, i)];
#pragma unroll
        for (int tap = 0; tap < Down * Across; ++tap) {
          own[tap] = multiply_add(gradient, seen.lane[tap], own[tap]);
        }
      }
#pragma unroll
      for (int tap = 0; tap < Down * Across; ++tap) {
        const T sum = whole_block().sum(own[tap]);
        if (threadIdx.x == 0) sums[task * Down * Across + tap] = sum;
      }
    }
  }
};

}  // namespace wick::cuda
