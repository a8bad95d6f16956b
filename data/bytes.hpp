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

// A dtype and a shape that are safe to compute with.
struct Packed {
  // Throws if a file's header gives too many dimensions, or sizes whose product is absurd.
  // `what` names the tensor for that message.
  Packed(const std::string& path, std::string_view what, DType its_dtype,
         std::span<const uint64_t> sizes);

  int64_t bytes() const { return shape.product() * size_of(dtype); }
  Tensor unpack(char* elements, std::endian order, Device device) const;  // may change `elements`
  Tensor read(const InputFile& file, int64_t offset, std::endian order, Device device) const;

  DType dtype;
  Dims shape;
};

// Row-major and little-endian, whatever its strides.
void write_packed(AtomicFile& file, const Tensor& tensor);

uint64_t decode_unsigned(std::string_view bytes, std::endian order);
std::string encode_little_endian(uint64_t value, int bytes);

}  // namespace wick::data
