// The driver with nothing of Wick's backend in between, so that a test can misuse it on purpose.
#pragma once

#include "runtime/jit.hpp"
#include "runtime/libraries.hpp"
#include "testing.hpp"

namespace wick::testing {

inline void must(CUresult result) { cuda::check(result, "do as the test asks"); }
inline void must(cublasStatus_t status) { cuda::check(status, "do as the test asks"); }

// Sets one of the emulator's switches for a scope.
struct Switch {
  Switch(const char* its_name, const char* value) : name(its_name) { setenv(name, value, 1); }
  ~Switch() { unsetenv(name); }
  Switch(const Switch&) = delete;
  Switch& operator=(const Switch&) = delete;

  const char* name;
};

class BareGpu {
 public:
  BareGpu() {
    CUcontext context = nullptr;
    must(api.cuInit(0));
    must(api.cuDevicePrimaryCtxRetain(&context, 0));
    must(api.cuCtxPushCurrent(context));
    must(api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  }
  ~BareGpu() { api.cuCtxPopCurrent(nullptr); }
  BareGpu(const BareGpu&) = delete;
  BareGpu& operator=(const BareGpu&) = delete;

  // A kernel with this body, which sees `int* x`, `int n`, and the thread's number `i`.
  CUfunction kernel(const std::string& body) const {
    const std::string source =
        "extern \"C\" __global__ void planted(int* x, int n) {\n"
        "  const int i = blockIdx.x * blockDim.x + threadIdx.x;\n" +
        body + "\n}";
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    must(api.cuModuleLoadData(&module, cuda::compile_kernel(source, 90).data()));
    must(api.cuModuleGetFunction(&function, module, "planted"));
    return function;
  }

  CUdeviceptr allocate(size_t count) const {
    CUdeviceptr x = 0;
    must(api.cuMemAlloc(&x, count * sizeof(int)));
    return x;
  }

  CUdeviceptr upload(const std::vector<int>& values) const {
    const CUdeviceptr x = allocate(values.size());
    must(api.cuMemcpyHtoDAsync(x, values.data(), values.size() * sizeof(int), stream));
    return x;
  }

  std::vector<int> download(CUdeviceptr x, size_t count) const {
    std::vector<int> values(count);
    must(api.cuMemcpyDtoHAsync(values.data(), x, count * sizeof(int), stream));
    wait();
    return values;
  }

  void launch(const std::string& body, int blocks, int threads, CUdeviceptr x, int n = 0) const {
    std::array<void*, 2> arguments = {&x, &n};
    must(api.cuLaunchKernel(kernel(body), blocks, 1, 1, threads, 1, 1, 0, stream, arguments.data(),
                            nullptr));
  }

  void wait() const { must(api.cuStreamSynchronize(stream)); }

  const cuda::Driver& api = cuda::driver();
  CUstream stream = nullptr;
};

}  // namespace wick::testing
