// The host's side of a CUDA kernel: compile it, copy its input to the GPU, launch it, and copy its
// result back. These are calls to NVIDIA's driver, the same that cuda/runtime/gpu.cpp makes.
#pragma once

#include <string>
#include <vector>

#include "runtime/jit.hpp"
#include "runtime/libraries.hpp"

// The worked example of docs/tour-speed.md.
inline const std::string kTwice = R"(
extern "C" __global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
)";

class Launcher {
 public:
  explicit Launcher(const std::string& source) {
    CUcontext context = nullptr;
    must(api_.cuInit(0));
    must(api_.cuDevicePrimaryCtxRetain(&context, 0));
    must(api_.cuCtxPushCurrent(context));
    must(api_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    must(api_.cuModuleLoadData(&module_, wick::cuda::compile_kernel(source, 90).data()));
  }

  // Runs name(x, y, n) in `blocks` blocks of 64 threads, and returns y.
  std::vector<double> run(const char* name, int blocks, const std::vector<float>& x, size_t y_size,
                          int n) const {
    std::vector<float> y(y_size);
    CUfunction kernel = nullptr;
    CUdeviceptr x_on_gpu = 0;
    CUdeviceptr y_on_gpu = 0;
    must(api_.cuModuleGetFunction(&kernel, module_, name));
    must(api_.cuMemAlloc(&x_on_gpu, x.size() * sizeof(float)));
    must(api_.cuMemAlloc(&y_on_gpu, y.size() * sizeof(float)));

    // These three only join the stream's queue. The fourth call waits until they have run.
    void* arguments[] = {&x_on_gpu, &y_on_gpu, &n};
    must(api_.cuMemcpyHtoDAsync(x_on_gpu, x.data(), x.size() * sizeof(float), stream_));
    must(api_.cuLaunchKernel(kernel, blocks, 1, 1, 64, 1, 1, 0, stream_, arguments, nullptr));
    must(api_.cuMemcpyDtoHAsync(y.data(), y_on_gpu, y.size() * sizeof(float), stream_));
    must(api_.cuStreamSynchronize(stream_));

    must(api_.cuMemFree(x_on_gpu));
    must(api_.cuMemFree(y_on_gpu));
    return {y.begin(), y.end()};
  }

 private:
  static void must(CUresult result) { wick::cuda::check(result, "run the exercise's kernel"); }

  const wick::cuda::Driver& api_ = wick::cuda::driver();
  CUstream stream_ = nullptr;
  CUmodule module_ = nullptr;
};
