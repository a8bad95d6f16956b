// .npy, NumPy's format for one array:
//
//   \x93NUMPY | version (2 bytes) | header length | header | the elements
//
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
// '<f4' is the byte order, the kind and the size of an element.
#include "npy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <wick/tensor_files.hpp>

#include "bytes.hpp"
#include "text.hpp"

namespace wick {
namespace {

using namespace data;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kMaxNpyHeaderBytes = 65'535;

// In the order of DType. NumPy has no bfloat16.
constexpr std::string_view kNpyCodes[kDTypeCount] = {"b1", "u1", "i1", "i2", "i4", "i8",
                                                     "f2", "",   "f4", "f8", "c8", "c16"};

struct NpyHeader {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<uint64_t>> shape;
};

// A recursive-descent parser for just enough Python to read the header's dict. Each method consumes
// the construct that it is named for.
class HeaderParser {
 public:
  HeaderParser(const std::string& path, std::string_view text) : path_(path), rest_(text) {}

  NpyHeader dict() {
    NpyHeader header;
    expect("{");
    items_until("}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr" && !header.descr) {
        if (accept("[")) refuse(path_, "this is a structured array. Save each field apart.");
        header.descr = string();
      } else if (key == "fortran_order" && !header.fortran_order) {
        header.fortran_order = accept("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape" && !header.shape) {
        header.shape.emplace();
        expect("(");
        items_until(")", [&] { header.shape->push_back(size()); });
      } else {
        refuse(path_, "the header has an unknown or repeated key, {}.", quote(key));
      }
    });
    if (!header.descr || !header.fortran_order || !header.shape) {
      refuse(path_, "the header lacks one of descr, fortran_order and shape.");
    }
    return header;
  }

 private:
  template <class Item>
  void items_until(std::string_view close, const Item& item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const std::string_view mark = accept("\"") ? "\"" : "'";
    if (mark == "'") expect(mark);
    const std::string_view text = rest_.substr(0, rest_.find(mark));
    rest_.remove_prefix(text.size());
    expect(mark);
    return text;
  }

  uint64_t size() {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) expected("a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote this suffix after a long integer
    return value;
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) expected(token);
  }
  [[noreturn]] void expected(std::string_view what) const {
    refuse(path_, "the header is malformed: expected {} at {}.", what, quote(rest_));
  }

  const std::string& path_;
  std::string_view rest_;
};

Element element_for(const std::string& path, std::string_view descr) {
  std::string_view code = descr;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code == "u2") return {DType::int32, true};
  if (code == "u4") return {DType::int64, true};
  const auto* found = std::ranges::find(kNpyCodes, code);
  if (!code.empty() && found != std::end(kNpyCodes)) return static_cast<DType>(found - kNpyCodes);

  if (code.starts_with('O')) refuse(path, "this is an object array, a pickle of Python values.");
  const char* kind = "an unknown kind of value";
  if (code.starts_with('u')) kind = "unsigned integers wider than 32 bits";
  if (code.find_first_of("US") == 0) kind = "strings";
  if (code.find_first_of("Mm") == 0) kind = "dates or durations";
  if (code.find_first_of("fc") == 0) kind = "long doubles";
  refuse(path, "the array holds {} ({}), for which Wick has no dtype. Convert it with astype.",
         kind, quote(descr));
}

}  // namespace

Tensor data::read_npy(const Input& file, Device device) {
  const std::string& path = file.path();
  const std::string start = file.read(0, 8);
  if (!start.starts_with(kMagic)) file.refuse_as_not("a .npy file", "it lacks NumPy's signature");
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) refuse(path, "Wick reads .npy versions 1 to 3, not {}.", version);

  const int64_t length_bytes = version == 1 ? 2 : 4;
  const auto length =
      static_cast<int64_t>(decode_unsigned(file.read(8, length_bytes), std::endian::little));
  if (length > kMaxNpyHeaderBytes) {
    refuse(path, "the header claims {} bytes; the limit is {}.", length, kMaxNpyHeaderBytes);
  }
  const std::string text = file.read(8 + length_bytes, length);
  NpyHeader header = HeaderParser(path, text).dict();

  // In Fortran order the first index varies fastest: the file holds the transpose, row-major.
  if (*header.fortran_order) std::ranges::reverse(*header.shape);
  const Packed packed(path, "the array", element_for(path, *header.descr), *header.shape);
  const auto order = header.descr->starts_with('>') ? std::endian::big : std::endian::little;
  const Tensor stored = packed.read(file, 8 + length_bytes + length, order, device);
  return *header.fortran_order ? stored.transpose().contiguous() : stored;
}

std::string data::npy_header(const std::string& path, const Tensor& tensor) {
  const std::string_view code = kNpyCodes[static_cast<int>(tensor.dtype())];
  if (code.empty()) {
    fail<DTypeError>("{}: NumPy has no {}. Convert it, or use safetensors.", path, tensor.dtype());
  }
  const Dims& shape = tensor.shape();
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(tensor.dtype()) == 1 ? '|' : '<', code,
                  fmt::join(shape.begin(), shape.end(), ", "), shape.size() == 1 ? "," : "");
  while ((10 + header.size() + 1) % 64 != 0) header += ' ';  // so that the elements are aligned
  header += '\n';
  const std::string version = encode_little_endian(1, 2);  // 1.0
  return std::string(kMagic) + version + encode_little_endian(header.size(), 2) + header;
}

Tensor load_npy(const std::string& path, Device device) try {
  return read_npy(InputFile(path), device);
} catch (...) {
  rethrow_for_file(path);
}

void save_npy(const std::string& path, const Tensor& tensor) try {
  const std::string header = npy_header(path, tensor);
  AtomicFile file(path);
  file.write(header);
  write_packed(file, tensor);
  file.commit();
} catch (...) {
  rethrow_for_file(path);
}

}  // namespace wick
