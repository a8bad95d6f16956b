// The host's side of a CUDA kernel: compile it, copy its input to the GPU, launch it, and copy its
// result back. These are calls to NVIDIA's driver, the same that cuda/runtime/gpu.cpp makes.
//
// cuda.cpp and the CUDA exercises share this file. Under tests/with_emulator the driver is Wick's
// emulator, which also says what each launch cost.
#pragma once

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "costs.hpp"
#include "runtime/jit.hpp"
#include "runtime/libraries.hpp"

using wick::emulator::Cost;

// How many blocks a launch has, or how many threads a block has, along two axes.
struct Dim2 {
  int x;
  int y = 1;
};

struct Result {
  std::vector<float> y;
  double microseconds;       // of one launch; on the emulator it means nothing
  std::optional<Cost> cost;  // of one launch, on the emulator
};

inline int64_t bytes_moved(const Cost& cost) { return cost.sectors * wick::emulator::kSectorBytes; }
inline int percent_used(const Cost& cost) {
  return cost.sectors > 0 ? 100 * cost.bytes_asked / bytes_moved(cost) : 0;
}

class Launcher {
 public:
  explicit Launcher(const std::string& source) {
    setenv("WICK_EMULATOR_COSTS", "1", /*overwrite=*/1);
    CUcontext context = nullptr;
    must(api_.cuInit(0));
    must(api_.cuDevicePrimaryCtxRetain(&context, 0));
    must(api_.cuCtxPushCurrent(context));
    must(api_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));

    // NVRTC compiles the text for the GPU that is there, such as architecture 90 for an H100.
    int major = 0;
    int minor = 0;
    must(api_.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    must(api_.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
    const std::string image = wick::cuda::compile_kernel(source, 10 * major + minor);
    must(api_.cuModuleLoadData(&module_, image.data()));

    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    take_cost_ = reinterpret_cast<decltype(take_cost_)>(dlsym(driver, "wick_emulator_take_cost"));
  }

  bool is_emulated() const { return take_cost_ != nullptr; }

  // Runs the kernel name(const float* x, float* y, int n).
  Result run(const char* name, Dim2 grid, Dim2 block, const std::vector<float>& x, size_t y_size,
             int n) const {
    std::vector<float> y(y_size);
    CUfunction kernel = nullptr;
    CUdeviceptr x_on_gpu = 0;
    CUdeviceptr y_on_gpu = 0;
    must(api_.cuModuleGetFunction(&kernel, module_, name));
    must(api_.cuMemAlloc(&x_on_gpu, x.size() * sizeof(float)));
    must(api_.cuMemAlloc(&y_on_gpu, y.size() * sizeof(float)));
    void* arguments[] = {&x_on_gpu, &y_on_gpu, &n};
    const auto launch = [&] {
      must(api_.cuLaunchKernel(kernel, grid.x, grid.y, 1, block.x, block.y, 1, 0, stream_,
                               arguments, nullptr));
    };

    // These three only join the stream's queue. The fourth call waits until they have run.
    must(api_.cuMemcpyHtoDAsync(x_on_gpu, x.data(), x.size() * sizeof(float), stream_));
    launch();
    must(api_.cuMemcpyDtoHAsync(y.data(), y_on_gpu, y.size() * sizeof(float), stream_));
    must(api_.cuStreamSynchronize(stream_));

    // The clock must wait too. Without the wait it would time the queueing, and not the work.
    const int launches = is_emulated() ? 1 : 20;
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < launches; ++i) launch();
    must(api_.cuStreamSynchronize(stream_));
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;

    must(api_.cuMemFree(x_on_gpu));
    must(api_.cuMemFree(y_on_gpu));
    Result result{y, time.count() / launches, {}};
    if (is_emulated()) take_cost_(&result.cost.emplace());
    return result;
  }

 private:
  static void must(CUresult result) { wick::cuda::check(result, "run the course's kernel"); }

  const wick::cuda::Driver& api_ = wick::cuda::driver();
  decltype(&wick_emulator_take_cost) take_cost_ = nullptr;
  CUstream stream_ = nullptr;
  CUmodule module_ = nullptr;
};
