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

// The channels to give, whatever the file has. Without alpha, what is transparent turns white.
enum class ImageMode : std::uint8_t { grey, rgb, rgba };

// How to load an image.
struct ImageOptions {
  ImageMode mode = ImageMode::rgb;
  int64_t max_pixels = int64_t{8192} * 8192;  // a larger image is refused from its header
};

// A PNG or JPEG file, whatever its name, turned upright as its EXIF data says. On the current
// device.
Tensor load_image(const std::string& path, const ImageOptions& options = {});

// How to lay images out, with the names that torchvision gives these.
struct GridOptions {
  int64_t nrow = 8;                                        // images in each row
  int64_t padding = 2;                                     // pixels between them and around them
  bool normalize = false;                                  // stretch `value_range` to 0..1
  std::optional<std::pair<double, double>> value_range{};  // by default, that of the finite values
  double pad_value = 0;
};

// One image from [n, channels, height, width], with 1, 3 or 4 channels; grey becomes RGB. A single
// image, also as [channels, height, width] or [height, width], gets no border. uint8 runs to 255.
Tensor make_grid(const Tensor& images, const GridOptions& options = {});

// Saves that grid as a PNG of 8 bits, atomically. Values are clamped to 0..1, and NaN is black.
void save_image(const std::string& path, const Tensor& images, const GridOptions& options = {});

// How an ImageFolder reads.
struct ImageFolderOptions {
  std::function<Tensor(const Tensor&)> transform{};  // resizes or augments each image
  ImageOptions image{};
  std::vector<std::string> classes{};  // another folder's, so that the two number them alike
  int threads = 1;                     // as in ReaderOptions
};

// The images under each subfolder of `root`, as samples of an image and an int64 class. Hidden
// files, and those that neither hold nor are named as an image, are passed over. Classes and files
// are sorted by name.
class ImageFolder : public LazyDataset<2> {
 public:
  explicit ImageFolder(const std::string& root, const ImageFolderOptions& options = {});

  const std::vector<std::string>& classes() const { return listing_->classes; }  // by number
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
