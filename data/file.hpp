// The two ways that Wick touches a file: reading with every length checked, and saving atomically.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "check.hpp"

namespace wick::data {

// "path: message", as a FileError.
template <class... Args>
[[noreturn]] void refuse(const std::string& path, fmt::format_string<Args...> format,
                         Args&&... args) {
  fail<FileError>("{}: {}", path, fmt::format(format, std::forward<Args>(args)...));
}

// For a catch block around a load or a save. A lack of memory, which by itself says nothing of the
// file, becomes an OutOfMemoryError with the path. Any other exception goes on as it is.
[[noreturn]] void rethrow_for_file(const std::string& path);

// An open file of the operating system's, closed when this goes. Closing keeps errno.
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

// Bytes of a known length, to be read: a file, or a member of an archive.
class Input {
 public:
  explicit Input(std::string path) : path_(std::move(path)) {}
  virtual ~Input() = default;

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  // Each throws, before anything is allocated, if the file does not reach that far.
  void require_length(int64_t offset, int64_t count) const;
  std::string read(int64_t offset, int64_t count) const;

  // Throws because this is not a `format` file, and gives `reason`.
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

  // Says what the file is instead, if that is something people often mistake for a `format` file.
  [[noreturn]] void refuse_as_not(std::string_view format, std::string_view reason) const override;

 private:
  int64_t read_some(char* to, int64_t offset, int64_t count) const override;

  Descriptor descriptor_;
};

// Writes a draft beside `path`, which `commit` renames over it. A rename is all or nothing, so
// neither a kill nor a full disk can harm the old file. Without a commit the draft is removed.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();

  void write(std::string_view bytes);
  int64_t seek(int64_t offset, int whence);  // as lseek
  void commit();

 private:
  void lock_draft();
  void check(bool succeeded) const;

  std::string path_;    // as the user wrote it
  std::string target_;  // with symbolic links followed, so that they survive the save
  std::string draft_;
  Descriptor descriptor_;
};

void save_text(const std::string& path, std::string_view text);  // atomically

}  // namespace wick::data
