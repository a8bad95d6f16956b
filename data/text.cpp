// Spaces, UTF-8 and quoting. The JSON library already checks UTF-8 and escapes strings, so those
// jobs are given to it.
#include "text.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "check.hpp"

namespace wick::data {
namespace {

using nlohmann::json;

constexpr std::string_view kSpaces[] = {" ",      "\t",     "\r",     "\n",     "\u00a0",
                                        "\u2002", "\u2003", "\u2007", "\u2009", "\u200a",
                                        "\u200b", "\u202f", "\u2060", "\u3000", "\ufeff"};

bool is_visible_ascii(char c) { return c > ' ' && c <= '~'; }

// The bytes in the space that `text` starts with, or ends with. 0 if there is none.
size_t first_space(std::string_view text) {
  if (text.empty() || is_visible_ascii(text.front())) return 0;
  for (const std::string_view space : kSpaces) {
    if (text.starts_with(space)) return space.size();
  }
  return 0;
}

size_t last_space(std::string_view text) {
  if (text.empty() || is_visible_ascii(text.back())) return 0;
  for (const std::string_view space : kSpaces) {
    if (text.ends_with(space)) return space.size();
  }
  return 0;
}

}  // namespace

std::string_view trim(std::string_view text) {
  while (const size_t bytes = first_space(text)) text.remove_prefix(bytes);
  while (const size_t bytes = last_space(text)) text.remove_suffix(bytes);
  return text;
}

std::string plain_spaces(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const size_t bytes = first_space(text);
    plain += bytes > 0 ? ' ' : text.front();
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return plain;
}

bool is_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return true;
  try {
    return !json(text).dump().empty();
  } catch (const json::type_error&) {
    return false;
  }
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 80;
  return json(text.substr(0, kLongest)).dump(-1, ' ', false, json::error_handler_t::replace) +
         (text.size() > kLongest ? "..." : "");
}

std::string to_json(std::string_view text) {
  if (!is_utf8(text)) fail<ValueError>("cannot save {}: it is not UTF-8 text.", quote(text));
  return json(text).dump();
}

}  // namespace wick::data
