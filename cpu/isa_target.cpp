// Choosing among the ISA targets that were built. isa_target.hpp has the idea.
#include "isa_target.hpp"

#include <cstdlib>
#include <string>

#include "check.hpp"

// The build defines WICK_ISA_TARGETS as one WICK_ROW for each ISA target, the best first.
#define WICK_ROW(symbol, name) extern "C" const wick::cpu::IsaTarget symbol;
WICK_ISA_TARGETS
#undef WICK_ROW

namespace wick::cpu {

namespace {

struct Choice {
  const IsaTarget* target;
  BFloat16Dot dot;
};

Choice choose() {
#define WICK_ROW(symbol, name) std::pair<const IsaTarget*, std::string>{&(symbol), name},
  const std::array targets = {WICK_ISA_TARGETS};
#undef WICK_ROW
  constexpr std::array kEndings = {std::pair(BFloat16Dot::instruction, "+bf16"),
                                   std::pair(BFloat16Dot::none, ""),
                                   std::pair(BFloat16Dot::plain, "+plain-bf16")};

  // ISA targets round differently. Naming one gives bit-identical results on different machines.
  const char* wanted = std::getenv("WICK_CPU_LEVEL");
  const char* missing = nullptr;
  for (const auto& [target, name] : targets) {
    for (const auto& [dot, ending] : kEndings) {
      if (wanted != nullptr && *wanted != 0 && name + ending != wanted) continue;
      missing = target->missing_extension();
      if (missing == nullptr && dot == BFloat16Dot::instruction && !target->has_pair_dot()) {
        missing = "an instruction for bfloat16";
      }
      if (missing == nullptr) return {target, dot};
    }
  }
  if (missing == nullptr)
    fail<DeviceError>("WICK_CPU_LEVEL is '{}', which this build has no kernels for.", wanted);
  fail<DeviceError>(
      "these kernels are for another processor: they use {}, which this one lacks. Build Wick "
      "without -Dcpu_target, and leave WICK_CPU_LEVEL unset.",
      missing);
}

const Choice& choice() {
  static const Choice chosen = choose();
  return chosen;
}

}  // namespace

const IsaTarget& best_target() { return *choice().target; }
BFloat16Dot bfloat16_dot() { return choice().dot; }

}  // namespace wick::cpu
