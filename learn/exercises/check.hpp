// How an exercise marks itself. `expect` prints a result, and the expected one if they differ.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

namespace check {

using Numbers = std::vector<double>;

inline int mistakes = 0;

inline std::string text_of(const Numbers& numbers) {
  std::string text;
  for (const double number : numbers) {
    char digits[32];
    std::snprintf(digits, sizeof digits, text.empty() ? "%g" : " %g", number + 0.0);  // -0 as 0
    text += digits;
  }
  return numbers.empty() ? "nothing" : text;
}

inline void report(bool is_right, const char* what, const std::string& got,
                   const std::string& expected) {
  std::printf("%s %s: %s\n", is_right ? "ok   " : "WRONG", what, got.c_str());
  if (!is_right) std::printf("      expected %s\n", expected.c_str());
  std::fflush(stdout);  // so that the line is seen even if the next check crashes
  mistakes += is_right ? 0 : 1;
}

// Numbers are right if they agree to about four digits.
inline void expect(const char* what, const Numbers& got, const Numbers& expected) {
  const auto is_near = [](double a, double b) {
    return std::abs(a - b) <= 1e-4 * std::abs(b) + 1e-6;
  };
  report(std::equal(got.begin(), got.end(), expected.begin(), expected.end(), is_near), what,
         text_of(got), text_of(expected));
}

// A tensor's elements, row by row.
template <class Tensor>
void expect(const char* what, const Tensor& got, const Numbers& expected)
  requires requires { got.defined(); }
{
  expect(what, got.defined() ? got.template to_vector<double>() : Numbers(), expected);
}

inline void expect_at_most(const char* what, double got, double most) {
  report(got <= most, what, text_of({got}), "at most " + text_of({most}));
}

// Prints the last line, and returns what `main` should.
inline int verdict() {
  std::puts(mistakes == 0 ? "Solved." : "Not solved yet.");
  return mistakes == 0 ? 0 : 1;
}

}  // namespace check
