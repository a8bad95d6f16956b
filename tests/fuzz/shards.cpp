// Fuzzes the reader of an index of shards. One shard is beside the index and one is a folder above,
// where no index may reach it.
#include "fuzz.hpp"
#include "scratch.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace wick;
  static const testing::Scratch scratch;
  if (std::filesystem::create_directory(scratch.path("model"))) {
    save_safetensors(scratch.path("model/1"), {{"a", ones({1})}});
    save_safetensors(scratch.path("1"), {{"a", ones({1})}, {"outside", ones({1})}});
  }
  return fuzz::feed(bytes, size, [&](const std::string& path) {
    const std::string index = scratch.path("model/index");
    if (!std::filesystem::is_symlink(index)) std::filesystem::create_symlink(path, index);
    fuzz::require(!load_sharded_safetensors(index).contains("outside"));
  });
}
