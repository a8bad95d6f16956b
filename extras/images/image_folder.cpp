// ImageFolder: a folder with a subfolder of images for each class. Listing it decodes no image. The
// list is sorted, since a file system returns names in any order, and a seed must give the same run
// on every machine.
#include <algorithm>
#include <filesystem>
#include <wick/image.hpp>

#include "codecs.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kReadable[] = {".jfif", ".jpe", ".jpeg", ".jpg", ".png"};
constexpr std::string_view kUnreadable[] = {".avif", ".bmp", ".cr3",  ".gif", ".heic", ".heif",
                                            ".ico",  ".pbm", ".pcx",  ".svg", ".tga",  ".pgm",
                                            ".ppm",  ".tif", ".tiff", ".webp"};

// The folder's entries, sorted, without clutter such as .DS_Store, ._cat.jpg and __MACOSX.
std::vector<fs::path> visible_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = text_of(entry.path().filename());
    if (!name.starts_with('.') && name != "__MACOSX") paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

bool holds_image(const fs::path& path) {
  return fs::is_regular_file(path) && !fs::is_empty(path) &&
         !image_format(InputFile(text_of(path))).empty();
}

// A file is listed if its content is an image, whatever its name. A file with an image's extension
// is never skipped: if it cannot be decoded, that is an error, either here or when it is loaded.
//
// Symbolic links are followed. If they form a cycle, the system rejects the path after 40 links.
void add_images(const fs::path& folder, std::vector<std::string>& images) {
  for (const fs::path& path : visible_in(folder)) {
    std::string extension = text_of(path.extension());
    for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    if (fs::is_directory(path)) {
      add_images(path, images);
    } else if (std::ranges::count(kReadable, extension) != 0 || holds_image(path)) {
      images.push_back(text_of(path));
    } else if (std::ranges::count(kUnreadable, extension) != 0) {  // skipping it would lose data
      refuse(text_of(path), "Wick reads only PNG and JPEG. Convert this image, or move it away.");
    }
  }
}

}  // namespace

ImageFolder::Listing::Listing(const std::string& root, std::vector<std::string> given_classes) try
    : classes(std::move(given_classes)) {
  const bool finds_classes = classes.empty();
  for (const fs::path& folder : visible_in(path_of(root))) {
    if (!fs::is_directory(folder)) continue;
    const std::string name = text_of(folder.filename());
    const int64_t label =
        finds_classes ? std::ssize(classes) : std::ranges::find(classes, name) - classes.begin();
    if (finds_classes) classes.push_back(name);
    if (label == std::ssize(classes))
      refuse(text_of(folder), "{} is not among the given classes.", quote(name));
    add_images(folder, paths);
    if (finds_classes && paths.size() == labels.size())
      refuse(text_of(folder), "this class has no PNG or JPEG files.");
    labels.resize(paths.size(), label);
  }
  if (paths.empty()) refuse(root, "it needs a folder for each class, with the images in those.");
} catch (const fs::filesystem_error& error) {
  refuse(error.path1().empty() ? root : text_of(error.path1()), "cannot list it: {}.",
         error.code().message());
}

ImageFolder::ImageFolder(const std::string& root, const ImageFolderOptions& options)
    : ImageFolder(std::make_shared<const Listing>(root, options.classes), options) {}

ImageFolder::ImageFolder(const std::shared_ptr<const Listing>& listing,
                         const ImageFolderOptions& options)
    : LazyDataset(std::ssize(listing->paths),
                  [listing, options](int64_t i) {
                    const Tensor image = load_image(listing->paths[i], options.image);
                    return std::pair(options.transform ? options.transform(image) : image,
                                     listing->labels[i]);
                  },
                  {.threads = options.threads}),
      listing_(listing) {}

}  // namespace wick::data
