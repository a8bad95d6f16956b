// The environment variables that steer the emulator. CONTRIBUTING.md lists them.
//
// Each is read when it is needed, so a test can change one between two calls.
#pragma once

#include <cstdlib>
#include <random>
#include <string>
#include <string_view>

namespace wick::emulator {

// Empty if the variable is not set.
inline std::string_view setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

inline bool is_on(const char* variable) {
  return !setting(variable).empty() && setting(variable) != "0";
}

// For every order that hardware leaves open. The seed is fixed, so that a failure can be repeated.
inline std::minstd_rand& random_order() {
  static std::minstd_rand generator = [] {
    const std::string_view text = setting("WICK_EMULATOR_SEED");
    std::seed_seq seed(text.begin(), text.end());
    return std::minstd_rand(seed);
  }();
  return generator;
}

}  // namespace wick::emulator
