// Finding NVIDIA's libraries, and turning their error codes into exceptions.
#include "libraries.hpp"

#include <dlfcn.h>

#include "check.hpp"

namespace wick::cuda {
namespace {

constexpr int kToolkitMajor = CUDA_VERSION / 1000;
constexpr int kToolkitMinor = CUDA_VERSION % 1000 / 10;
constexpr const char* kToolkitAdvice =
    "Install the CUDA Toolkit that Wick was built with, or add its library folder to "
    "LD_LIBRARY_PATH.";

// Looks on the system's library path first, and then in the toolkit that Wick was built with.
void* open_library(const std::string& file) {
  void* handle = dlopen(file.c_str(), RTLD_LAZY);
  return handle != nullptr ? handle : dlopen((WICK_CUDA_LIBRARIES "/" + file).c_str(), RTLD_LAZY);
}

}  // namespace

Library::Library(const std::string& file, const char* advice)
    : file_(file), handle_(open_library(file)) {
  if (handle_ == nullptr) throw DeviceError(fmt::format("{} cannot be loaded. {}", file, advice));
}

void* Library::find_or_null(const char* symbol) const { return dlsym(handle_, symbol); }

void* Library::find(const char* symbol) const {
  void* function = find_or_null(symbol);
  if (function == nullptr) {
    throw DeviceError(fmt::format("{} is too old for CUDA {}.{}: it has no {}.", file_,
                                  kToolkitMajor, kToolkitMinor, symbol));
  }
  return function;
}

// These are never destroyed: a tensor that outlives main may still free its memory.

const Driver& driver() {
  static const auto* library = new Driver("libcuda.so.1", "Is the NVIDIA driver installed?");
  return *library;
}

const Nvrtc& nvrtc() {
  static const auto* library = [] {
    // NVRTC opens this library by its bare name, which works from any folder once it is loaded.
    open_library(fmt::format("libnvrtc-builtins.so.{}.{}", kToolkitMajor, kToolkitMinor));
    return new Nvrtc(fmt::format("libnvrtc.so.{}", kToolkitMajor), kToolkitAdvice);
  }();
  return *library;
}

const CublasLt& cublas() {
  static const auto* library =
      new CublasLt(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR), kToolkitAdvice);
  return *library;
}

void check(CUresult result, const char* task) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  if (driver().cuGetErrorString(result, &reason) != CUDA_SUCCESS) reason = "unknown error";
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail<OutOfMemoryError>("CUDA could not {}: {}.", task, reason);
  }
  fail<DeviceError>("CUDA could not {}: {} (error {}).", task, reason, static_cast<int>(result));
}

void check(nvrtcResult result, const char* task) {
  if (result == NVRTC_SUCCESS) return;
  fail<DeviceError>("NVRTC could not {}: {}.", task, nvrtc().nvrtcGetErrorString(result));
}

void check(cublasStatus_t status, const char* task) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const char* reason = cublas().cublasLtGetStatusString(status);
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    fail<OutOfMemoryError>("cuBLAS could not {}: {}.", task, reason);
  }
  fail<DeviceError>("cuBLAS could not {}: {}.", task, reason);
}

}  // namespace wick::cuda
