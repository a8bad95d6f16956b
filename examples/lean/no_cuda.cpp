// A stub for the CUDA backend, which `./run` links into an example on a machine with no GPU.
#include "backend.hpp"
#include "check.hpp"

namespace wick {

int cuda::device_count() { return 0; }

Backend& cuda_backend(int index) {
  fail<DeviceError>(
      "cuda:{} is not available: ./run found no GPU, and linked this program without CUDA. "
      "`ninja -C build` links it with the whole library.",
      index);
}

}  // namespace wick
