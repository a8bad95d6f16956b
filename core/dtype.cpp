// The names, limits and promotion of dtypes.
#include <algorithm>
#include <array>
#include <limits>
#include <ostream>

#include "check.hpp"

namespace wick {

namespace {

constexpr std::array<std::string_view, kDTypeCount> kNames = {
    "bool",    "uint8",    "int8",    "int16",   "int32",     "int64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};

}  // namespace

// The enum lists dtypes from narrow to wide, so the later one wins. The exceptions are the
// pairs in which neither can hold the other.
DType promote_types(DType a, DType b) {
  const auto [narrow, wide] = std::minmax(a, b);
  if (narrow == DType::uint8 && wide == DType::int8) return DType::int16;
  if (narrow == DType::float16 && wide == DType::bfloat16) return DType::float32;
  if (narrow == DType::float64 && wide == DType::complex64) return DType::complex128;
  return wide;
}

std::string_view to_string(DType dtype) { return kNames.at(static_cast<size_t>(dtype)); }

DType parse_dtype(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) fail<DTypeError>("there is no dtype called '{}'.", name);
  return static_cast<DType>(found - kNames.begin());
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

Scalar Scalar::highest(DType dtype) {
  switch (dtype) {
    case DType::bool_:
      return true;
    case DType::uint8:
      return 255;
    case DType::float16:
      return 65504.0;
    case DType::bfloat16:
      return 0x1.fep127;
    case DType::float32:
      return std::numeric_limits<float>::max();
    case DType::float64:
      return std::numeric_limits<double>::max();
    case DType::complex64:
    case DType::complex128:
      fail<DTypeError>("{} has no lowest or highest value: complex numbers have no order.", dtype);
    default:
      return std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype));
  }
}

Scalar Scalar::lowest(DType dtype) {
  const Scalar top = highest(dtype);
  if (dtype == DType::bool_) return false;
  if (dtype == DType::uint8) return 0;
  return top.is_integral() ? Scalar(-top.integer() - 1) : Scalar(-top.real());
}

std::string to_string(const Scalar& scalar) {
  switch (scalar.kind()) {
    case Kind::boolean:
      return scalar.integer() != 0 ? "true" : "false";
    case Kind::integer:
      return fmt::format("{}", scalar.integer());
    case Kind::floating:
      return fmt::format("{}", scalar.real());
    default:
      return fmt::format("{}{:+}i", scalar.real(), scalar.imag());
  }
}

std::ostream& operator<<(std::ostream& out, const Scalar& scalar) {
  return out << to_string(scalar);
}

}  // namespace wick
