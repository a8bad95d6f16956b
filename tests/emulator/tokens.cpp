// Cutting PTX into tokens.
#include "tokens.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "fault.hpp"

namespace wick::emulator {
namespace {

bool is_in_word(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_' || c == '$' || c == '%' || c == '.';
}

}  // namespace

Tokens::Tokens(std::string_view text) : text_(text) {
  while (!text.empty()) {
    size_t length = 1;
    if (text.starts_with("//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (std::isspace(static_cast<unsigned char>(text[0])) == 0) {
      if (is_in_word(text[0])) length = std::ranges::find_if_not(text, is_in_word) - text.begin();
      tokens_.push_back(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
}

std::string_view Tokens::peek(size_t ahead) const {
  if (position + ahead >= tokens_.size()) fault("the PTX ends too soon");
  return tokens_[position + ahead];
}

std::string_view Tokens::next() {
  const std::string_view token = peek();
  ++position;
  return token;
}

bool Tokens::accept(std::string_view token) {
  if (peek() != token) return false;
  ++position;
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) fault("expected '{}' in the PTX, at: {}", token, statement());
}

bool Tokens::at_number() const {
  return peek() == "-" || std::isdigit(static_cast<unsigned char>(peek()[0])) != 0;
}

uint64_t Tokens::number() {
  const bool is_negative = accept("-");
  const std::string_view token = next();
  std::string_view digits = token;
  if (digits.ends_with('U')) digits.remove_suffix(1);
  const bool is_hex = digits.size() > 2 && digits[0] == '0' &&
                      std::string_view("xXfFdD").find(digits[1]) != std::string_view::npos;
  if (is_hex) digits.remove_prefix(2);

  uint64_t value = 0;
  const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), value, is_hex ? 16 : 10);
  if (stop != digits.end() || error != std::errc()) fault("unknown kind of number: {}", token);
  return is_negative ? -value : value;
}

std::string_view Tokens::statement() const {
  const std::string_view rest = text_.substr(peek().data() - text_.data());
  return rest.substr(0, rest.find(';'));
}

}  // namespace wick::emulator
