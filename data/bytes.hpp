// The code that the tensor formats share. Each format is a header, which gives a dtype and a shape,
// followed by the packed elements. Only the headers differ.
#pragma once

#include <bit>
#include <span>
#include <wick/creation.hpp>

#include "file.hpp"

namespace wick::data {

static_assert(std::endian::native == std::endian::little,
              "the formats assume a little-endian host");

// How a file stores each element. Wick has no uint16 or uint32, so it widens them to int32 and
// int64, which hold all their values.
struct Element {
  Element(DType its_dtype, bool widened = false) : dtype(its_dtype), is_widened(widened) {}
  int64_t bytes() const { return size_of(dtype) / (is_widened ? 2 : 1); }  // in the file

  DType dtype;  // once loaded
  bool is_widened;
};

// The element type and shape of a tensor in a file, checked so that its size cannot overflow.
struct Packed {
  // Throws if the header gives too many dimensions, or more than 2^48 elements. `what` names the
  // tensor in that error.
  Packed(const std::string& path, std::string_view what, Element its_element,
         std::span<const uint64_t> sizes);

  int64_t bytes() const { return shape.product() * element.bytes(); }
  Tensor unpack(char* elements, std::endian order, Device device) const;  // may change `elements`
  Tensor read(const Input& file, int64_t offset, std::endian order, Device device) const;

  Element element;
  Dims shape;
};

// A tensor is saved row-major and little-endian, whatever its strides, and a piece at a time.
std::vector<Tensor> pieces_of(const Tensor& tensor);  // views of a few MiB at most
std::string pack(const Tensor& piece);
void write_packed(AtomicFile& file, const Tensor& tensor);

uint64_t decode_unsigned(std::string_view bytes, std::endian order);
std::string encode_little_endian(uint64_t value, int bytes);

}  // namespace wick::data
