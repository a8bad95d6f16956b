// Wick's interface to libpng and libjpeg. Only png.cpp and jpeg.cpp call those libraries, so a
// statically linked program that uses no images needs neither.
#pragma once

#include <csetjmp>
#include <cstdio>
#include <memory>

#include "file.hpp"

namespace wick::data {

// A decoded image in its file's layout: row by row, with the channels of each pixel interleaved.
struct Pixels {
  // Throws if the size, which comes from the file's header, is over the limit.
  void set_size(const std::string& path, int64_t rows, int64_t columns, int64_t max_pixels);
  // The memory is uninitialized, so a truncated file commits only the pages that it fills.
  void allocate() { bytes = std::make_unique_for_overwrite<uint8_t[]>(height * row_bytes()); }
  int64_t row_bytes() const { return width * channels * depth; }

  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;  // grey, grey and alpha, RGB, or RGBA
  int64_t depth = 1;     // bytes in a channel, big-endian
  enum class Ink : uint8_t { none, cmyk, inverted_cmyk } ink = Ink::none;  // in place of RGBA
  std::string exif;
  std::unique_ptr<uint8_t[]> bytes;
};

// Returns "PNG" or "JPEG", judged by the file's signature, since downloads are often named .jpg
// whatever they hold. Throws for another known image format, and returns "" for anything else.
std::string_view image_format(const InputFile& file);

// `stream` reads `file`, from its start.
Pixels decode_png(const InputFile& file, FILE* stream, int64_t max_pixels);
Pixels decode_jpeg(const InputFile& file, FILE* stream, int64_t max_pixels);
std::string encode_png(const std::string& path, const Pixels& pixels);  // RGB or RGBA, of 8 bits

// Both libraries are C, and their error handlers must not return, so they leave by longjmp. This
// class turns that jump into a FileError. longjmp runs no destructors, so the code given to `run`
// must not hold an object that has a destructor.
class ErrorJump {
 public:
  explicit ErrorJump(const std::string& path) : path_(path) {}

  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(landing_) != 0) refuse(path_, "{}.", +cause_);
    calls();
  }

  [[noreturn]] void jump(const char* cause, const char* detail = "") {
    std::snprintf(cause_, sizeof cause_, "%s%s", cause, detail);
    std::longjmp(landing_, 1);
  }

 private:
  const std::string& path_;
  std::jmp_buf landing_;
  char cause_[320] = {};
};

}  // namespace wick::data
