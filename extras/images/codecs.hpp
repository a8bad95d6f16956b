// What Wick asks of libpng and libjpeg. Each has a source file to itself, so a program that uses no
// images links neither library.
#pragma once

#include <csetjmp>
#include <cstdio>
#include <memory>

#include "file.hpp"

namespace wick::data {

// An image as its file has it: row by row, with the channels of a pixel side by side.
struct Pixels {
  // Throws if the size, which comes from the file's header, is over the limit.
  void set_size(const std::string& path, int64_t rows, int64_t columns, int64_t max_pixels);
  // The memory is left untouched, so a file that is cut off costs no more than what it holds.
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

// "PNG" or "JPEG", by the file's first bytes, since downloads are often named .jpg whatever they
// are. It throws for an image in another format, and is empty for a file that is no image.
std::string_view image_format(const InputFile& file);

// `stream` reads `file`, from its start.
Pixels decode_png(const InputFile& file, FILE* stream, int64_t max_pixels);
Pixels decode_jpeg(const InputFile& file, FILE* stream, int64_t max_pixels);
std::string encode_png(const std::string& path, const Pixels& pixels);  // RGB or RGBA, of 8 bits

// Both libraries are C, and report an error by a jump out of their code. This turns that jump into
// a FileError. A jump runs no destructors, so the calls given to `run` must hold nothing that has
// one.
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
