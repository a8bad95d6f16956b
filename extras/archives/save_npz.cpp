// Saving .npz through libzip, which reads each member from a "source" and writes the archive to
// another source. A source is a callback that answers commands such as read and seek. Wick's
// sources stream each tensor in pieces, and stream the archive into an AtomicFile, so that no whole
// copy of either is held in memory.
#include <zip.h>

#include <algorithm>
#include <ctime>
#include <deque>
#include <wick/archives.hpp>

#include "bytes.hpp"
#include "npy.hpp"
#include "text.hpp"

namespace wick {
namespace {

using namespace data;

constexpr int kDeflateLevel = 6;  // zlib's default, and so NumPy's

// All members get the same timestamp, so that equal arrays give equal files. Zip stores local time.
time_t fixed_time() {
  std::tm noon{};
  noon.tm_year = 80;
  noon.tm_mday = 2;
  noon.tm_hour = 12;
  noon.tm_isdst = -1;
  return std::mktime(&noon);
}

// .npz has no place for metadata, so it goes in the archive's comment, which NumPy ignores.
std::string comment_for(const std::string& path, const StateDict& arrays) {
  if (arrays.metadata.empty()) return {};
  std::string comment;
  for (const auto& [key, value] : arrays.metadata) {
    comment += fmt::format("{}{}:{}", comment.empty() ? R"({"wick_metadata":{)" : ",", to_json(key),
                           to_json(value));
  }
  if (comment.size() + 2 <= UINT16_MAX) return comment + "}}";
  fail<ValueError>("{}: a .npz file holds at most {} bytes of metadata. Use save_safetensors.",
                   path, UINT16_MAX);
}

// An exception must not unwind through libzip, which is C. So a source stores it in `failure`, to
// be rethrown after libzip returns.
class Source {
 public:
  explicit Source(std::exception_ptr& failure) : failure_(failure) {}
  virtual ~Source() = default;

  zip_source_t* for_libzip() {
    zip_source_t* source = zip_source_function_create(call, this, nullptr);
    if (source == nullptr) throw std::bad_alloc();
    return source;
  }

 private:
  virtual int64_t answer(zip_source_cmd_t command, void* data, uint64_t size) = 0;

  static zip_int64_t call(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& source = *static_cast<Source*>(self);
    try {
      if (command != ZIP_SOURCE_ERROR) return source.answer(command, data, size);
      const zip_error_t error{ZIP_ER_WRITE, 0, nullptr};
      return zip_error_to_data(&error, data, size);
    } catch (...) {
      source.failure_ = std::current_exception();
      return -1;
    }
  }

  std::exception_ptr& failure_;
};

// Supplies the bytes of one .npy file.
class ArraySource final : public Source {
 public:
  ArraySource(std::exception_ptr& failure, const std::string& path, const Tensor& array)
      : Source(failure),
        pieces_(pieces_of(array)),
        buffer_(npy_header(path, array)),
        bytes_(buffer_.size() + array.numel() * size_of(array.dtype())) {}

 private:
  int64_t answer(zip_source_cmd_t command, void* data, uint64_t size) override {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command == ZIP_SOURCE_STAT) {
      auto& entry = *static_cast<zip_stat_t*>(data);
      entry.valid |= ZIP_STAT_SIZE | ZIP_STAT_MTIME;
      entry.size = bytes_;
      entry.mtime = fixed_time();
    }
    if (command == ZIP_SOURCE_CLOSE) std::string().swap(buffer_);  // frees the last piece
    if (command != ZIP_SOURCE_READ) return 0;
    if (sent_ == buffer_.size() && next_piece_ < pieces_.size()) {
      buffer_ = pack(pieces_[next_piece_++]);
      sent_ = 0;
    }
    const size_t count = buffer_.copy(static_cast<char*>(data), size, sent_);
    sent_ += count;
    return static_cast<int64_t>(count);
  }

  std::vector<Tensor> pieces_;
  std::string buffer_;  // the header, and then each piece in turn
  uint64_t bytes_;
  size_t sent_ = 0;  // bytes of the buffer that libzip has read
  size_t next_piece_ = 0;
};

// Receives the archive, and is empty if read. libzip seeks back in it to fill in each member's
// checksum once that is known.
class FileSource final : public Source {
 public:
  FileSource(std::exception_ptr& failure, AtomicFile& file) : Source(failure), file_(file) {}

 private:
  int64_t answer(zip_source_cmd_t command, void* data, uint64_t size) override {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_WRITABLE;
    if (command == ZIP_SOURCE_TELL_WRITE) return file_.seek(0, SEEK_CUR);
    if (command == ZIP_SOURCE_SEEK_WRITE) {
      const auto& to = *static_cast<const zip_source_args_seek_t*>(data);
      file_.seek(to.offset, to.whence);
    }
    if (command != ZIP_SOURCE_WRITE) return 0;
    file_.write({static_cast<const char*>(data), size});
    return static_cast<int64_t>(size);
  }

  AtomicFile& file_;
};

void save(const std::string& path, const StateDict& arrays, int method) try {
  const std::string comment = comment_for(path, arrays);
  // libzip writes no file for an empty archive. An empty zip is just its end-of-directory record.
  if (arrays.empty()) {
    return save_text(
        path, "PK\5\6" + std::string(16, '\0') + encode_little_endian(comment.size(), 2) + comment);
  }

  std::exception_ptr failure;
  AtomicFile file(path);
  FileSource output(failure, file);
  std::deque<ArraySource> inputs;  // libzip points at them, and a deque never moves them
  zip_source_t* const target = output.for_libzip();
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open_from_source(target, ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(target);
    throw std::bad_alloc();
  }
  const auto check = [&](bool succeeded) {
    if (failure) std::rethrow_exception(failure);
    if (!succeeded) refuse(path, "cannot save it: {}.", zip_strerror(archive.get()));
  };

  check(zip_set_archive_comment(archive.get(), comment.c_str(), comment.size()) == 0);
  for (const auto& [name, array] : arrays) {
    if (!is_utf8(name) || std::ranges::any_of(name, [](unsigned char c) { return c < ' '; })) {
      fail<ValueError>("{}: {} cannot be the name of a file in an archive.", path, quote(name));
    }
    zip_source_t* const source = inputs.emplace_back(failure, path, array).for_libzip();
    const int64_t index =
        zip_file_add(archive.get(), (name + ".npy").c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(archive.get(), index, method, kDeflateLevel) == 0);
  }
  // zip_close does all the writing. It frees the archive only if it succeeds.
  zip_t* const closing = archive.release();
  if (zip_close(closing) != 0) archive.reset(closing);
  check(!archive);
  file.commit();
} catch (...) {
  rethrow_for_file(path);
}

}  // namespace

void save_npz(const std::string& path, const StateDict& arrays) {
  save(path, arrays, ZIP_CM_STORE);
}

void save_npz_compressed(const std::string& path, const StateDict& arrays) {
  save(path, arrays, ZIP_CM_DEFLATE);
}

}  // namespace wick
