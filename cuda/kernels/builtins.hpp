// What NVRTC gives every kernel, declared for clangd and clang-tidy. No build includes this file.
//
// Clang's full CUDA headers need a toolkit, and one that is no newer than Clang. With these few
// lines instead, the kernels can be read and checked on any machine.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's
#define __CUDACC__
#define __CUDACC_RTC__
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#include <__clang_cuda_builtin_vars.h>           // threadIdx, blockIdx and gridDim
#include <__clang_cuda_math_forward_declares.h>  // exp, sqrt and the rest

__device__ float fmaf(float a, float b, float c);
__device__ void* memcpy(void* to, const void* from, decltype(sizeof(0)) bytes);
__device__ int __popc(unsigned bits);
__device__ unsigned __umulhi(unsigned a, unsigned b);
__device__ unsigned __float_as_uint(float x);
__device__ float __uint_as_float(unsigned bits);
__device__ unsigned __shfl_xor_sync(unsigned lanes, unsigned value, int lane_mask);
template <class Word>
__device__ Word atomicCAS(Word* at, int expected, int value);
// NOLINTEND(bugprone-reserved-identifier)
