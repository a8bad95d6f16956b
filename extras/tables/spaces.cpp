// The Unicode spaces that occur in tables. A spreadsheet writes "1 000" with a no-break space.
#include <algorithm>

#include "cell.hpp"

namespace wick::data {
namespace {

constexpr std::string_view kSpaces[] = {" ",      "\t",     "\r",     "\n",     "\u00a0",
                                        "\u2002", "\u2003", "\u2007", "\u2009", "\u200a",
                                        "\u200b", "\u202f", "\u2060", "\u3000", "\ufeff"};

// The length in bytes of the space that `text` starts with, or ends with. 0 if there is none.
size_t space_at(std::string_view text, bool is_end) {
  if (text.empty()) return 0;
  if (const char c = is_end ? text.back() : text.front(); c > ' ' && c <= '~') return 0;
  for (const std::string_view space : kSpaces) {
    if (is_end ? text.ends_with(space) : text.starts_with(space)) return space.size();
  }
  return 0;
}

}  // namespace

std::string_view trim(std::string_view text) {
  while (const size_t bytes = space_at(text, /*is_end=*/false)) text.remove_prefix(bytes);
  while (const size_t bytes = space_at(text, /*is_end=*/true)) text.remove_suffix(bytes);
  return text;
}

std::string plain_spaces(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const size_t bytes = space_at(text, /*is_end=*/false);
    plain += bytes > 0 ? ' ' : text.front();
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return plain;
}

}  // namespace wick::data
