// Text for a Graphviz label.
#pragma once

#include <string>
#include <string_view>

namespace wick {

// A quoted string that Graphviz shows as it is. Inside quotes it still gives a meaning to
// backslashes and to HTML entities.
inline std::string graphviz_quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '\n') {
      quoted += "\\n";
    } else if (c == '&') {
      quoted += "&amp;";
    } else {
      if (c == '"' || c == '\\') quoted += '\\';
      quoted += c;
    }
  }
  return quoted + '"';
}

}  // namespace wick
