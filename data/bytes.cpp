// Between packed bytes and tensors. Bytes are always copied and never cast, because no format
// promises that its elements are aligned.
#include "bytes.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace wick::data {

namespace {

// A large tensor goes a piece at a time, so that it is never in memory twice.
constexpr int64_t kPieceBytes = 4 << 20;

}  // namespace

Packed::Packed(const std::string& path, std::string_view what, DType its_dtype,
               std::span<const uint64_t> sizes)
    : dtype(its_dtype) {
  if (sizes.size() > kMaxRank) {
    refuse(path, "{} has {} dimensions; the limit is {}.", what, sizes.size(), kMaxRank);
  }
  // Dividing the limit cannot overflow, as multiplying the sizes could. A 0 counts as 1, since
  // even an empty tensor has strides.
  uint64_t room = uint64_t{1} << 48;
  for (const uint64_t size : sizes) {
    room /= std::max<uint64_t>(size, 1);
    shape.push_back(static_cast<int64_t>(size));
  }
  if (room == 0) {
    refuse(path, "{} claims the shape [{}]; the limit is 2^48 elements.", what,
           fmt::join(sizes, ", "));
  }
}

Tensor Packed::unpack(char* elements, std::endian order, Device device) const {
  char* const end = elements + bytes();
  const int64_t width = size_of(dtype) / (is_complex(dtype) ? 2 : 1);  // a complex is two numbers
  if (order == std::endian::big && width > 1) {
    for (char* number = elements; number != end; number += width) {
      std::reverse(number, number + width);
    }
  }
  // A bool that holds any byte but 0 or 1 is undefined behaviour in C++.
  if (dtype == DType::bool_) std::replace_if(elements, end, [](char c) { return c != 0; }, 1);
  return from_host(elements, shape.product(), dtype, shape, {.dtype = dtype, .device = device});
}

Tensor Packed::read(const InputFile& file, int64_t offset, std::endian order, Device device) const {
  if (bytes() <= kPieceBytes) return unpack(file.read(offset, bytes()).data(), order, device);
  file.require_length(offset, bytes());
  Tensor tensor = empty(shape, {dtype, device});
  Packed piece = *this;
  for (const Tensor& part : tensor.flatten().split(kPieceBytes / size_of(dtype))) {
    piece.shape = part.shape();
    part.copy_(piece.read(file, offset, order, device));
    offset += piece.bytes();
  }
  return tensor;
}

void write_packed(AtomicFile& file, const Tensor& tensor) {
  const int64_t bytes = tensor.numel() * size_of(tensor.dtype());
  if (bytes <= kPieceBytes) {
    std::string packed(bytes, '\0');
    tensor.read(packed.data(), tensor.dtype());
    return file.write(packed);
  }
  const Tensor values = tensor.detach();
  const int64_t rows = values.size(0);
  if (rows == 1) return write_packed(file, values[0]);
  const int64_t rows_in_piece = std::max<int64_t>(kPieceBytes / (bytes / rows), 1);
  for (const Tensor& piece : values.split(rows_in_piece)) write_packed(file, piece);
}

uint64_t decode_unsigned(std::string_view bytes, std::endian order) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const char byte = bytes[order == std::endian::big ? i : bytes.size() - 1 - i];
    value = value << 8 | static_cast<unsigned char>(byte);
  }
  return value;
}

std::string encode_little_endian(uint64_t value, int bytes) {
  std::string encoded;
  for (int i = 0; i < bytes; ++i) encoded += static_cast<char>(value >> (8 * i));
  return encoded;
}

}  // namespace wick::data
