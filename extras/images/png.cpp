// PNG, through libpng, which expands palettes, grey of under 8 bits and a transparent colour.
//
// A PNG is compressed with deflate, so it can be a decompression bomb in three ways:
//
// - By its dimensions. They are checked from the header.
// - By compressed text or colour profiles. Those chunks are never decompressed.
// - By pixel data that continues after the last row, which libpng would decompress to its end. So
//   each row has a budget of bytes that it may read from the file.
#include <png.h>

#include "codecs.hpp"

namespace wick::data {
namespace {

constexpr int64_t kUnlimited = INT64_MAX;
constexpr int64_t kSpareBytes = 1 << 16;  // a row's budget is twice its size, plus this

struct PngDecoder {
  PngDecoder(const InputFile& input, FILE* stream)
      : errors(input.path()), file(stream), file_size(input.size()) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }

  ErrorJump errors;
  FILE* file;
  int64_t file_size;
  int64_t budget = kUnlimited;  // bytes that may still be read
  png_structp png = nullptr;
  png_infop info = nullptr;
};

void on_png_error(png_structp png, const char* message) {
  static_cast<PngDecoder*>(png_get_error_ptr(png))->errors.jump("the PNG is damaged: ", message);
}

void on_warning(png_structp /*png*/, const char* /*message*/) {}  // none is about the pixels

void on_read(png_structp png, png_bytep to, size_t count) {
  auto& decoder = *static_cast<PngDecoder*>(png_get_io_ptr(png));
  decoder.budget -= static_cast<int64_t>(count);
  if (decoder.budget < 0)
    decoder.errors.jump("it holds far more data than its size in pixels needs");
  if (std::fread(to, 1, count, decoder.file) != count) {
    decoder.errors.jump(std::feof(decoder.file) != 0 ? "the file is cut off" : "cannot read it");
  }
  // A chunk starts with its length, which libpng trusts when it allocates memory for EXIF data.
  const bool opens_chunk = (png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0;
  if (opens_chunk && png_get_uint_32(to) > decoder.file_size)
    decoder.errors.jump("the file is cut off");
}

}  // namespace

Pixels decode_png(const InputFile& file, FILE* stream, int64_t max_pixels) {
  PngDecoder decoder(file, stream);
  png_structp& png = decoder.png;
  png_infop& info = decoder.info;
  decoder.errors.run([&] {
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &decoder, on_png_error, on_warning);
    info = png_create_info_struct(png);
    if (info == nullptr) throw std::bad_alloc();
    png_set_read_fn(png, &decoder, on_read);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // set_size has a clearer error
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // skip metadata chunks
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png, info);
  });

  Pixels pixels;
  pixels.set_size(file.path(), png_get_image_height(png, info), png_get_image_width(png, info),
                  max_pixels);
  decoder.errors.run([&] {
    png_set_expand(png);
    const int passes = png_set_interlace_handling(png);  // 7 if interlaced, from coarse to fine
    png_read_update_info(png, info);
    pixels.channels = png_get_channels(png, info);
    pixels.depth = png_get_bit_depth(png, info) / 8;
    pixels.allocate();
    for (int64_t row = 0; row < passes * pixels.height; ++row) {
      decoder.budget = 2 * pixels.row_bytes() + kSpareBytes;
      png_read_row(png, &pixels.bytes[row % pixels.height * pixels.row_bytes()], nullptr);
    }
  });
  // EXIF data may follow the pixels. A file that is cut off or damaged after its pixels is
  // accepted, since the checksums of the pixel data have already been verified.
  decoder.budget = kUnlimited;
  try {
    decoder.errors.run([&] { png_read_end(png, info); });
  } catch (const FileError&) {
    if (std::ferror(stream) != 0) throw;
  }

  png_bytep exif = nullptr;
  png_uint_32 size = 0;
  if (png_get_eXIf_1(png, info, &size, &exif) != 0) pixels.exif.assign(exif, exif + size);
  return pixels;
}

std::string encode_png(const std::string& path, const Pixels& pixels) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = pixels.width;
  image.height = pixels.height;
  image.format = pixels.channels == 4 ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string encoded(size, '\0');
  if (png_image_write_to_memory(&image, encoded.data(), &size, 0, pixels.bytes.get(), 0, nullptr) ==
      0) {
    refuse(path, "cannot save it as a PNG: {}.", +image.message);
  }
  encoded.resize(size);
  return encoded;
}

}  // namespace wick::data
