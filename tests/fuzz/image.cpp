// Fuzzes the PNG and JPEG readers, and the EXIF parser. What they accept is an image within the
// limit.
#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace wick;
  constexpr int64_t kMostPixels = 1 << 14;
  return fuzz::feed(bytes, size, [&](const std::string& path) {
    const Tensor image = data::load_image(path, {.max_pixels = kMostPixels});
    fuzz::require(image.dim() == 3 && image.size(0) == 3 && image.numel() <= 3 * kMostPixels);
    fuzz::require(image.min().item<float>() >= 0 && image.max().item<float>() <= 1);
  });
}
