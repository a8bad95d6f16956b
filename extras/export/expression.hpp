// One element's arithmetic as C text: types, literals, conversions and the steps of a Program.
//
// The meaning is that of core/scalar_math.hpp, which is C++ and so cannot be reused. An op that C
// has an operator or a <math.h> function for becomes just that. Each of the others becomes a small
// static function, which the file defines only if it is used.
#pragma once

#include <set>
#include <string>

#include "instruction.hpp"

namespace wick::c {

std::string type_name(DType dtype);  // throws DTypeError if C has no such type
std::string literal(const Scalar& value, DType dtype);

// `text` in brackets, unless it is one term.
std::string term(const std::string& text);

class Expressions {
 public:
  // The ScalarOp of that name, on arguments of the compute type. There are also `above` and
  // `below`, which compare as > and < do, except that NaN beats every number.
  std::string apply(std::string_view name, DType compute, std::vector<std::string> arguments);

  std::string convert(const std::string& text, DType from, DType to);

  std::set<std::string> functions;  // the definitions that the expressions so far call
};

}  // namespace wick::c
