// Text for a Graphviz label.
#pragma once

#include <string>
#include <string_view>

namespace wick {

// Quotes a string so that Graphviz shows it literally. Even inside quotes, Graphviz interprets
// backslashes and HTML entities.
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
