// Stubs for npz.cpp and save_npz.cpp, in a build without .npz support.
#include <wick/archives.hpp>

#include "file.hpp"

namespace wick {
namespace {

[[noreturn]] void refuse_npz(const std::string& path) {
  data::refuse(path,
               "this Wick was built without .npz. Install libzip, and build with "
               "-Darchives=enabled -Dnpz=enabled.");
}

}  // namespace

void save_npz(const std::string& path, const StateDict& /*arrays*/) { refuse_npz(path); }

void save_npz_compressed(const std::string& path, const StateDict& /*arrays*/) { refuse_npz(path); }

StateDict load_npz(const std::string& path, Device /*device*/, const NpzOptions& /*options*/) {
  refuse_npz(path);
}

}  // namespace wick
