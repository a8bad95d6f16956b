// The spellings of numbers, amounts and missing values. cell.hpp says what each test is for.
#include "cell.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace wick::data {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

}  // namespace

std::optional<double> parse_number(std::string_view text, char decimal) {
  std::string with_point;
  if (decimal != '.') {
    if (text.find('.') != std::string_view::npos) return {};
    with_point = text;
    std::ranges::replace(with_point, decimal, '.');
    text = with_point;
  }
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return {};
  return value;
}

std::string fold(std::string_view name) {
  std::string folded = plain_spaces(name);
  for (char& c : folded) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (c == ' ') c = '_';
  }
  return folded;
}

bool looks_numeric(std::string_view cell) {
  constexpr std::string_view kAllowed = "0123456789.,' \u00a0\u202f";  // and no-break spaces
  return parse_number(cell, '.') || parse_number(cell, ',') ||
         (std::ranges::any_of(cell, is_digit) &&
          cell.find_first_not_of(kAllowed, cell.starts_with('-') ? 1 : 0) == cell.npos);
}

std::optional<std::string_view> amount_in(std::string_view cell) {
  constexpr std::string_view kSigns[] = {"(", "-", "+", "−",   "–",   "'",   "<",   ">", "≤",
                                         "≥", "=", "~", "USD", "US$", "R$",  "$",   "€", "£",
                                         "¥", "₹", "₩", "₽",   "EUR", "GBP", "CHF", "-"};
  // The signs are stripped in this order, so a minus is listed twice: for -$5 and for $-5.
  for (const std::string_view sign : kSigns) {
    if (cell.starts_with(sign)) cell = trim(cell.substr(sign.size()));
  }
  const size_t end = cell.find_last_of("0123456789") + 1;  // 0 if there is no digit
  const std::string_view unit = trim(cell.substr(end));
  const bool is_ordinal = unit == "st" || unit == "nd" || unit == "rd" || unit == "th";
  const std::string_view number = cell.substr(0, end);
  if (is_ordinal || unit.find_first_of(" _-") != unit.npos || !looks_numeric(number)) return {};
  return number;
}

bool looks_missing(std::string_view cell) {
  constexpr std::string_view kMarks[] = {
      "",         "?",         "-",     "--",     "–",      "—",    ".",    "na",
      "n/a",      "n.a.",      "<na>",  "nan",    "-nan",   "inf",  "+inf", "-inf",
      "infinity", "-infinity", "null",  "(null)", "\\n",    "#n/a", "#na",  "#div/0!",
      "#name?",   "#null!",    "#num!", "#ref!",  "#value!"};
  return cell == "None" || std::ranges::count(kMarks, fold(cell)) > 0;
}

bool could_be_thousands(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t mark = cell.find_first_of(".,");
  return mark >= 1 && mark <= 3 && cell.size() == mark + 4 && cell[0] != '0' &&
         std::ranges::all_of(cell.substr(mark + 1), is_digit);
}

bool needs_formula_guard(std::string_view text) {
  const size_t start = text.find_first_not_of("' \t\r\n");
  return start != text.npos && text.find_first_of("=+-@", start) == start &&
         !parse_number(text, '.') && !parse_number(text, ',');
}

}  // namespace wick::data
