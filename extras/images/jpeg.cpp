// JPEG, through libjpeg.
//
// libjpeg is made for viewers: where it finds data missing or corrupt, it warns, fills in grey and
// continues. A model would learn from that grey, so here those warnings are errors. This catches
// truncation, but not all corruption: a JPEG has no checksum, and a changed byte often decodes to
// wrong pixels with no warning.
//
// Each scan of a progressive JPEG visits the whole image but may take only a few bytes, so a small
// file could take minutes to decode. Cameras and editors write about ten scans, and Wick limits the
// number.
#include "codecs.hpp"

// clang-format off: jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace wick::data {
namespace {

constexpr int kMostScans = 100;
constexpr const char* kMostScansText = "100";
constexpr std::string_view kExifStart("Exif\0\0", 6);

struct JpegDecoder {
  explicit JpegDecoder(const std::string& path) : errors(path) {}
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg); }

  ErrorJump errors;
  jpeg_decompress_struct jpeg{};
  jpeg_error_mgr handlers{};
  jpeg_progress_mgr progress{};
  std::string segment;
  Pixels pixels;
};

JpegDecoder& decoder_of(j_common_ptr jpeg) { return *static_cast<JpegDecoder*>(jpeg->client_data); }

void on_jpeg_error(j_common_ptr jpeg) {
  if (jpeg->err->msg_code == JWRN_JPEG_EOF) decoder_of(jpeg).errors.jump("the file is cut off");
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  decoder_of(jpeg).errors.jump("cannot read this JPEG: ", message);
}

// A negative level is a warning. The warnings that are allowed here are common in intact files from
// cameras, so they do not show that pixels were lost.
void on_message(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                           code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
  if (level < 0 && !is_harmless) on_jpeg_error(jpeg);
}

void on_progress(j_common_ptr jpeg) {
  JpegDecoder& decoder = decoder_of(jpeg);
  if (decoder.jpeg.input_scan_number > kMostScans) {
    decoder.errors.jump("it has too many progressive scans; the limit is ", kMostScansText);
  }
}

int next_byte(j_decompress_ptr jpeg) {
  if (jpeg->src->bytes_in_buffer == 0) jpeg->src->fill_input_buffer(jpeg);
  --jpeg->src->bytes_in_buffer;
  return *jpeg->src->next_input_byte++;
}

// An APP1 segment holds EXIF, or other data such as XMP. libjpeg could collect these segments
// itself, but takes time that is quadratic in their number.
boolean on_app1(j_decompress_ptr jpeg) {
  JpegDecoder& decoder = decoder_of(reinterpret_cast<j_common_ptr>(jpeg));
  const int high = next_byte(jpeg);
  const int length = high * 256 + next_byte(jpeg);  // these two bytes included
  decoder.segment.clear();
  for (int i = 2; i < length; ++i) decoder.segment += static_cast<char>(next_byte(jpeg));
  if (decoder.pixels.exif.empty() && decoder.segment.starts_with(kExifStart)) {
    decoder.pixels.exif.assign(decoder.segment, kExifStart.size());
  }
  return TRUE;
}

}  // namespace

Pixels decode_jpeg(const InputFile& file, FILE* stream, int64_t max_pixels) {
  const std::string& path = file.path();
  JpegDecoder decoder(path);
  jpeg_decompress_struct& jpeg = decoder.jpeg;
  Pixels& pixels = decoder.pixels;
  jpeg.client_data = &decoder;
  jpeg.err = jpeg_std_error(&decoder.handlers);
  decoder.handlers.error_exit = on_jpeg_error;
  decoder.handlers.emit_message = on_message;
  decoder.progress.progress_monitor = on_progress;
  decoder.errors.run([&] {
    jpeg_create_decompress(&jpeg);
    jpeg.progress = &decoder.progress;
    jpeg_stdio_src(&jpeg, stream);
    jpeg_set_marker_processor(&jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(&jpeg, TRUE);
  });

  pixels.set_size(path, jpeg.image_height, jpeg.image_width, max_pixels);
  if (jpeg.out_color_space == JCS_UNKNOWN) {
    refuse(path, "its {} channels are not grey, RGB or CMYK.", jpeg.num_components);
  }
  if (jpeg.out_color_space == JCS_CMYK) {  // Photoshop stores 255 for no ink, and marks its files
    pixels.ink = jpeg.saw_Adobe_marker != 0 ? Pixels::Ink::inverted_cmyk : Pixels::Ink::cmyk;
  }
  decoder.errors.run([&] {
    jpeg_start_decompress(&jpeg);
    pixels.channels = jpeg.output_components;
    pixels.allocate();
    while (jpeg.output_scanline < jpeg.output_height) {
      JSAMPROW row = &pixels.bytes[jpeg.output_scanline * pixels.row_bytes()];
      jpeg_read_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_decompress(&jpeg);
  });
  return std::move(pixels);
}

}  // namespace wick::data
