// UTF-8 validation and quoting. The JSON library already implements both, so this file calls it.
#include "text.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "check.hpp"

namespace wick::data {

using nlohmann::json;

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
