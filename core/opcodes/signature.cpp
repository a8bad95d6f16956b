// Parses a signature such as "y:Any[*m] <- x:Any[*k], index:int64[*m]", and matches the operands.
//
// The first operand to use a letter decides what that letter stands for, and the others must
// agree. Given y of shape [5, 3], the star is [5] and m is 3, so the index must be [5, 3] too.
#include "signature.hpp"

#include <algorithm>
#include <cctype>
#include <optional>

#include "check.hpp"

namespace wick {

namespace {

// One operand of a signature. Its shape is `std::nullopt` for a scalar.
struct Pattern {
  explicit Pattern(std::string_view text)
      : name(text.substr(0, text.find(':'))),
        is_contiguous(text.find('!') != std::string_view::npos),
        is_optional(text.ends_with('?')) {
    text.remove_prefix(name.size() + 1);
    type = text.substr(0, text.find('['));
    if (type != text) shape = text.substr(type.size() + 1, text.find(']') - type.size() - 1);
  }

  std::string_view name;
  std::string_view type;
  std::optional<std::string_view> shape;
  bool is_contiguous;
  bool is_optional;
};

bool is_of_type(DType dtype, std::string_view type) {
  if (type == "real" || type == "Real") return !is_complex(dtype);
  if (type == "float" || type == "Float") return is_floating(dtype);
  if (type == "wide" || type == "Wide") return dtype == DType::float32 || dtype == DType::float64;
  return type == "any" || type == "Any" || type == to_string(dtype);
}

// Sets `known` to `value` if it is still empty, and returns whether the two are equal.
template <class T>
bool agrees(std::optional<T>& known, const T& value) {
  if (!known) known = value;
  return *known == value;
}

class Matcher {
 public:
  // `list` is one side of the arrow.
  std::string match_all(std::string_view list, std::span<const Argument> operands) {
    constexpr std::string_view kComma = ", ";
    while (!list.empty()) {
      const std::string_view text = list.substr(0, list.find(kComma));
      list.remove_prefix(std::min(list.size(), text.size() + kComma.size()));
      const Pattern pattern(text);
      if (operands.empty()) return pattern.is_optional ? "" : kWrongCount;
      if (std::string problem = match(pattern, operands[0]); !problem.empty()) return problem;
      operands = operands.subspan(1);
    }
    return operands.empty() ? "" : kWrongCount;
  }

 private:
  static constexpr const char* kWrongCount = "the number of operands is wrong";

  std::string match(const Pattern& pattern, const Argument& operand) {
    const auto must = [&](std::string_view what) {
      return fmt::format("{} must be {}", pattern.name, what);
    };
    if (!pattern.shape) {
      if (operand.view != nullptr) return must("a scalar");
      return pattern.type != "int" || operand.scalar->is_integral() ? "" : must("an integer");
    }
    if (operand.view == nullptr) return must("a view");
    const View& view = *operand.view;
    if (!is_of_type(view.dtype, pattern.type)) return must(pattern.type);
    if (std::isupper(pattern.type[0]) != 0 && !agrees(shared_dtype_, view.dtype)) {
      return must("of the same dtype as the others");
    }
    if (pattern.is_contiguous && !view.layout.is_contiguous()) return must("contiguous");
    if (has_shape(view.shape(), *pattern.shape)) return "";
    return must(fmt::format("of shape [{}], not {}", *pattern.shape, view.shape()));
  }

  bool has_shape(const Dims& shape, std::string_view letters) {
    const bool has_star = letters.starts_with('*');
    if (has_star) letters.remove_prefix(1);
    const int64_t leading = shape.size() - std::ssize(letters);
    if (has_star ? leading < 0 || !agrees(star_, shape.first(leading)) : leading != 0) return false;
    for (int64_t i = 0; i < std::ssize(letters); ++i) {
      const int64_t size = shape[leading + i];
      const char letter = letters[i];
      if (size == 0 && letter != 'k') return false;
      if (letter == '1' ? size != 1 : !agrees(sizes_.at(letter - 'a'), size)) return false;
    }
    return true;
  }

  std::optional<DType> shared_dtype_;
  std::optional<Dims> star_;
  std::array<std::optional<int64_t>, 26> sizes_;  // by letter
};

}  // namespace

std::string mismatch_with_signature(const Instruction& instruction) {
  constexpr std::string_view kArrow = " <- ";
  const std::string_view text = info(instruction.opcode).operands;
  const size_t arrow = text.find(kArrow);
  Matcher matcher;
  std::string problem = matcher.match_all(text.substr(0, arrow), instruction.outputs);
  if (!problem.empty()) return problem;
  return matcher.match_all(text.substr(arrow + kArrow.size()), instruction.inputs);
}

}  // namespace wick
