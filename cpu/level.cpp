// Choosing among the levels that were built. level.hpp has the idea.
#include "level.hpp"

#include <cstdlib>
#include <string_view>

#include "check.hpp"

// The build defines WICK_LEVELS as a row for each, the best first.
#define WICK_ROW(symbol, name) extern "C" const wick::cpu::Level symbol;
WICK_LEVELS
#undef WICK_ROW

namespace wick::cpu {

const Level& best_level() {
#define WICK_ROW(symbol, name) std::pair<const Level*, std::string_view>{&(symbol), name},
  const std::array levels = {WICK_LEVELS};
#undef WICK_ROW

  // Different levels round differently. Naming one gives the same bits on machines that differ.
  const char* wanted = std::getenv("WICK_CPU_LEVEL");
  const char* missing = nullptr;
  for (const auto& [level, name] : levels) {
    if (wanted != nullptr && *wanted != 0 && name != wanted) continue;
    missing = level->missing_extension();
    if (missing == nullptr) return *level;
  }
  if (missing == nullptr)
    fail<DeviceError>("WICK_CPU_LEVEL is '{}', which this build has no kernels for.", wanted);
  fail<DeviceError>(
      "these kernels are for another processor: they use {}, which this one lacks. Build Wick "
      "without -Dcpu_target, and leave WICK_CPU_LEVEL unset.",
      missing);
}

}  // namespace wick::cpu
