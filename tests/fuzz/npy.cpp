// Fuzzes the .npy reader. What it accepts is smaller than the file, or than twice it if widened.
#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace wick;
  return fuzz::feed(bytes, size, [&](const std::string& path) {
    const Tensor array = load_npy(path);
    fuzz::require(std::cmp_less(array.numel() * size_of(array.dtype()), 2 * size));
  });
}
