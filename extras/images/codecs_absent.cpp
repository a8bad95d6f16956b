// Stubs for png.cpp and jpeg.cpp, in a build without libpng and libjpeg.
#include "codecs.hpp"

namespace wick::data {
namespace {

[[noreturn]] void absent(const std::string& path) {
  refuse(path,
         "this Wick was built without images. Install libpng and libjpeg, and build with "
         "-Dimages=enabled.");
}

}  // namespace

Pixels decode_png(const InputFile& file, FILE* /*stream*/, int64_t /*max_pixels*/) {
  absent(file.path());
}

Pixels decode_jpeg(const InputFile& file, FILE* /*stream*/, int64_t /*max_pixels*/) {
  absent(file.path());
}

std::string encode_png(const std::string& path, const Pixels& /*pixels*/) { absent(path); }

}  // namespace wick::data
