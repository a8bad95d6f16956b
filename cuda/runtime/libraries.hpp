// The three NVIDIA libraries that Wick calls, each opened when it is first needed.
//
// None is linked. A program built with CUDA therefore starts on a machine with no driver, and
// one that stays on the CPU never maps the hundreds of megabytes of cuBLAS and NVRTC.
#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#include <string>

namespace wick::cuda {

class Library {
 public:
  // Throws DeviceError, ending in `advice`, if there is no such library.
  Library(const std::string& file, const char* advice);

 protected:
  void* find(const char* symbol) const;
  void* find_or_null(const char* symbol) const;

 private:
  std::string file_;
  void* handle_;
};

// Declares a function pointer with the name and type of a library function. cuda.h renames many
// functions to their current version, such as cuMemAlloc to cuMemAlloc_v2. Quoting through a second
// macro expands that rename, so the versioned symbol is the one looked up.
#define WICK_QUOTE(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared
#define WICK_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(WICK_QUOTE(name)))
// NOLINTEND(bugprone-macro-parentheses)

struct Driver : Library {
  using Library::Library;
  WICK_IMPORT(cuInit);
  WICK_IMPORT(cuGetErrorString);
  WICK_IMPORT(cuDeviceGetCount);
  WICK_IMPORT(cuDeviceGet);
  WICK_IMPORT(cuDeviceGetAttribute);
  WICK_IMPORT(cuDeviceGetUuid);
  WICK_IMPORT(cuDriverGetVersion);
  WICK_IMPORT(cuDevicePrimaryCtxRetain);
  WICK_IMPORT(cuCtxPushCurrent);
  WICK_IMPORT(cuCtxPopCurrent);
  WICK_IMPORT(cuMemAlloc);
  WICK_IMPORT(cuMemFree);
  WICK_IMPORT(cuMemHostAlloc);
  WICK_IMPORT(cuMemcpyHtoDAsync);
  WICK_IMPORT(cuMemcpyDtoHAsync);
  WICK_IMPORT(cuStreamCreate);
  WICK_IMPORT(cuStreamSynchronize);
  WICK_IMPORT(cuStreamBeginCapture);
  WICK_IMPORT(cuStreamEndCapture);
  WICK_IMPORT(cuEventCreate);
  WICK_IMPORT(cuEventRecord);
  WICK_IMPORT(cuEventQuery);
  WICK_IMPORT(cuEventSynchronize);
  WICK_IMPORT(cuModuleLoadData);
  WICK_IMPORT(cuModuleGetFunction);
  WICK_IMPORT(cuLaunchKernel);
  WICK_IMPORT(cuGraphCreate);
  WICK_IMPORT(cuGraphDestroy);
  WICK_IMPORT(cuGraphAddKernelNode);
  WICK_IMPORT(cuGraphAddChildGraphNode);
  WICK_IMPORT(cuGraphInstantiateWithFlags);
  WICK_IMPORT(cuGraphExecKernelNodeSetParams);
  WICK_IMPORT(cuGraphExecDestroy);
  WICK_IMPORT(cuGraphLaunch);
};

struct Nvrtc : Library {
  using Library::Library;
  WICK_IMPORT(nvrtcGetErrorString);
  WICK_IMPORT(nvrtcGetNumSupportedArchs);
  WICK_IMPORT(nvrtcGetSupportedArchs);
  WICK_IMPORT(nvrtcCreateProgram);
  WICK_IMPORT(nvrtcDestroyProgram);
  WICK_IMPORT(nvrtcCompileProgram);
  WICK_IMPORT(nvrtcGetProgramLogSize);
  WICK_IMPORT(nvrtcGetProgramLog);
  WICK_IMPORT(nvrtcGetCUBINSize);
  WICK_IMPORT(nvrtcGetCUBIN);
  WICK_IMPORT(nvrtcGetPTXSize);
  WICK_IMPORT(nvrtcGetPTX);
};

struct CublasLt : Library {
  using Library::Library;
  WICK_IMPORT(cublasLtCreate);
  WICK_IMPORT(cublasLtGetStatusString);
  WICK_IMPORT(cublasLtMatmulDescCreate);
  WICK_IMPORT(cublasLtMatmulDescDestroy);
  WICK_IMPORT(cublasLtMatmulDescSetAttribute);
  WICK_IMPORT(cublasLtMatrixLayoutCreate);
  WICK_IMPORT(cublasLtMatrixLayoutDestroy);
  WICK_IMPORT(cublasLtMatrixLayoutSetAttribute);
  WICK_IMPORT(cublasLtMatmulPreferenceCreate);
  WICK_IMPORT(cublasLtMatmulPreferenceDestroy);
  WICK_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  WICK_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  WICK_IMPORT(cublasLtMatmul);
  // Only for telling NVIDIA's faulty algorithms from the rest. Null if the library lacks it.
  decltype(&::cublasLtMatmulAlgoConfigGetAttribute) read_algorithm =
      reinterpret_cast<decltype(read_algorithm)>(
          find_or_null("cublasLtMatmulAlgoConfigGetAttribute"));
};

#undef WICK_IMPORT
#undef WICK_QUOTE

const Driver& driver();
const Nvrtc& nvrtc();
const CublasLt& cublas();

// Each throws DeviceError or OutOfMemoryError unless the call worked: "could not <task>: ...".
void check(CUresult result, const char* task);
void check(nvrtcResult result, const char* task);
void check(cublasStatus_t status, const char* task);

}  // namespace wick::cuda
