// File access through POSIX, because the C++ standard library has no fsync, and no way to say why a
// write failed.
#include "file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <set>
#include <wick/tensor_files.hpp>

namespace wick::data {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

// A signal can interrupt a blocking system call, as on a network drive. The call is then repeated.
auto retry(const auto& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

Descriptor open_file(const std::string& path, int flags) {
  return Descriptor(retry([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); }));
}

// The absolute path, with symbolic links followed. The file need not exist. weakly_canonical stops
// at a link whose target does not exist yet, so the loop follows such links.
std::filesystem::path resolve(const std::string& path) try {
  namespace fs = std::filesystem;
  constexpr int kMostLinks = 40;  // as in Linux
  fs::path resolved = fs::weakly_canonical(fs::path(".") / path);
  for (int links = 0; fs::is_symlink(resolved); ++links) {
    if (links == kMostLinks) refuse(path, "cannot follow this path: its links go in a circle.");
    resolved = fs::weakly_canonical(resolved.parent_path() / fs::read_symlink(resolved));
  }
  return resolved;
} catch (const std::filesystem::filesystem_error& error) {
  refuse(path, "cannot follow this path: {}.", error.code().message());
}

constexpr std::string_view kPickleAdvice =
    "a PyTorch pickle (.pt, .pth), which only Python can read. Save it there with "
    "safetensors.torch.save_file(model.state_dict(), \"model.safetensors\")";

}  // namespace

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
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    : Input(std::move(path)), descriptor_(open_file(path_, O_RDONLY | O_NONBLOCK)) {
  struct stat status{};
  if (descriptor() < 0 || ::fstat(descriptor(), &status) != 0) {
    refuse(path_, "cannot open it: {}.", last_error());
  }
  if (!S_ISREG(status.st_mode)) refuse(path_, "this is a folder, a pipe or a device, not a file.");
  size_ = status.st_size;
  if (size_ == 0) refuse(path_, "the file is empty.");
}

int64_t InputFile::read_some(char* to, int64_t offset, int64_t count) const {
  const ssize_t got = retry([&] { return ::pread(descriptor(), to, count, offset); });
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

  struct stat old{};
  const bool replaces = ::stat(target_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) refuse(path_, "cannot save over a folder or a device.");
  if (replaces) check(::access(target_.c_str(), W_OK) == 0);  // a rename would ignore read-only

  draft_ = target_ + ".wick-draft";
  lock_draft();
  check(retry([&] { return ::ftruncate(descriptor_.get(), 0); }) == 0);
  // Some file systems have no permissions, so a failure here is ignored.
  if (replaces) ::fchmod(descriptor_.get(), old.st_mode & 0777);
}

// The draft has a fixed name, so a draft left by a killed process is reused, and stale files never
// pile up. The price is that two processes saving to one path must take turns, by locking the
// draft. A process that waited for the lock may find that the file it opened has since been renamed
// or removed, and then opens the draft again.
void AtomicFile::lock_draft() {
  struct stat opened{};
  struct stat named{};
  do {
    descriptor_ = open_file(draft_, O_WRONLY | O_CREAT | O_NOFOLLOW);
    check(descriptor_.get() >= 0);
    // Some cluster file systems have no locks. Saving without a lock is better than not saving.
    retry([&] { return ::flock(descriptor_.get(), LOCK_EX); });
    check(::fstat(descriptor_.get(), &opened) == 0);
  } while (::stat(draft_.c_str(), &named) != 0 || named.st_ino != opened.st_ino);
}

AtomicFile::~AtomicFile() {
  if (!draft_.empty()) ::unlink(draft_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        retry([&] { return ::write(descriptor_.get(), bytes.data(), bytes.size()); });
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
  check(retry([&] { return ::fsync(descriptor_.get()); }) == 0);
  check(::rename(draft_.c_str(), target_.c_str()) == 0);
  draft_.clear();
  check(::close(descriptor_.release()) == 0);

  const auto folder_path = std::filesystem::path(target_).parent_path();
  const Descriptor folder = open_file(folder_path, O_RDONLY);
  if (folder.get() >= 0)
    check(retry([&] { return ::fsync(folder.get()); }) == 0 || errno == EINVAL);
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
