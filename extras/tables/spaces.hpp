// Normalizing the many Unicode spaces, so that cells which look alike compare equal.
#pragma once

#include <string>
#include <string_view>

namespace wick::data {

// Removes the spaces at both ends, including no-break and zero-width spaces.
std::string_view trim(std::string_view text);

// Replaces every kind of space with an ASCII space.
std::string plain_spaces(std::string_view text);

}  // namespace wick::data
