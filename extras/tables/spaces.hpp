// Spaces of every kind in UTF-8 text. They look alike, so they must not tell two cells apart.
#pragma once

#include <string>
#include <string_view>

namespace wick::data {

// Without the spaces at its ends, no-break and zero-width ones included.
std::string_view trim(std::string_view text);

// With every kind of space made an ordinary one, so that text that looks alike compares equal.
std::string plain_spaces(std::string_view text);

}  // namespace wick::data
