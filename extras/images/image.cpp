// From a file's pixels to the image that a person sees. Files differ in their bit depth, their
// channels and even their orientation, and a model needs them all alike. After the decoder,
// everything is ordinary ops on [channels, height, width].
#include <unistd.h>

#include <algorithm>
#include <wick/image.hpp>
#include <wick/modes.hpp>
#include <wick/ops.hpp>

#include "bytes.hpp"
#include "codecs.hpp"

namespace wick::data {
namespace {

constexpr int64_t kLongestSide = 65'535;
constexpr int64_t kPixelsInAStrip = 1 << 18;

Pixels decode(const std::string& path, int64_t max_pixels) {
  const InputFile file(path);
  const std::string_view format = image_format(file);
  if (format.empty()) {
    const bool is_markup = file.read(0, 1) == "<";
    file.refuse_as_not("a PNG or a JPEG",
                       is_markup ? "it is HTML or SVG" : "it has the signature of neither");
  }
  Descriptor copy(::dup(file.descriptor()));
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(::fdopen(copy.get(), "rb"), std::fclose);
  if (!stream) refuse(path, "cannot open it: {}.", std::generic_category().message(errno));
  copy.release();
  return (format == "PNG" ? decode_png : decode_jpeg)(file, stream.get(), max_pixels);
}

// A camera stores rows as its sensor saw them, and records its orientation as a number from 1 to 8.
// EXIF data is laid out like a TIFF file, starting with "II" for little-endian or "MM" for
// big-endian. The numbers in brackets are sizes in bytes:
//
//   header      "II" or "MM" | 42 (2) | offset of the directory (4)
//   directory   number of entries (2) | entry | entry | ...
//   entry       tag (2) | type (2) | count (4) | value (4)
//
// As in a viewer, malformed EXIF data leaves the image unrotated.
uint64_t orientation_in(std::string_view exif) {
  constexpr uint64_t kOrientationTag = 0x112, kLongType = 4, kEntryBytes = 12;
  const std::endian order = exif.starts_with("MM") ? std::endian::big : std::endian::little;
  const auto number = [&](uint64_t at, uint64_t bytes) {
    return at + bytes <= exif.size() ? decode_unsigned(exif.substr(at, bytes), order) : 0;
  };
  const uint64_t entries = number(4, 4);
  for (uint64_t i = 0; i < number(entries, 2); ++i) {
    const uint64_t at = entries + 2 + i * kEntryBytes;
    if (number(at, 2) == kOrientationTag)
      return number(at + 8, number(at + 2, 2) == kLongType ? 4 : 2);
  }
  return 1;
}

// Orientation 1 is upright, 2 is mirrored, 3 is rotated by 180 degrees, and 4 is both. 5 to 8 are
// the same four after a transpose.
Tensor turn_upright(Tensor image, uint64_t orientation) {
  if (orientation < 1 || orientation > 8) return image;
  if (orientation > 4) image = image.transpose(1, 2);
  const uint64_t turn = (orientation - 1) % 4;
  if (turn == 1 || turn == 2) image = image.flip(2);
  if (turn == 2 || turn == 3) image = image.flip(1);
  return image;
}

// From the bytes [channels, height, width, depth] to numbers from 0 to 1.
Tensor to_floats(const Tensor& planes) {
  const auto byte = [&](int64_t which) {
    return planes.select(3, which).contiguous().to(DType::float32);
  };
  return planes.size(3) == 1 ? byte(0).div_(255) : byte(0).mul_(256).add_(byte(1)).div_(65535);
}

Tensor to_mode(Tensor image, Pixels::Ink ink, ImageMode mode) {
  if (ink != Pixels::Ink::none) {  // cyan ink absorbs red, and so on; black absorbs all three
    const Tensor left = ink == Pixels::Ink::cmyk ? 1 - image : image;
    image = left.narrow(0, 0, 3) * left[3];
  }
  const bool has_alpha = image.size(0) % 2 == 0;
  Tensor colour = image.narrow(0, 0, image.size(0) - (has_alpha ? 1 : 0));
  if (mode == ImageMode::rgba) {
    const Tensor alpha = has_alpha ? image[-1] : ones_like(image[0]);
    return cat({colour.expand({3, image.size(1), image.size(2)}), alpha.unsqueeze(0)});
  }
  // Composite over white. Dropping alpha could turn black lines on a clear background all black.
  if (has_alpha) colour = colour * image[-1] + (1 - image[-1]);
  if (mode == ImageMode::rgb) return colour.size(0) == 3 ? colour : cat({colour, colour, colour});
  if (colour.size(0) == 1) return colour;
  // Luma: each colour is weighted by how bright it looks, as in ITU-R BT.601.
  return (0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2]).unsqueeze(0);
}

}  // namespace

std::string_view image_format(const InputFile& file) {
  using namespace std::literals;
  // A format, and the bytes that its files start with. A ? stands for any byte.
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"PNG", "\x89PNG"},
      {"JPEG", "\xff\xd8"},
      {"GIF", "GIF8"},
      {"WebP", "RIFF????WEBP"},
      {"HEIF", "????ftyphe"},
      {"HEIF", "????ftypmif1"},
      {"HEIF", "????ftypmsf1"},
      {"AVIF", "????ftypavi"},
      {"TIFF", "II*\0"sv},
      {"TIFF", "MM\0*"sv},
      {"TIFF", "II+\0"sv},
      {"EXR", "v/1\x01"},
      {"QOI", "qoif"},
      {"PBM", "P4\n"},
      {"JPEG 2000", "\xffO\xffQ"},
      {"BMP", "BM????\0\0\0\0"sv},
      {"Photoshop", "8BPS"},
      {"PGM", "P5\n"},
      {"PPM", "P6\n"},
      {"JPEG XL", "\xff\n"},
      {"JPEG XL", "????JXL "},
      {"JPEG 2000", "????jP  "}};
  const std::string start = file.read(0, std::min<int64_t>(file.size(), 12));
  const auto fits = [](char byte, char wanted) { return wanted == '?' || byte == wanted; };
  for (const auto& [format, signature] : kSignatures) {
    if (!std::ranges::equal(start.substr(0, signature.size()), signature, fits)) continue;
    if (format == "PNG" || format == "JPEG") return format;
    refuse(file.path(), "this is not a PNG or a JPEG but {}. Convert it first.", format);
  }
  return {};
}

void Pixels::set_size(const std::string& path, int64_t rows, int64_t columns, int64_t max_pixels) {
  if (std::max(rows, columns) > kLongestSide) {
    refuse(path, "the image is {} by {} pixels; the limit is {} a side.", columns, rows,
           kLongestSide);
  }
  if (rows * columns > max_pixels) {
    refuse(
        path,
        "the image is {} by {} pixels; the limit is {} in all. If you trust it, raise .max_pixels.",
        columns, rows, max_pixels);
  }
  height = rows;
  width = columns;
}

Tensor load_image(const std::string& path, const ImageOptions& options) try {
  const Pixels pixels = decode(path, options.max_pixels);
  const Tensor bytes =
      from_blob(pixels.bytes.get(), {pixels.height, pixels.width, pixels.channels, pixels.depth});
  const Tensor planes = turn_upright(bytes.permute({2, 0, 1, 3}), orientation_in(pixels.exif));
  const int64_t height = planes.size(1);
  const int64_t width = planes.size(2);
  const int64_t strip = kPixelsInAStrip / width;
  if (height <= strip)
    return to_mode(to_floats(planes), pixels.ink, options.mode).to(current_device());

  // Each op makes a temporary as large as its input, so a large image is converted in strips.
  const int64_t channels = options.mode == ImageMode::grey  ? 1
                           : options.mode == ImageMode::rgb ? 3
                                                            : 4;
  const Tensor image = empty({channels, height, width}, {.device = Device::cpu()});
  for (int64_t top = 0; top < height; top += strip) {
    const int64_t rows = std::min(strip, height - top);
    image.narrow(1, top, rows)
        .copy_(to_mode(to_floats(planes.narrow(1, top, rows)), pixels.ink, options.mode));
  }
  return image.to(current_device());
} catch (...) {
  rethrow_for_file(path);
}

void save_image(const std::string& path, const Tensor& images, const GridOptions& options) try {
  if (!path.ends_with(".png") && !path.ends_with(".PNG")) {
    fail<ValueError>("{}: save_image writes PNG, so the name must end in .png.", path);
  }
  const NoGradGuard no_grad;
  const Tensor grid = make_grid(images, options);
  const Tensor levels = (where(grid.isnan(), 0, grid).clamp(0, 1) * 255 + 0.5).to(DType::uint8);
  Pixels pixels;
  pixels.set_size(path, grid.size(1), grid.size(2), INT64_MAX);
  pixels.channels = grid.size(0);
  pixels.allocate();
  levels.permute({1, 2, 0}).read(pixels.bytes.get(), DType::uint8);
  save_text(path, encode_png(path, pixels));
} catch (...) {
  rethrow_for_file(path);
}

}  // namespace wick::data
