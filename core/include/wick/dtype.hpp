// DType: the element type of a tensor, and the type promotion for an op on two dtypes.
//
// The dtypes fall into four kinds, each able to hold the one before it:
//
//   boolean < integer < floating < complex
//
// Mixing kinds gives the higher kind. Within a kind, it gives the narrowest dtype that holds both.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace wick {

// The number in a name is an element's size in bits. bfloat16 has float32's range, with 8 bits of
// precision where float16 has 11.
enum class DType : std::uint8_t {
  bool_,
  uint8,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

// For tables that have a row for each dtype.
inline constexpr int kDTypeCount = 12;

// The kinds, in promotion order, so that they can be compared with <.
enum class Kind : std::uint8_t { boolean, integer, floating, complex };

// The kind that a dtype belongs to. A complex dtype does not count as floating.
constexpr Kind kind_of(DType dtype) {
  if (dtype == DType::bool_) return Kind::boolean;
  if (dtype <= DType::int64) return Kind::integer;
  return dtype <= DType::float64 ? Kind::floating : Kind::complex;
}
constexpr bool is_floating(DType dtype) { return kind_of(dtype) == Kind::floating; }
constexpr bool is_complex(DType dtype) { return kind_of(dtype) == Kind::complex; }

namespace detail {
// As a local variable of `size_of`, this table would be copied to the stack at every call.
inline constexpr std::int64_t kElementBytes[kDTypeCount] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
}  // namespace detail

// The bytes in one element.
constexpr std::int64_t size_of(DType dtype) {
  return detail::kElementBytes[static_cast<int>(dtype)];
}

DType promote_types(DType a, DType b);  // the dtype of a + b: uint8 and int8 give int16

// To and from names such as "float32" and "bool". An unknown name throws DTypeError.
std::string_view to_string(DType dtype);
DType parse_dtype(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

// std::complex, recognised by its members: <complex> is slow to compile.
template <class T>
concept ComplexNumber = std::floating_point<typename T::value_type> && requires(T z) { z.imag(); };

// A C++ type that can be an element, or a Scalar.
template <class T>
concept Number = std::integral<T> || std::floating_point<T> || ComplexNumber<T>;

// The dtype that is laid out in memory exactly as T is.
template <Number T>
constexpr DType dtype_of() {
  if constexpr (ComplexNumber<T>) {
    static_assert(sizeof(T) <= 16, "Wick has no long double");
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  } else if constexpr (std::floating_point<T>) {
    static_assert(sizeof(T) <= 8, "Wick has no long double");
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else if constexpr (sizeof(T) == 1) {
    if (std::same_as<T, bool>) return DType::bool_;
    return std::signed_integral<T> ? DType::int8 : DType::uint8;
  } else {
    static_assert(std::signed_integral<T>, "uint8 is Wick's only unsigned dtype: use int64_t");
    if (sizeof(T) == 2) return DType::int16;
    return sizeof(T) == 4 ? DType::int32 : DType::int64;
  }
}

}  // namespace wick
