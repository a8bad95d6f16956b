// File access through descriptors, because the C++ standard library has no fsync, and no way to say
// why a write failed.
#include "file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <set>
#include <wick/tensor_files.hpp>

#include "system/system.hpp"

namespace wick::data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostAtOnce = 1 << 30;  // macOS and Windows refuse a read or a write of 2 GiB

std::string last_error() { return std::generic_category().message(errno); }

// The absolute path, with symbolic links followed. The file need not exist. os::full_path stops
// at a link whose target does not exist yet, so the loop follows such links.
std::filesystem::path resolve(const std::string& path) try {
  constexpr int kMostLinks = 40;  // as in Linux
  fs::path resolved = os::full_path(path_of(path));
  for (int links = 0; fs::is_symlink(resolved); ++links) {
    if (links == kMostLinks) refuse(path, "cannot follow this path: its links go in a circle.");
    resolved = os::full_path(resolved.parent_path() / fs::read_symlink(resolved));
  }
  return resolved;
} catch (const std::filesystem::filesystem_error& error) {
  refuse(path, "cannot follow this path: {}.", error.code().message());
}

constexpr std::string_view kPickleAdvice =
    "a PyTorch pickle (.pt, .pth), which only Python can read. Save it there with "
    "safetensors.torch.save_file(model.state_dict(), \"model.safetensors\")";

}  // namespace

// Given a plain string, GCC's std::filesystem for Windows would take each byte for a character.
fs::path path_of(const std::string& text) try {
  return std::u8string(text.begin(), text.end());
} catch (const fs::filesystem_error&) {
  refuse(text, "this name is not UTF-8, which Windows needs.");
}

std::string text_of(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

void rethrow_for_file(const std::string& path) {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    fail<OutOfMemoryError>("{}: there is not enough memory for its contents.", path);
  } catch (const OutOfMemoryError& error) {
    fail<OutOfMemoryError>("{}: there is not enough memory for its contents. {}", path,
                           error.what());
  }
}

Descriptor::~Descriptor() {
  const int error = errno;
  if (number_ >= 0) ::close(number_);
  errno = error;
}

void Input::require_length(int64_t offset, int64_t count) const {
  if (count > size_ - offset) {
    refuse(path_, "the file is cut off: it has {} bytes but needs {}.", size_, offset + count);
  }
}

std::string Input::read(int64_t offset, int64_t count) const {
  require_length(offset, count);
  std::string bytes(count, '\0');
  for (int64_t done = 0; done < count;) {
    const int64_t got = read_some(&bytes[done], offset + done, count - done);
    if (got == 0) refuse(path_, "the file was cut off while it was being read.");
    done += got;
  }
  return bytes;
}

void Input::refuse_as_not(std::string_view format, std::string_view reason) const {
  refuse(path_, "this is not {}: {}.", format, reason);
}

InputFile::InputFile(std::string path)
    : Input(std::move(path)), descriptor_(os::open_to_read(path_of(path_))) {
  struct stat status{};
  if (descriptor() < 0 || ::fstat(descriptor(), &status) != 0) {
    refuse(path_, "cannot open it: {}.", last_error());
  }
  std::error_code ignored;  // on Windows, fstat takes a folder for a file
  if (!S_ISREG(status.st_mode) || fs::is_directory(path_of(path_), ignored))
    refuse(path_, "this is a folder, a pipe or a device, not a file.");
  size_ = status.st_size;
  if (size_ == 0) refuse(path_, "the file is empty.");
}

int64_t InputFile::read_some(char* to, int64_t offset, int64_t count) const {
  const int64_t got = os::read_at(descriptor(), to, std::min(count, kMostAtOnce), offset);
  if (got < 0) refuse(path_, "cannot read it: {}.", last_error());
  return got;
}

void InputFile::refuse_as_not(std::string_view format, std::string_view reason) const {
  const std::string start = read(0, std::min<int64_t>(size_, 512));
  const bool is_zip = start.starts_with("PK\3\4");
  const bool is_bare_pickle = start.starts_with("\x80\x02\x8a\x0a");  // before PyTorch 1.6
  if (is_bare_pickle || (is_zip && start.find("data.pkl") != std::string::npos)) {
    refuse(path_, "this is not {} but {}.", format, kPickleAdvice);
  }
  if (is_zip) refuse(path_, "this is not {} but a zip archive, as .npz and .xlsx are.", format);
  if (start.starts_with("\x1f\x8b")) refuse(path_, "this is not {}: gunzip it first.", format);
  if (start.starts_with("version https://git-lfs")) {
    refuse(path_, "this is not {} but a Git LFS pointer to it. Run `git lfs pull`.", format);
  }
  Input::refuse_as_not(format, reason);
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  if (path_.empty()) fail<FileError>("cannot save to an empty path.");
  target_ = resolve(path_);

  std::error_code ignored;
  const fs::file_status old = fs::status(target_, ignored);
  const bool replaces = fs::exists(old);
  if (replaces && !fs::is_regular_file(old))
    refuse(path_, "cannot save over a folder or a device.");
  if (replaces) check(os::is_writable(target_));  // a rename would ignore read-only

  // The draft has a fixed name, so a draft left by a killed process is reused, and stale files
  // never pile up. The price is that two processes saving to one path must take turns.
  draft_ = fs::path(target_) += ".wick-draft";
  descriptor_ = Descriptor(os::open_locked(draft_));
  check(descriptor_.get() >= 0 &&
        os::retry([&] { return ::ftruncate(descriptor_.get(), 0); }) == 0);
  // Some file systems have no permissions, so a failure here is ignored.
  if (replaces) fs::permissions(draft_, old.permissions() & fs::perms::all, ignored);
}

AtomicFile::~AtomicFile() {
  std::error_code ignored;
  if (!draft_.empty()) fs::remove(draft_, ignored);
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kMostAtOnce);
    const auto written =
        os::retry([&] { return ::write(descriptor_.get(), part.data(), part.size()); });
    check(written >= 0);
    bytes.remove_prefix(written);
  }
}

int64_t AtomicFile::seek(int64_t offset, int whence) {
  const off_t reached = ::lseek(descriptor_.get(), offset, whence);
  check(reached >= 0);
  return reached;
}

// The data must reach the disk before the rename does, or a power cut could leave an empty file
// under the final name. A rename changes the folder, not the file, so the folder is synced last.
void AtomicFile::commit() {
  check(os::replace(descriptor_.get(), draft_, target_));
  draft_.clear();
  check(::close(descriptor_.release()) == 0 && os::sync_folder(target_.parent_path()));
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) refuse(path_, "cannot save it: {}.", last_error());
}

void save_text(const std::string& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace wick::data

namespace wick {

void require_writable(const std::string& path) { const data::AtomicFile trial(path); }

void require_distinct_files(const std::vector<std::string>& paths) {
  std::set<std::filesystem::path> seen;
  for (const std::string& path : paths) {
    if (!path.empty() && !seen.insert(data::resolve(path)).second) {
      data::refuse(path, "this file is given for two purposes, and one would overwrite the other.");
    }
  }
}

}  // namespace wick
