// Choosing among the targets that were built. isa_target.hpp has the idea.
#include "isa_target.hpp"

#include <cstdlib>
#include <string_view>

#include "check.hpp"

// The build defines WICK_LEVELS as a row for each, the best first.
#define WICK_ROW(symbol, name) extern "C" const wick::cpu::IsaTarget symbol;
WICK_LEVELS
#undef WICK_ROW

namespace wick::cpu {

const IsaTarget& best_target() {
#define WICK_ROW(symbol, name) std::pair<const IsaTarget*, std::string_view>{&(symbol), name},
  const std::array targets = {WICK_LEVELS};
#undef WICK_ROW

  // Different targets round differently. Naming one gives the same bits on machines that differ.
  const char* wanted = std::getenv("WICK_CPU_LEVEL");
  const char* missing = nullptr;
  for (const auto& [target, name] : targets) {
    if (wanted != nullptr && *wanted != 0 && name != wanted) continue;
    missing = target->missing_extension();
    if (missing == nullptr) return *target;
  }
  if (missing == nullptr)
    fail<DeviceError>("WICK_CPU_LEVEL is '{}', which this build has no kernels for.", wanted);
  fail<DeviceError>(
      "these kernels are for another processor: they use {}, which this one lacks. Build Wick "
      "without -Dcpu_target, and leave WICK_CPU_LEVEL unset.",
      missing);
}

}  // namespace wick::cpu
