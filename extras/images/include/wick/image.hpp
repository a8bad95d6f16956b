// Images: PNG and JPEG in, PNG out. An image is float32 [channels, height, width], from 0 to 1.
//
//   data::ImageFolder pets("pets", {.transform = resize});   // pets/cat/1.jpg, pets/dog/a.png, ...
//   for (auto [x, y] : pets.batches(64, {.shuffle = true})) step(x, y);
//   data::save_image("samples.png", samples);                // [n, channels, height, width]
//
// Reading and saving need a build with libpng and libjpeg, and throw FileError without them.
#pragma once

#include <wick/lazy_dataset.hpp>

namespace wick::data {

// The channels to return, whatever the file has. Without alpha, transparent pixels turn white.
enum class ImageMode : std::uint8_t { grey, rgb, rgba };

// How to load an image.
struct ImageOptions {
  ImageMode mode = ImageMode::rgb;
  int64_t max_pixels = int64_t{8192} * 8192;  // a larger image is refused from its header
};

// Loads a PNG or JPEG file, whatever its name, onto the current device, turned upright as its EXIF
// data says. Throws FileError if the decoder finds the file truncated or corrupt. A JPEG has no
// checksum, so a corrupt one may also load without an error, with wrong pixels.
Tensor load_image(const std::string& path, const ImageOptions& options = {});

// How to lay images out. The names are those of torchvision's make_grid.
struct GridOptions {
  int64_t nrow = 8;                                        // images in each row
  int64_t padding = 2;                                     // pixels between them and around them
  bool normalize = false;                                  // rescale `value_range` to 0..1
  std::optional<std::pair<double, double>> value_range{};  // by default, the finite values' range
  double pad_value = 0;
};

// Tiles [n, channels, height, width], with 1, 3 or 4 channels, into one image; grey becomes RGB. A
// single image, which may also be [channels, height, width] or [height, width], gets no border.
// uint8 values are taken to run from 0 to 255.
Tensor make_grid(const Tensor& images, const GridOptions& options = {});

// Saves make_grid's result as an 8-bit PNG, atomically. Values are clamped to 0..1; NaN is black.
void save_image(const std::string& path, const Tensor& images, const GridOptions& options = {});

// How an ImageFolder reads.
struct ImageFolderOptions {
  std::function<Tensor(const Tensor&)> transform{};  // resizes or augments each image
  ImageOptions image{};
  std::vector<std::string> classes{};  // another folder's classes, so that the labels match
  int threads = 1;                     // as in ReaderOptions
};

// The images under each subfolder of `root`, as samples of an image and an int64 label. Hidden
// files are skipped, as are files that have neither an image's content nor an image's extension.
// Classes and files are sorted by name.
class ImageFolder : public LazyDataset<2> {
 public:
  explicit ImageFolder(const std::string& root, const ImageFolderOptions& options = {});

  const std::vector<std::string>& classes() const { return listing_->classes; }  // by label
  const std::vector<std::string>& paths() const { return listing_->paths; }      // of each sample
  const std::vector<int64_t>& labels() const { return listing_->labels; }        // of each sample

 private:
  struct Listing {
    Listing(const std::string& root, std::vector<std::string> given_classes);

    std::vector<std::string> classes;
    std::vector<std::string> paths;
    std::vector<int64_t> labels;
  };
  ImageFolder(const std::shared_ptr<const Listing>& listing, const ImageFolderOptions& options);

  std::shared_ptr<const Listing> listing_;
};

}  // namespace wick::data
