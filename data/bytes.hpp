// What the tensor formats share. Each is a header that gives a dtype and a shape, and then the
// elements, packed. Only the headers differ.
#pragma once

#include <bit>
#include <span>
#include <wick/creation.hpp>

#include "file.hpp"

namespace wick::data {

static_assert(std::endian::native == std::endian::little,
              "the formats assume a little-endian host");

// How a file stores each element. Wick has no uint16 or uint32, so those are widened to the signed
// dtype of twice their size, which holds all their values.
struct Element {
  Element(DType its_dtype, bool widened = false) : dtype(its_dtype), is_widened(widened) {}
  int64_t bytes() const { return size_of(dtype) / (is_widened ? 2 : 1); }  // in the file

  DType dtype;  // once loaded
  bool is_widened;
};

// A kind of element and a shape that are safe to compute with.
struct Packed {
  // Throws if a file's header gives too many dimensions, or sizes whose product is absurd.
  // `what` names the tensor for that message.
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
