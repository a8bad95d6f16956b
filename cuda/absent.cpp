// The stub that replaces the CUDA backend in a build without it.
#include "backend.hpp"
#include "check.hpp"

namespace wick {

int cuda::device_count() { return 0; }

Backend& cuda_backend(int index) {
  fail<DeviceError>(
      "cuda:{} is not available: Wick was built without CUDA. Install the CUDA Toolkit, version 12 "
      "or later, and configure with -Dcuda=enabled.",
      index);
}

}  // namespace wick
