// Fuzzes the safetensors reader, and the checkpoint reader on top of it.
#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace wick;
  return fuzz::feed(bytes, size, [&](const std::string& path) {
    int64_t total = 0;
    for (const auto& [name, tensor] : load_safetensors(path)) {
      total += tensor.numel() * size_of(tensor.dtype());
    }
    fuzz::require(std::cmp_less(total, 2 * size));  // U16 and U32 are widened

    data::Position position;
    data::Checkpoint(path, {{"position", position}}).load();
    fuzz::require(position.row >= 0 && position.row <= position.rows);
  });
}
