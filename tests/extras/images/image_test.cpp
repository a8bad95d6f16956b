// Images: every kind of PNG and JPEG reads alike, a broken one is refused, and a grid comes back.
#include "pictures.hpp"
#include "scratch.hpp"
#include "testing.hpp"

using namespace std::literals;
namespace fs = std::filesystem;
using data::ImageMode;

namespace {

Tensor load(const std::string& bytes, const data::ImageOptions& options = {}) {
  const Scratch scratch;
  return data::load_image(scratch.write("picture", bytes), options);
}

std::string grey_png(char level) { return Png{.rows = {'\0', level}}.file(); }

}  // namespace

TEST_CASE("every kind of PNG gives the same channels, from 0 to 1") {
  const auto pixel = [](const Png& png, ImageMode mode = ImageMode::rgb) {
    const Tensor image = load(png.file(), {.mode = mode});
    CHECK(image.device() == current_device());
    return image.flatten();
  };
  const Png rgb{.colour = 2, .rows = "\0\xff\x33\0"s};
  CHECK_THAT(pixel(rgb), AllClose({1., 0.2, 0.}));
  CHECK_THAT(pixel(rgb, ImageMode::rgba), AllClose({1., 0.2, 0., 1.}));
  CHECK_THAT(pixel(rgb, ImageMode::grey), AllClose({0.299 + 0.587 * 0.2}));
  CHECK_THAT(pixel({.rows = "\0\x33"s}), AllClose({0.2, 0.2, 0.2}));
  CHECK_THAT(pixel({.width = 3, .bits = 1, .rows = "\0\xa0"s}, ImageMode::grey), Equals({1, 0, 1}));
  CHECK_THAT(pixel({.bits = 16, .rows = "\0\x80\x01"s}, ImageMode::grey),
             AllClose({32769. / 65535}));

  const Png faint_black{.colour = 4, .rows = "\0\0\x33"s};
  CHECK_THAT(pixel(faint_black), AllClose({0.8, 0.8, 0.8}));
  CHECK_THAT(pixel(faint_black, ImageMode::rgba), AllClose({0., 0., 0., 0.2}));
  const std::string palette = png_chunk("PLTE", "\0\0\0\0\xff\0"s) + png_chunk("tRNS", "\xff\x33");
  CHECK_THAT(pixel({.colour = 3, .rows = "\0\1"s, .chunks = palette}), AllClose({0.8, 1., 0.8}));

  // Interlacing sends the top left pixel, then the top right, then the bottom row.
  const Png interlaced{
      .width = 2, .height = 2, .rows = "\0\x33\0\x66\0\x99\xcc"s, .interlaced = true};
  CHECK_THAT(pixel(interlaced, ImageMode::grey), AllClose({0.2, 0.4, 0.6, 0.8}));
}

TEST_CASE("every kind of JPEG gives the same colour") {
  const Jpeg jpeg = GENERATE(
      Jpeg{}, Jpeg{.progressive = true}, Jpeg{.space = JCS_CMYK, .pixel = "\xff\x80\x40\xcc"},
      Jpeg{.space = JCS_CMYK, .pixel = "\0\x7f\xbf\x33"s, .is_adobes = false});
  const Tensor expected = tensor({0.8, 0.4, 0.2}).view({3, 1, 1}).expand({3, 8, 16});
  CHECK_THAT(load(jpeg.file()), AllClose(expected, 1. / 255));  // JPEG rounds its colours
  CHECK_THAT(load(Jpeg{.space = JCS_GRAYSCALE, .pixel = "3"}.file()),
             AllClose(full({3, 8, 16}, 0.2)));
}

TEST_CASE("an image is turned as its EXIF data says") {
  const auto upright = [](const std::string& exif) {
    const Png png{
        .width = 3, .height = 2, .rows = "\0\1\2\3\0\4\5\6"s, .chunks = png_chunk("eXIf", exif)};
    return (load(png.file(), {.mode = ImageMode::grey})[0] * 255).round();
  };
  CHECK_THAT(upright(exif_data(1)), Equals({{1, 2, 3}, {4, 5, 6}}));
  CHECK_THAT(upright(exif_data(2)), Equals({{3, 2, 1}, {6, 5, 4}}));
  CHECK_THAT(upright(exif_data(3)), Equals({{6, 5, 4}, {3, 2, 1}}));
  CHECK_THAT(upright(exif_data(4)), Equals({{4, 5, 6}, {1, 2, 3}}));
  CHECK_THAT(upright(exif_data(5)), Equals({{1, 4}, {2, 5}, {3, 6}}));
  CHECK_THAT(upright(exif_data(6)), Equals({{4, 1}, {5, 2}, {6, 3}}));
  CHECK_THAT(upright(exif_data(7)), Equals({{6, 3}, {5, 2}, {4, 1}}));
  CHECK_THAT(upright(exif_data(8)), Equals({{3, 6}, {2, 5}, {1, 4}}));
  CHECK_THAT(upright("II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\2\0\0\0"s),
             Equals({{3, 2, 1}, {6, 5, 4}}));
  CHECK_THAT(upright(exif_data(9)), Equals({{1, 2, 3}, {4, 5, 6}}));
  CHECK_THAT(upright(exif_data(6).substr(0, 27)), Equals({{1, 2, 3}, {4, 5, 6}}));
  CHECK(load(Jpeg{.exif = exif_data(6)}.file()).shape() == Dims{3, 16, 8});
}

TEST_CASE("an image that is cut off at any byte is refused, unless all its pixels are there") {
  const std::string whole =
      GENERATE(grey_png(7), Jpeg{.exif = exif_data(1)}.file(), Jpeg{.progressive = true}.file());
  const Scratch scratch;
  const size_t end_chunk = whole.starts_with("\x89PNG") ? 12 : 0;  // which holds no pixels
  for (size_t length = 4; length < whole.size(); ++length) {
    CAPTURE(length);
    const std::string path = scratch.write("cut", whole.substr(0, length));
    if (length < whole.size() - end_chunk) {
      CHECK_THROWS_WITH(data::load_image(path), Mentions(path, "cut off"));
    } else {
      CHECK(equal(data::load_image(path), load(whole)));
    }
  }
}

TEST_CASE("a PNG loads if only its end chunk is damaged, but not if its pixels are") {
  const std::string whole = grey_png(7);
  const size_t from_end = GENERATE(range<size_t>(1, 21));
  CAPTURE(from_end);
  std::string damaged = whole;
  damaged[whole.size() - from_end] ^= GENERATE(0x01, 0x20, 0x80);
  if (from_end <= 12) {
    CHECK(equal(load(damaged), load(whole)));
  } else {  // the checksums of the pixels
    CHECK_THROWS_WITH(load(damaged), Mentions("damaged"));
  }
}

TEST_CASE("an image that is too large, damaged or of another format is refused, with the cause") {
  CHECK_THROWS_WITH(load(Png{.width = 8193, .height = 8192}.file()),
                    Mentions("8193 by 8192", "max_pixels"));
  CHECK_THROWS_WITH(load(Png{.width = 2'000'000'000}.file()), Mentions("65535 a side"));
  CHECK_THROWS_WITH(load(Jpeg{}.file(), {.max_pixels = 127}), Mentions("16 by 8", "127"));
  CHECK_NOTHROW(load(Jpeg{}.file(), {.max_pixels = 128}));
  CHECK_THROWS_WITH(load(Png{.height = 2, .rows = "\0\0"s}.file()), Mentions("damaged"));
  CHECK_THROWS_WITH(load(Png{.chunks = big_endian(0xffffffff, 4) + "eXIf"}.file()),
                    Mentions("cut off"));
  CHECK_THROWS_WITH(load("RIFF....WEBPVP8 "), Mentions("WebP"));
  CHECK_THROWS_WITH(load("<!DOCTYPE html>"), Mentions("HTML"));
  CHECK_THROWS_AS(load("x"), FileError);

  std::string noise(100'000, '\0');  // which deflate cannot shrink, after the one pixel
  for (uint32_t i = 2, state = 1; i < noise.size(); ++i) {
    noise[i] = static_cast<char>((state = state * 1664525 + 1013904223) >> 24);
  }
  CHECK_THROWS_WITH(load(Png{.rows = noise}.file()), Mentions("far more data"));

  // The header says 4104 rows, and the data ends, properly, after 8.
  std::string tall = Jpeg{}.file();
  tall[tall.find("\xff\xc0") + 5] = '\x10';
  CHECK_THROWS_WITH(load(tall), Mentions("premature end"));

  // The first scan sends the mean of each block, and it is legal to send that again and again.
  std::string scans = Jpeg{.progressive = true}.file();
  const size_t first = scans.find("\xff\xda");
  scans[first + 13] = '\0';  // with all its bits
  const size_t end = scans.find("\xff\xc4", first);
  const std::string scan = scans.substr(first, end - first);
  scans.resize(end);
  for (int i = 0; i < 100; ++i) scans += scan;
  CHECK_THROWS_WITH(load(scans + "\xff\xd9"), Mentions("too many progressive scans"));
}

TEST_CASE("a grid lays images out in rows, with padding around each") {
  const Tensor images = tensor({1., 2., 5.}).view({3, 1, 1, 1});
  const Tensor grid = data::make_grid(images, {.nrow = 2, .padding = 1, .pad_value = 9});
  const Tensor plane =
      tensor({{9, 9, 9, 9, 9}, {9, 1, 9, 2, 9}, {9, 9, 9, 9, 9}, {9, 5, 9, 9, 9}, {9, 9, 9, 9, 9}});
  CHECK_THAT(grid, Equals(plane.expand({3, 5, 5})));
  CHECK_THAT(data::make_grid(images, {.padding = 0, .normalize = true})[0],
             Equals({{0., 0.25, 1.}}));
  CHECK_THAT(data::make_grid(images, {.padding = 0, .normalize = true, .value_range = {{0, 4}}})[0],
             Equals({{0.25, 0.5, 1.}}));
  CHECK(data::make_grid(ones({4, 5})).shape() == Dims{3, 4, 5});
  CHECK_THROWS_WITH(data::make_grid(ones({64, 28, 28})), Mentions("unsqueeze(1)"));
}

TEST_CASE("a saved image comes back, rounded to 8 bits") {
  const Scratch scratch;
  const std::string path = scratch.path("a.png");
  const Tensor bytes = (arange(24) * 11).to(DType::uint8).view({4, 2, 3});
  data::save_image(path, bytes);
  CHECK_THAT(data::load_image(path, {.mode = ImageMode::rgba}), AllClose(bytes / 255));

  data::save_image(path, tensor({{-1., 0.5, 2., kNan}}).requires_grad_());
  CHECK_THAT(data::load_image(path)[1], AllClose({{0., 128. / 255, 1., 0.}}));
  CHECK_THROWS_WITH(data::save_image(scratch.path("a.jpg"), bytes), Mentions(".png"));
}

TEST_CASE("a folder of images is sorted by class, and hidden files are passed over") {
  const Scratch scratch;
  for (const char* folder : {"dog/young", "cat", ".thumbnails", "__MACOSX"}) {
    fs::create_directories(scratch.path(folder));
  }
  for (const char* other : {".DS_Store", "cat/._1.png", "cat/notes.txt", "README"})
    scratch.write(other, "x");
  scratch.write("dog/young/1.PNG", grey_png(3));
  scratch.write("cat/2.jpg", Jpeg{.space = JCS_GRAYSCALE, .pixel = "\2"}.file());
  scratch.write("cat/1.png", grey_png(1));

  const auto brightness = [](const Tensor& image) { return (image.mean() * 255).round(); };
  const data::ImageFolder pets(scratch.folder(), {.transform = brightness});
  CHECK(pets.classes() == std::vector{"cat"s, "dog"s});
  CHECK(pets.paths().back() == scratch.path("dog/young/1.PNG"));
  const auto [x, y] = *pets.batches(8).begin();
  CHECK_THAT(x, Equals({1, 2, 3}));
  CHECK_THAT(y, Equals({0, 0, 1}));
  CHECK(y.dtype() == DType::int64);

  const auto open = [&](const data::ImageFolderOptions& options = {}) {
    return data::ImageFolder(scratch.folder(), options);
  };
  CHECK(open({.classes = {"ant", "dog", "cat"}}).labels() == std::vector<int64_t>{2, 2, 1});
  CHECK_THROWS_WITH(open({.classes = {"cat"}}), Mentions("\"dog\" is not among"));
  CHECK_THROWS_WITH(*open().batches(8).begin(), Mentions("sample 1", "[3, 8, 16]", "Resize"));
  scratch.write("cat/1.png", grey_png(1).substr(0, 40));
  CHECK_THROWS_WITH(*open().batches(8).begin(), Mentions("sample 0", "cat/1.png", "cut off"));
  fs::create_directory(scratch.path("eel"));
  CHECK_THROWS_WITH(open(), Mentions("eel: this class has no"));
  fs::create_directory_symlink(".", scratch.path("eel/loop"));
  CHECK_THROWS_WITH(open(), Mentions("cannot list it"));
  scratch.write("cat/3.webp", "x");
  CHECK_THROWS_WITH(open(), Mentions("3.webp", "Convert"));
  CHECK_THROWS_WITH(data::ImageFolder(scratch.path("dog/young")),
                    Mentions("a folder for each class"));
  CHECK_THROWS_AS(data::ImageFolder(scratch.path("absent")), FileError);
}

TEST_CASE("in a folder, a file's content decides whether it is an image") {
  const Scratch scratch;
  fs::create_directory(scratch.path("cat"));
  for (const char* name : {"cat/download", "cat/b.png_large", "cat/c.webp"})
    scratch.write(name, grey_png(1));
  scratch.write("cat/boxes.xml", "<annotation/>");
  scratch.write("cat/bmi.csv", "BMI,age\n21,3\n");
  scratch.write("cat/empty", "");
  CHECK(data::ImageFolder(scratch.folder()).size() == 3);
  scratch.write("cat/IMG_1.HEIF", "\0\0\0\x18"s + "ftypheic");
  CHECK_THROWS_WITH(data::ImageFolder(scratch.folder()), Mentions("IMG_1.HEIF", "Convert"));
}

TEST_CASE("a large image takes little more memory than its tensor") {
  const DeviceGuard on_the_host(Device::cpu());
  const Scratch scratch;
  const Tensor image = (arange(4 * 2500 * 2000) % 251).view({4, 2500, 2000}) / 255.0;
  data::save_image(scratch.path("large.png"), image);
  const int64_t before = memory_stats().live_bytes;
  reset_peak_memory();
  const Tensor loaded = data::load_image(scratch.path("large.png"));
  CHECK(memory_stats().peak_bytes - before < loaded.numel() * 4 * 3 / 2);
  const Tensor on_white = image.narrow(0, 0, 3) * image[3] + (1 - image[3]);
  CHECK((loaded - on_white).abs().amax().item<float>() < 1e-6);
}
