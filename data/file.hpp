// The two ways that Wick accesses a file: reads that check every length, and atomic saves.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "check.hpp"

namespace wick::data {

// Throws a FileError with the text "path: message".
template <class... Args>
[[noreturn]] void refuse(const std::string& path, fmt::format_string<Args...> format,
                         Args&&... args) {
  fail<FileError>("{}: {}", path, fmt::format(format, std::forward<Args>(args)...));
}

// Call this in a catch block around a load or a save. It turns a failed allocation, whose message
// names no file, into an OutOfMemoryError with the path. Any other exception is rethrown unchanged.
[[noreturn]] void rethrow_for_file(const std::string& path);

// Wick's paths are UTF-8 strings. These convert them to and from the standard library's.
std::filesystem::path path_of(const std::string& text);
std::string text_of(const std::filesystem::path& path);

// Owns a file descriptor. The destructor closes it, and leaves errno unchanged.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// A source of bytes whose length is known: a file, or a member of an archive.
class Input {
 public:
  explicit Input(std::string path) : path_(std::move(path)) {}
  virtual ~Input() = default;

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  // Both throw, before allocating anything, if the input has fewer than offset + count bytes.
  void require_length(int64_t offset, int64_t count) const;
  std::string read(int64_t offset, int64_t count) const;

  // Throws a FileError which says that the input is not in `format`, and gives `reason`.
  [[noreturn]] virtual void refuse_as_not(std::string_view format, std::string_view reason) const;

 protected:
  virtual int64_t read_some(char* to, int64_t offset, int64_t count) const = 0;  // 0 at the end

  std::string path_;
  int64_t size_ = 0;
};

class InputFile final : public Input {
 public:
  explicit InputFile(std::string path);

  int descriptor() const { return descriptor_.get(); }

  // Also names the file's real format, if it is a common mistake such as a pickle or a zip archive.
  [[noreturn]] void refuse_as_not(std::string_view format, std::string_view reason) const override;

 private:
  int64_t read_some(char* to, int64_t offset, int64_t count) const override;

  Descriptor descriptor_;
};

// Writes to a temporary file beside `path`, the draft, which `commit` renames to `path`. A rename
// is atomic, so neither a killed process nor a full disk can harm the old file. Without a commit,
// the destructor removes the draft.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();

  void write(std::string_view bytes);
  int64_t seek(int64_t offset, int whence);  // as lseek
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_;              // as the user wrote it
  std::filesystem::path target_;  // with symbolic links followed, so that they survive the save
  std::filesystem::path draft_;
  Descriptor descriptor_;
};

void save_text(const std::string& path, std::string_view text);  // atomically

}  // namespace wick::data
