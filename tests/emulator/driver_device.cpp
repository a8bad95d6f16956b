// The driver's functions for finding the GPU and making its context current.
//
// There is one GPU, and it has the compute capability of an H100.
#include <cuda.h>

#include <cstring>

#include "api.hpp"

namespace wick::emulator {
namespace {

bool is_initialized = false;
thread_local int pushed_contexts = 0;

CUcontext primary_context() {
  static auto* const context = std::bit_cast<CUcontext>(next_handle());
  return context;
}

void require_device(CUdevice device) {
  if (!is_initialized) fault("cuInit has not been called");
  if (device != 0) fault("there is no device {}", device);
}

}  // namespace

std::mutex& api_mutex() {
  static auto* mutex = new std::mutex;
  return *mutex;
}

uintptr_t next_handle() {
  static uintptr_t last = 0x100;  // CUDA gives 0, 1 and 2 meanings of their own as streams
  return ++last;
}

void require_context() {
  if (pushed_contexts == 0) fault("this thread has no current context");
}

}  // namespace wick::emulator

using namespace wick::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in another style

CUresult cuInit(unsigned flags) {
  return api_call<CUresult>(__func__, [&] {
    if (flags != 0) fault("the flags must be 0");
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    is_initialized = visible == nullptr || visible[0] == '0';
    return is_initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
  });
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = nullptr;
  if (error == CUDA_SUCCESS) *text = "no error";
  if (error == CUDA_ERROR_OUT_OF_MEMORY) *text = "out of memory";
  if (error == CUDA_ERROR_NO_DEVICE) *text = "no CUDA-capable device is detected";
  if (error == CUDA_ERROR_INVALID_DEVICE) *text = "invalid device ordinal";
  if (error == CUDA_ERROR_NOT_FOUND) *text = "named symbol not found";
  if (error == CUDA_ERROR_NOT_READY) *text = "device not ready";
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// NVIDIA's own libraries ask here for the driver's private functions, and NVRTC crashes if there is
// nobody to ask. Told that there are none, it only does without its cache.
CUresult cuGetExportTable(const void** table, const CUuuid* /*id*/) {
  *table = nullptr;
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return api_call<CUresult>(__func__, [&] {
    require_device(0);
    *count = 1;
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return api_call<CUresult>(__func__, [&] {
    require_device(0);
    *device = 0;
    return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return api_call<CUresult>(__func__, [&] {
    require_device(device);
    if (length <= 0) fault("there is no room for the name");
    std::snprintf(name, length, "Wick emulator");
  });
}

// Every process gets the same UUID, so the ranks of a job see that they share a GPU.
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return api_call<CUresult>(__func__, [&] {
    require_device(device);
    std::strncpy(uuid->bytes, "Wick emulator", sizeof uuid->bytes);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return api_call<CUresult>(__func__, [&] {
    require_device(device);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) {
      *value = 9;
    } else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) {
      *value = 0;
    } else {
      fault("unknown attribute {}", static_cast<int>(attribute));
    }
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return api_call<CUresult>(__func__, [&] {
    require_device(device);
    *context = primary_context();
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return api_call<CUresult>(__func__, [&] {
    if (context != primary_context()) fault("there is no such context");
    ++pushed_contexts;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return api_call<CUresult>(__func__, [&] {
    require_context();
    --pushed_contexts;
    if (context != nullptr) *context = primary_context();
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
