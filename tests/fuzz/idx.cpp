// Fuzzes the IDX reader, on plain and gzipped files.
#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  return wick::fuzz::feed(bytes, size, [](const std::string& path) { wick::load_idx(path); });
}
