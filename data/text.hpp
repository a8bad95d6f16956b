// Helpers for untrusted text from a file, which may have any encoding, any length and any bytes.
#pragma once

#include <string>
#include <string_view>

namespace wick::data {

bool is_utf8(std::string_view text);

// `text` for an error message: quoted, truncated, and with control characters escaped.
std::string quote(std::string_view text);

// `text` as a JSON string. Throws ValueError unless it is valid UTF-8.
std::string to_json(std::string_view text);

}  // namespace wick::data
