// Converts between the packed bytes of a file and tensors. The bytes are always copied, never
// reinterpreted in place, because no format guarantees that its elements are aligned.
#include "bytes.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace wick::data {

namespace {

// A large tensor is read and written in pieces of this size, so it is never in memory twice.
constexpr int64_t kPieceBytes = 4 << 20;

}  // namespace

Packed::Packed(const std::string& path, std::string_view what, Element its_element,
               std::span<const uint64_t> sizes)
    : element(its_element) {
  if (sizes.size() > kMaxRank) {
    refuse(path, "{} has {} dimensions; the limit is {}.", what, sizes.size(), kMaxRank);
  }
  // Multiplying the sizes could overflow, so divide the limit by them instead. A size of 0 counts
  // as 1, since even an empty tensor has strides, which are products of its other sizes.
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
  const DType dtype = element.dtype;
  char* const end = elements + bytes();
  const int64_t width = element.bytes() / (is_complex(dtype) ? 2 : 1);  // a complex has two parts
  if (order == std::endian::big && width > 1) {
    for (char* number = elements; number != end; number += width) {
      std::reverse(number, number + width);
    }
  }
  // A bool that holds any byte but 0 or 1 is undefined behaviour in C++.
  if (dtype == DType::bool_) std::replace_if(elements, end, [](char c) { return c != 0; }, 1);
  // Appending zero bytes widens an unsigned little-endian integer without changing its value.
  std::string widened(element.is_widened ? 2 * bytes() : 0, '\0');
  if (element.is_widened) {
    for (int64_t at = 0; elements + at != end; at += width) {
      std::copy_n(elements + at, width, &widened[2 * at]);
    }
    elements = widened.data();
  }
  return from_host(elements, shape.product(), dtype, shape, {.dtype = dtype, .device = device});
}

Tensor Packed::read(const Input& file, int64_t offset, std::endian order, Device device) const {
  if (bytes() <= kPieceBytes) return unpack(file.read(offset, bytes()).data(), order, device);
  file.require_length(offset, bytes());
  Tensor tensor = empty(shape, {element.dtype, device});
  Packed piece = *this;
  for (const Tensor& part : tensor.flatten().split(kPieceBytes / element.bytes())) {
    piece.shape = part.shape();
    part.copy_(piece.read(file, offset, order, device));
    offset += piece.bytes();
  }
  return tensor;
}

std::vector<Tensor> pieces_of(const Tensor& tensor) {
  const int64_t bytes = tensor.numel() * size_of(tensor.dtype());
  if (bytes <= kPieceBytes) return {tensor};
  const Tensor values = tensor.detach();
  const int64_t rows = values.size(0);
  if (rows == 1) return pieces_of(values[0]);
  std::vector<Tensor> pieces;
  for (const Tensor& slab : values.split(std::max<int64_t>(kPieceBytes / (bytes / rows), 1))) {
    for (const Tensor& piece : pieces_of(slab)) pieces.push_back(piece);
  }
  return pieces;
}

std::string pack(const Tensor& piece) {
  std::string packed(piece.numel() * size_of(piece.dtype()), '\0');
  piece.read(packed.data(), piece.dtype());
  return packed;
}

void write_packed(AtomicFile& file, const Tensor& tensor) {
  for (const Tensor& piece : pieces_of(tensor)) file.write(pack(piece));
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
