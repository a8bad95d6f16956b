// cvt: from any type of number to any other.
//
// The warp sets the host's rounding mode to the instruction's before it runs one. So a plain cast
// rounds as `.rz` or `.rm` asks, and nearbyint does the work of trunc, floor and ceil.
#include <Eigen/Core>
#include <limits>

#include "lanewise.hpp"

namespace wick::emulator {
namespace {

// A value out of range is clamped to the type's limits. NaN converts as PTX's manual says.
template <class To, class From>
To to_integer(From x) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(x)) {
    const bool is_64_bit = sizeof(From) == 8 || sizeof(To) == 8;
    return static_cast<To>(is_64_bit ? uint64_t{1} << (8 * sizeof(To) - 1) : 0);
  }
  x = std::nearbyint(x);
  if (x <= static_cast<From>(Limits::min())) return Limits::min();
  return x >= std::ldexp(From{1}, Limits::digits) ? Limits::max() : static_cast<To>(x);
}

template <class To, class From>
Operation decode_pair(Mnemonic& mnemonic, Instruction& instruction) {
  const size_t modifiers = mnemonic.modifiers.size();
  take_rounding(mnemonic, instruction);
  const bool rounds = mnemonic.modifiers.size() < modifiers;
  if constexpr (std::is_floating_point_v<To>) instruction.saturates = mnemonic.take("sat");

  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return lanewise([](From x) { return to_integer<To>(x); });
  } else {
    if constexpr (std::is_floating_point_v<From> && std::is_same_v<From, To>) {
      if (rounds) return lanewise([](From x) { return std::nearbyint(x); });
    }
    return lanewise([](From x) { return static_cast<To>(x); });
  }
}

// Every NaN becomes the same one.
template <class Half>
uint32_t narrow(float x) {
  return std::isnan(x) ? 0x7FFF : Eigen::numext::bit_cast<uint16_t>(Half(x));
}

// Between float and a 16-bit type, or from two floats to a pair, with the first in the upper half.
template <class Half>
Operation decode_half(Mnemonic& mnemonic) {
  const std::string_view to = mnemonic.types[0];
  const std::string_view from = mnemonic.types[1];
  if (to == "f32" && !from.ends_with("x2")) {
    return lanewise([](uint16_t x) { return float{Eigen::numext::bit_cast<Half>(x)}; });
  }
  if (from != "f32" || !mnemonic.take("rn")) return {};
  if (!to.ends_with("x2")) return lanewise([](float x) { return narrow<Half>(x); });
  return lanewise([](float a, float b) { return narrow<Half>(a) << 16 | narrow<Half>(b); });
}

}  // namespace

Operation decode_conversion(Mnemonic& mnemonic, Instruction& instruction) {
  if (mnemonic.opcode != "cvt" || mnemonic.types.size() != 2) return {};
  for (const std::string_view type : mnemonic.types) {
    if (type.starts_with("f16")) return decode_half<Eigen::half>(mnemonic);
    if (type.starts_with("bf16")) return decode_half<Eigen::bfloat16>(mnemonic);
  }
  instruction.flushes = mnemonic.take("ftz");
  return with_number_or_byte(mnemonic.types[0], [&]<class To>(To) {
    return with_number_or_byte(mnemonic.types[1], [&]<class From>(From) {
      return decode_pair<To, From>(mnemonic, instruction);
    });
  });
}

}  // namespace wick::emulator
