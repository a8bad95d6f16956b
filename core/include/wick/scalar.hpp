// Scalar: one number on the host, such as the 2 in `x * 2`.
//
// A scalar remembers its kind but has no width of its own, so `x * 0.5` leaves a float16
// tensor float16. Integers are kept as integers: a double cannot hold 2^53 + 1.
#pragma once

#include <iosfwd>
#include <string>
#include <wick/dtype.hpp>

namespace wick {

// Any C++ number converts to a Scalar.
class Scalar {
 public:
  Scalar() = default;

  template <Number T>
  Scalar(T value) {
    if constexpr (ComplexNumber<T>) {
      kind_ = Kind::complex;
      real_ = value.real();
      imag_ = value.imag();
    } else if constexpr (std::floating_point<T>) {
      kind_ = Kind::floating;
      real_ = static_cast<double>(value);
    } else {
      kind_ = std::same_as<T, bool> ? Kind::boolean : Kind::integer;
      integer_ = static_cast<std::int64_t>(value);
      real_ = static_cast<double>(value);
      if (real_ > 0 && integer_ < 0) kind_ = Kind::floating;  // unsigned, and too big for int64
    }
  }

  // The least and greatest finite values of a real dtype.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  // The kind of number that it was made from. A bool counts as integral.
  Kind kind() const { return kind_; }
  bool is_integral() const { return kind_ <= Kind::integer; }

  // The value. `integer` is meaningful only when is_integral().
  std::int64_t integer() const { return integer_; }
  double real() const { return real_; }
  double imag() const { return imag_; }

 private:
  std::int64_t integer_ = 0;
  double real_ = 0;
  double imag_ = 0;
  Kind kind_ = Kind::integer;
};

// The number as text.
std::string to_string(const Scalar& scalar);
std::ostream& operator<<(std::ostream& out, const Scalar& scalar);

}  // namespace wick
