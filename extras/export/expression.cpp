// The table that takes each ScalarOp to C. expression.hpp has the idea.
#include "expression.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "check.hpp"
#include "scalar_math.hpp"

namespace wick::c {

namespace {

// The body of a function of a, b and c, for floats and for int64_t. In the first, {0} stands for
// the suffix of <math.h>'s names. `a != a` is the test for NaN.
struct Bodies {
  const char* floats;
  const char* integers;
};

// Signed overflow is undefined in C, so integers wrap by way of unsigned arithmetic.
const std::map<std::string_view, Bodies> kBodies = {
    {"add", {nullptr, "return (int64_t)((uint64_t)a + (uint64_t)b);"}},
    {"sub", {nullptr, "return (int64_t)((uint64_t)a - (uint64_t)b);"}},
    {"mul", {nullptr, "return (int64_t)((uint64_t)a * (uint64_t)b);"}},
    {"neg", {"return -a;", "return (int64_t)(0 - (uint64_t)a);"}},
    {"abs", {"return fabs{0}(a);", "return a < 0 ? (int64_t)(0 - (uint64_t)a) : a;"}},
    {"weigh", {"return a * (a == 0 ? 0 : b);", "return (int64_t)((uint64_t)a * (uint64_t)b);"}},
    {"maximum", {"return a > b || a != a ? a : b;", "return a > b ? a : b;"}},
    {"minimum", {"return a < b || a != a ? a : b;", "return a < b ? a : b;"}},
    {"above", {"return a > b || (a != a && b == b);", "return a > b;"}},
    {"below", {"return a < b || (a != a && b == b);", "return a < b;"}},
    {"eq", {"return a == b;", "return a == b;"}},
    {"ne", {"return a != b;", "return a != b;"}},
    {"lt", {"return a < b;", "return a < b;"}},
    {"le", {"return a <= b;", "return a <= b;"}},
    {"where", {"return a != 0 ? b : c;", "return a != 0 ? b : c;"}},
    {"sign", {"return a > 0 ? 1 : a < 0 ? -1 : a;", "return (a > 0) - (a < 0);"}},
    {"round", {"return rint{0}(a);", nullptr}},
    {"truncate", {"return a > -0x1p63{0} && a < 0x1p63{0} ? a : -0x1p63{0};", nullptr}},
    {"remainder",
     {"a = fmod{0}(a, b);\n  return a != 0 && (a < 0) != (b < 0) ? a + b : a;",
      "a = b == 0 || b == -1 ? 0 : a % b;\n  return a != 0 && (a < 0) != (b < 0) ? a + b : a;"}},
    {"floor_divide",
     {"if (b == 0) return a / b;\n  return rint{0}((a - fmod{0}(a, b)) / b) -"
      " (fmod{0}(a, b) != 0 && (a < 0) != (b < 0));",
      "if (b == 0 || b == -1) return (int64_t)((uint64_t)a * (uint64_t)b);\n"
      "  return a / b - (a % b != 0 && (a < 0) != (b < 0));"}},
    {"pow",
     {nullptr,
      "uint64_t y = 1, base = (uint64_t)a;\n  if (b < 0 && a != 1 && a != -1) return 0;\n"
      "  for (; b != 0; b /= 2, base *= base) y *= b % 2 != 0 ? base : 1;\n"
      "  return (int64_t)y;"}},
};

const std::map<std::string_view, const char*> kOperators = {
    {"add", "+"},         {"sub", "-"},        {"mul", "*"},        {"div", "/"},
    {"bitwise_and", "&"}, {"bitwise_or", "|"}, {"bitwise_xor", "^"}};

}  // namespace

std::string type_name(DType dtype) {
  if (dtype == DType::bool_) return "bool";
  if (kind_of(dtype) == Kind::integer) return fmt::format("{}_t", dtype);
  if (dtype == DType::float32 || dtype == DType::float64)
    return size_of(dtype) == 4 ? "float" : "double";
  fail<DTypeError>("export_c cannot take {}, which plain C cannot express simply. Use float32.",
                   dtype);
}

// {fmt} prints the fewest digits that read back as the same bits.
std::string literal(const Scalar& value, DType dtype) {
  if (!is_floating(dtype)) {
    const int64_t whole =
        value.is_integral() ? value.integer() : scalar::convert<int64_t>(value.real());
    return whole == INT64_MIN ? "INT64_MIN" : std::to_string(whole);
  }
  const bool is_single = dtype == DType::float32;
  const double real = is_single ? static_cast<float>(value.real()) : value.real();
  if (!std::isfinite(real)) {
    return std::string(std::signbit(real) ? "-" : "") + (std::isnan(real) ? "NAN" : "INFINITY");
  }
  std::string digits = is_single ? fmt::to_string(static_cast<float>(real)) : fmt::to_string(real);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return is_single ? digits + "f" : digits;
}

// An operator has a space on each side, so a space outside all brackets shows that there is one.
std::string term(const std::string& text) {
  int depth = 0;
  for (const char symbol : text) {
    depth += (symbol == '(' || symbol == '[') - (symbol == ')' || symbol == ']');
    if (symbol == ' ' && depth == 0) return "(" + text + ")";
  }
  return text;
}

std::string Expressions::apply(std::string_view name, DType compute,
                               std::vector<std::string> arguments) {
  if (name == "conj") return arguments[0];
  const auto row = kBodies.find(name);
  const bool is_float = is_floating(compute);
  const char* body = row == kBodies.end() ? nullptr
                     : is_float           ? row->second.floats
                                          : row->second.integers;
  if (body == nullptr && kOperators.contains(name)) {
    return fmt::format("{} {} {}", term(arguments[0]), kOperators.at(name), term(arguments[1]));
  }
  const char* suffix = compute == DType::float32 ? "f" : "";
  if (body == nullptr) return fmt::format("{}{}({})", name, suffix, fmt::join(arguments, ", "));

  const std::string function = fmt::format("{}_{}", name, compute);
  std::vector<std::string> parameters;
  for (const char letter : std::string_view("abc", arguments.size())) {
    parameters.push_back(type_name(compute) + " " + letter);
  }
  functions.insert(fmt::format("static {} {}({}) {{\n  {}\n}}\n\n", type_name(compute), function,
                               fmt::join(parameters, ", "),
                               fmt::format(fmt::runtime(body), suffix)));
  return fmt::format("{}({})", function, fmt::join(arguments, ", "));
}

// C leaves NaN and huge floats undefined as integers. `truncate` makes them the lowest int64_t.
std::string Expressions::convert(const std::string& text, DType from, DType to) {
  if (from == to) return text;
  if (to == DType::bool_) return apply("ne", from, {text, literal(0, from)}) + " != 0";
  const bool truncates = is_floating(from) && !is_floating(to);
  return fmt::format("({}){}", type_name(to),
                     truncates ? "(int64_t)" + apply("truncate", from, {text}) : term(text));
}

}  // namespace wick::c
