// Fashion-MNIST and MNIST: the same four file names, with 28 by 28 images in ten classes.
#include <filesystem>
#include <future>
#include <wick/dataset.hpp>
#include <wick/ops.hpp>
#include <wick/tensor_files.hpp>

#include "file.hpp"

namespace wick::data {
namespace {

constexpr int kClasses = 10;

std::string find_file(const std::string& folder_name, const std::string& name) {
  const std::filesystem::path folder = path_of(folder_name);
  for (const auto& path : {folder / name, folder / (name + ".gz")}) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored)) return text_of(path);
  }
  refuse(text_of(folder / name),
         "there is no such file, with or without .gz. On Debian and Ubuntu the package "
         "dataset-fashion-mnist puts it in /usr/share/datasets/fashion-mnist. Elsewhere, download "
         "the four IDX files and name their folder (the examples' --data).");
}

// Loads one part, "train" or "t10k", as uint8 tensors on the CPU.
Dataset load_part(const std::string& folder, const std::string& part) {
  const std::string x_path = find_file(folder, part + "-images-idx3-ubyte");
  const std::string y_path = find_file(folder, part + "-labels-idx1-ubyte");
  const Tensor x = load_idx(x_path, Device::cpu());
  const Tensor y = load_idx(y_path, Device::cpu());

  if (x.dtype() != DType::uint8 || x.dim() != 3 || x.shape().last(2) != Dims{28, 28} ||
      x.numel() == 0) {
    refuse(x_path, "expected uint8 images [n, 28, 28] but found {} {}.", x.dtype(), x.shape());
  }
  if (y.dtype() != DType::uint8 || y.shape() != x.shape().first(1)) {
    refuse(y_path, "expected uint8 labels [{}] but found {} {}.", x.size(0), y.dtype(), y.shape());
  }
  if (const int label = y.max().item<int>(); label >= kClasses) {
    refuse(y_path, "it has the label {}, but the classes are 0 to {}.", label, kClasses - 1);
  }
  return {x, y};
}

// The pixels are copied to the device as uint8 and converted there, which transfers a quarter of
// the bytes that float32 would.
Dataset widen(const Dataset& bytes) {
  return {bytes.x.to(current_device()) / 255, bytes.y.to(current_device()).to(DType::int64)};
}

}  // namespace

Split fashion_mnist(const std::string& folder) {
  // Decompressing the training images is most of the cost, and a gzip stream cannot be split among
  // threads. So a second thread does that, while this one loads the test set and starts the device.
  std::future<Dataset> train = std::async(std::launch::async, load_part, folder, "train");
  const Dataset test = widen(load_part(folder, "t10k"));
  return {widen(train.get()), test};
}

}  // namespace wick::data
