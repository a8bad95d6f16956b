// IDX, the format of MNIST. Everything in it is big-endian:
//
//   00 00 | type | rank | a 4-byte size for each dimension | the elements, row-major
//
// The files usually come gzipped. zlib's reader passes plain files through, so the same code reads
// both kinds. The catch is that a gzipped file's length says little about how much data it holds.
#include <unistd.h>
#include <zlib.h>

#include <cstdlib>
#include <wick/tensor_files.hpp>

#include "bytes.hpp"

namespace wick {
namespace {

using namespace data;

constexpr int64_t kMaxBytes = int64_t{16} << 30;
constexpr int64_t kBestCompression = 1032;  // deflate spends at least 2 bits on 258 bytes
constexpr int64_t kUnzipBytes = 16 << 20;

class Stream {
 public:
  explicit Stream(const InputFile& file)
      : path_(file.path()), stream_(gzdopen(::dup(file.descriptor()), "rb"), gzclose) {
    if (!stream_) refuse(path_, "zlib cannot open it.");
    gzbuffer(stream_.get(), 1 << 18);
  }

  bool is_gzipped() { return gzdirect(stream_.get()) == 0; }

  void read(char* to, int64_t count) {
    if (read_up_to(to, count) < count) refuse(path_, "the file is cut off.");
  }

  // Reading past the last element is also what makes zlib test the checksum.
  void expect_end() {
    char extra = 0;
    if (read_up_to(&extra, 1) > 0) refuse(path_, "it holds more data than its header describes.");
  }

 private:
  int64_t read_up_to(char* to, int64_t count) {
    const int got = gzread(stream_.get(), to, static_cast<unsigned>(count));
    int status = Z_OK;
    gzerror(stream_.get(), &status);
    if (status == Z_BUF_ERROR) refuse(path_, "the file is cut off.");
    if (status != Z_OK) refuse(path_, "cannot unzip it: the file is damaged ({}).", zError(status));
    return got;
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> stream_;
};

DType dtype_for(const std::string& path, unsigned char type) {
  using enum DType;
  constexpr std::pair<int, DType> kTypes[] = {{0x08, uint8}, {0x09, int8},    {0x0B, int16},
                                              {0x0C, int32}, {0x0D, float32}, {0x0E, float64}};
  for (const auto& [code, dtype] : kTypes) {
    if (code == type) return dtype;
  }
  refuse(path, "this is not an IDX file: {:#04x} is not one of its types.", type);
}

Packed read_header(const std::string& path, Stream& stream) {
  char word[4];
  stream.read(word, 4);
  if (word[0] != 0 || word[1] != 0) {
    refuse(path, "this is not an IDX file: it does not start with two zero bytes.");
  }
  const DType dtype = dtype_for(path, word[2]);
  std::vector<uint64_t> sizes(static_cast<unsigned char>(word[3]));
  for (uint64_t& size : sizes) {
    stream.read(word, 4);
    size = decode_unsigned({word, 4}, std::endian::big);
  }
  return {path, "the array", dtype, sizes};
}

}  // namespace

Tensor load_idx(const std::string& path, Device device) try {
  const InputFile file(path);
  Stream stream(file);
  const Packed packed = read_header(path, stream);
  const int64_t bytes = packed.bytes();
  if (bytes > kMaxBytes) {
    refuse(path, "the header claims {} bytes; the limit for IDX is {} GiB.", bytes,
           kMaxBytes >> 30);
  }
  if (bytes > file.size() * (stream.is_gzipped() ? kBestCompression : 1)) {
    refuse(path, "the file is cut off: its {} bytes cannot hold the {} array {} in its header.",
           file.size(), packed.element.dtype, packed.shape);
  }

  // The buffer grows with the data that is read, not with the size in the header. realloc
  // grows a large block by remapping its pages, where a std::vector would copy and zero them.
  std::unique_ptr<char, void (*)(void*)> elements(nullptr, std::free);
  for (int64_t done = 0; done < bytes; done += kUnzipBytes) {
    const int64_t count = std::min(kUnzipBytes, bytes - done);
    char* const old = elements.release();
    char* const grown = static_cast<char*>(std::realloc(old, done + count));
    elements.reset(grown != nullptr ? grown : old);
    if (grown == nullptr) throw std::bad_alloc();
    stream.read(grown + done, count);
  }
  stream.expect_end();
  return packed.unpack(elements.get(), std::endian::big, device);
} catch (...) {
  rethrow_for_file(path);
}

}  // namespace wick
