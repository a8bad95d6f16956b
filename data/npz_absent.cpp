// What stands in for npz.cpp and save_npz.cpp in a build without libzip.
#include <wick/files.hpp>

#include "file.hpp"

namespace wick {
namespace {

[[noreturn]] void absent(const std::string& path) {
  data::refuse(path,
               "this Wick was built without .npz. Install libzip, and build with -Dnpz=enabled.");
}

}  // namespace

void save_npz(const std::string& path, const StateDict& /*arrays*/) { absent(path); }

void save_npz_compressed(const std::string& path, const StateDict& /*arrays*/) { absent(path); }

StateDict load_npz(const std::string& path, Device /*device*/, const NpzOptions& /*options*/) {
  absent(path);
}

}  // namespace wick
