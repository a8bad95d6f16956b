// Comparisons, which set a predicate.
//
// Floats have two of each. `lt` is false if either side is NaN; `ltu`, "less than or unordered", is
// true then, which makes it the exact opposite of `ge`.
#include "lanewise.hpp"

namespace wick::emulator {
namespace {

template <class T>
Operation decode_relation(Mnemonic& mnemonic) {
  if (mnemonic.take("eq")) return lanewise([](T a, T b) { return a == b; });
  if (mnemonic.take("ne")) return lanewise([](T a, T b) { return a < b || a > b; });
  if (mnemonic.take("lt") || mnemonic.take("lo")) return lanewise([](T a, T b) { return a < b; });
  if (mnemonic.take("le") || mnemonic.take("ls")) return lanewise([](T a, T b) { return a <= b; });
  if (mnemonic.take("gt") || mnemonic.take("hi")) return lanewise([](T a, T b) { return a > b; });
  if (mnemonic.take("ge") || mnemonic.take("hs")) return lanewise([](T a, T b) { return a >= b; });
  if constexpr (std::is_floating_point_v<T>) {
    if (mnemonic.take("equ")) return lanewise([](T a, T b) { return !(a < b || a > b); });
    if (mnemonic.take("neu")) return lanewise([](T a, T b) { return a != b; });
    if (mnemonic.take("ltu")) return lanewise([](T a, T b) { return !(a >= b); });
    if (mnemonic.take("leu")) return lanewise([](T a, T b) { return !(a > b); });
    if (mnemonic.take("gtu")) return lanewise([](T a, T b) { return !(a <= b); });
    if (mnemonic.take("geu")) return lanewise([](T a, T b) { return !(a < b); });
    if (mnemonic.take("num")) return lanewise([](T a, T b) { return !std::isunordered(a, b); });
    if (mnemonic.take("nan")) return lanewise([](T a, T b) { return std::isunordered(a, b); });
  }
  return {};
}

template <class T>
Operation decode_property(Mnemonic& mnemonic) {
  if (mnemonic.take("finite")) return lanewise([](T a) { return std::isfinite(a); });
  if (mnemonic.take("infinite")) return lanewise([](T a) { return std::isinf(a); });
  if (mnemonic.take("number")) return lanewise([](T a) { return !std::isnan(a); });
  if (mnemonic.take("notanumber")) return lanewise([](T a) { return std::isnan(a); });
  return {};
}

}  // namespace

Operation decode_comparison(Mnemonic& mnemonic, Instruction& instruction) {
  if (mnemonic.opcode == "testp") {
    return with_floating(mnemonic.type(), [&]<class T>(T) { return decode_property<T>(mnemonic); });
  }
  if (mnemonic.opcode != "setp") return {};
  instruction.flushes = mnemonic.take("ftz");
  return with_number(mnemonic.type(), [&]<class T>(T) { return decode_relation<T>(mnemonic); });
}

}  // namespace wick::emulator
