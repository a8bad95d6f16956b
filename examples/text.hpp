// Text as bytes: reading a text file, and finding whole characters in a stream of bytes.
//
// UTF-8 encodes a character in 1 to 4 bytes. The first byte gives the length, and each continuation
// byte carries six bits:
//
//   a  0xxxxxxx     é  110xxxxx 10xxxxxx     語  1110xxxx 10xxxxxx 10xxxxxx     🙂  11110xxx ...
//
// A model's tokens are byte strings that ignore character boundaries: GPT-2's 語 is two tokens.
#pragma once

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <wick/error.hpp>

namespace gpt {

inline std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw wick::FileError(path + ": cannot open it: " + std::strerror(errno) + ".");
  if (std::filesystem::is_directory(path)) throw wick::FileError(path + ": this is a folder.");
  return {std::istreambuf_iterator<char>(file), {}};
}

// U+FFFD, the replacement character, which is printed for bytes that are not valid UTF-8.
inline constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

// Measures the first character of `bytes`, which may be incomplete or invalid.
struct Character {
  explicit Character(std::string_view bytes) {
    const auto byte = [&](size_t i) { return static_cast<unsigned char>(bytes[i]); };
    const unsigned first = byte(0);
    if (first >= 0x80 && (first < 0xC2 || first > 0xF4)) return;  // not a valid first byte
    needs = first < 0x80 ? 1 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    // These limits on the second byte rule out overlong encodings, the surrogates of UTF-16, and
    // code points past U+10FFFF.
    unsigned low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    unsigned high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    for (; has < needs && has < bytes.size() && byte(has) >= low && byte(has) <= high; ++has) {
      low = 0x80;
      high = 0xBF;
    }
  }
  bool is_whole() const { return has == needs; }

  size_t needs = 0;  // the length that its first byte announces
  size_t has = 1;    // how many of those bytes are there
};

// Removes the complete characters from `bytes` and returns them. An incomplete last character
// stays, for the next token to finish. Invalid bytes become kReplacement.
inline std::string take_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Character next(rest);
    if (next.has < next.needs && next.has == rest.size()) break;
    text += next.is_whole() ? rest.substr(0, next.has) : kReplacement;
    rest.remove_prefix(next.has);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

inline void require_utf8(std::string_view text) {
  for (size_t i = 0; i < text.size();) {
    const Character next(text.substr(i));
    if (!next.is_whole()) {
      throw wick::ValueError("the text is not valid UTF-8 at byte " + std::to_string(i + 1) +
                             ". iconv can convert it from another encoding.");
    }
    i += next.has;
  }
}

}  // namespace gpt
