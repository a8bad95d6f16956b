// Fuzzes the .npz reader. What it accepts is within the limit, but for widening.
#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace wick;
  constexpr int64_t kMostBytes = 1 << 20;
  return fuzz::feed(bytes, size, [&](const std::string& path) {
    int64_t total = 0;
    for (const auto& [name, array] : load_npz(path, Device::cpu(), {.max_bytes = kMostBytes})) {
      total += array.numel() * size_of(array.dtype());
    }
    fuzz::require(total <= 2 * kMostBytes);
  });
}
