// Builds PNG and JPEG files of every kind, for the tests and for the fuzzer's seeds.
#pragma once

#include <zlib.h>

#include <cstdio>
#include <cstdlib>
#include <string>

// jpeglib.h needs <cstdio> before it.
#include <jpeglib.h>

namespace wick::testing {

inline std::string big_endian(uint64_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

inline std::string deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return packed.substr(0, size);
}

inline std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string both = type + data;
  const uLong checksum = crc32(0, reinterpret_cast<const Bytef*>(both.data()), both.size());
  return big_endian(data.size(), 4) + both + big_endian(checksum, 4);
}

struct Png {
  uint32_t width = 1;
  uint32_t height = 1;
  char bits = 8;
  char colour = 0;       // 0 grey, 2 RGB, 3 palette, 4 grey and alpha, 6 RGBA
  std::string rows{};    // each opens with its filter, 0 for none
  std::string chunks{};  // to go before the pixels
  bool interlaced = false;

  std::string file() const {
    const std::string header = big_endian(width, 4) + big_endian(height, 4) +
                               std::string{bits, colour, 0, 0, static_cast<char>(interlaced)};
    return "\x89PNG\r\n\x1a\n" + png_chunk("IHDR", header) + chunks +
           png_chunk("IDAT", deflated(rows)) + png_chunk("IEND", "");
  }
};

// Big-endian EXIF data with two entries: the image's width, and its orientation.
inline std::string exif_data(int orientation) {
  const auto entry = [](int tag, int value) {
    return big_endian(tag, 2) + big_endian(3, 2) + big_endian(1, 4) + big_endian(value << 16, 4);
  };
  return "MM" + big_endian(42, 2) + big_endian(8, 4) + big_endian(2, 2) + entry(0x100, 3) +
         entry(0x112, orientation) + big_endian(0, 4);
}

// 16 pixels wide and 8 high, all of one colour.
struct Jpeg {
  J_COLOR_SPACE space = JCS_RGB;
  std::string pixel = "\xcc\x66\x33";
  bool progressive = false;
  bool is_adobes = true;  // of CMYK
  std::string exif{};

  std::string file() const {
    jpeg_compress_struct jpeg{};
    jpeg_error_mgr errors{};
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    unsigned char* bytes = nullptr;
    unsigned long size = 0;
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = 16;
    jpeg.image_height = 8;
    jpeg.input_components = static_cast<int>(pixel.size());
    jpeg.in_color_space = space;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 100, TRUE);
    if (progressive) jpeg_simple_progression(&jpeg);
    if (!is_adobes) jpeg.write_Adobe_marker = FALSE;
    jpeg_start_compress(&jpeg, TRUE);
    const std::string segment = std::string("Exif\0\0", 6) + exif;
    if (!exif.empty()) {
      jpeg_write_marker(&jpeg, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(segment.data()),
                        segment.size());
    }
    std::string row;
    for (int x = 0; x < 16; ++x) row += pixel;
    auto* start = reinterpret_cast<JSAMPROW>(row.data());
    for (int y = 0; y < 8; ++y) jpeg_write_scanlines(&jpeg, &start, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    std::string whole(bytes, bytes + size);
    std::free(bytes);
    return whole;
  }
};

}  // namespace wick::testing
