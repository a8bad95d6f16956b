// A stub for shards.cpp, in a build without archives.
#include <wick/archives.hpp>

#include "file.hpp"

namespace wick {

StateDict load_sharded_safetensors(const std::string& index, Device /*device*/) {
  data::refuse(index, "this Wick was built without archives. Build with -Darchives=enabled.");
}

}  // namespace wick
