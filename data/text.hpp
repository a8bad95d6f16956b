// Text from a file is not ours: it may be in any encoding, of any length, and hold any byte.
#pragma once

#include <string>
#include <string_view>

namespace wick::data {

bool is_utf8(std::string_view text);

// For a message: in quotes, cut short, and with control characters spelt out.
std::string quote(std::string_view text);

// As a JSON string. Throws ValueError unless it is UTF-8.
std::string to_json(std::string_view text);

}  // namespace wick::data
