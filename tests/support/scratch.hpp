// A temporary folder for tests that need files, and the means to build files byte by byte.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <vector>

namespace wick::testing {

class Scratch {
 public:
  Scratch() {
    do {
      // Every name has the same length, which the tests of several ranks rely on.
      const std::string name = "wick-" + std::to_string(std::random_device()() | 1U << 31);
      folder_ = (std::filesystem::temp_directory_path() / name).generic_string();
    } while (!std::filesystem::create_directory(folder_));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(folder_); }

  const std::string& folder() const { return folder_; }
  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  int64_t files() const { return std::distance(std::filesystem::directory_iterator(folder_), {}); }

  // Gives the file's path.
  std::string write(const std::string& name, std::string_view bytes) const {
    std::ofstream(utf8(path(name)), std::ios::binary) << bytes;
    return path(name);
  }
  std::string read(const std::string& name) const {
    std::ostringstream bytes;
    bytes << std::ifstream(utf8(path(name)), std::ios::binary).rdbuf();
    return bytes.str();
  }

 private:
  static std::filesystem::path utf8(const std::string& text) {
    return std::u8string(text.begin(), text.end());
  }

  std::string folder_;
};

inline std::string idx_file(char type, const std::vector<uint32_t>& shape, std::string_view data) {
  std::string bytes{'\0', '\0', type, static_cast<char>(shape.size())};
  for (const uint32_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes.append(data);
}

// A mock of one part of MNIST, "train" or "t10k". Image i has the label i % 10, and a white
// stripe in the row of that number.
inline void write_mnist_part(const Scratch& scratch, const std::string& part, uint32_t count) {
  std::string images(size_t{count} * 784, '\0');
  std::string labels;
  for (size_t i = 0; i < count; ++i) {
    images.replace(i * 784 + i % 10 * 28, 28, 28, '\xff');
    images[i * 784 + 783] = static_cast<char>(i);
    labels += static_cast<char>(i % 10);
  }
  scratch.write(part + "-images-idx3-ubyte", idx_file(8, {count, 28, 28}, images));
  scratch.write(part + "-labels-idx1-ubyte", idx_file(8, {count}, labels));
}

}  // namespace wick::testing
