// PTX as a row of words and punctuation marks, and a cursor that moves along them.
//
//   ld.global.f32 %f1, [%rd2+8];   is   ld.global.f32  %f1  ,  [  %rd2  +  8  ]  ;
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace wick::emulator {

class Tokens {
 public:
  explicit Tokens(std::string_view text);

  size_t position = 0;

  bool at_end() const { return position == tokens_.size(); }
  std::string_view peek(size_t ahead = 0) const;
  std::string_view next();
  bool accept(std::string_view token);  // moves on only if that token is next
  void expect(std::string_view token);

  // The bits of a literal: -5, 0xFFU, or a float or double by its own bits, as in 0f3F800000.
  bool at_number() const;
  uint64_t number();

  // The text from here to the next semicolon.
  std::string_view statement() const;

 private:
  std::string_view text_;
  std::vector<std::string_view> tokens_;
};

}  // namespace wick::emulator
