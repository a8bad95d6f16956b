// Integer arithmetic. It wraps, and unlike C++ it has an answer for every input.
#include "lanewise.hpp"

namespace wick::emulator {
namespace {

using Bits = uint64_t;

// Holds the product of any two Ts.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 8,
                                std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

template <class T>
Bits whole_product(T a, T b) {
  return static_cast<Bits>(Wide<T>{a} * b);
}

template <class T>
Bits high_half(T a, T b) {
  return static_cast<Bits>(Wide<T>{a} * b >> 8 * sizeof(T));
}

// The low bits of these results depend only on the low bits of the inputs, so one version serves
// every width, signed or not.
Operation decode_wrapping(Mnemonic& mnemonic) {
  const std::string_view opcode = mnemonic.opcode;
  if (opcode == "add") return lanewise([](Bits a, Bits b) { return a + b; });
  if (opcode == "sub") return lanewise([](Bits a, Bits b) { return a - b; });
  if (opcode == "neg") return lanewise([](Bits a) { return -a; });
  if (opcode == "mul" && mnemonic.take("lo")) return lanewise([](Bits a, Bits b) { return a * b; });
  if (opcode == "mad" && mnemonic.take("lo")) {
    return lanewise([](Bits a, Bits b, Bits c) { return a * b + c; });
  }
  return {};
}

// PTX leaves division by zero unspecified. We return all ones, which no test will take for correct.
template <class T>
Bits quotient(T a, T b) {
  if (b == 0) return ~Bits{0};
  return std::is_signed_v<T> && b == T(-1) ? -to_bits(a) : to_bits(a / b);
}

template <class T>
Operation decode_typed(Mnemonic& mnemonic) {
  const std::string_view opcode = mnemonic.opcode;
  if (opcode == "mul" && mnemonic.take("wide")) {
    return lanewise([](T a, T b) { return whole_product(a, b); });
  }
  if (opcode == "mul" && mnemonic.take("hi")) {
    return lanewise([](T a, T b) { return high_half(a, b); });
  }
  if (opcode == "mad" && mnemonic.take("wide")) {
    return lanewise([](T a, T b, Bits c) { return whole_product(a, b) + c; });
  }
  if (opcode == "mad" && mnemonic.take("hi")) {
    return lanewise([](T a, T b, Bits c) { return high_half(a, b) + c; });
  }
  if (opcode == "div") return lanewise([](T a, T b) { return quotient(a, b); });
  if (opcode == "rem") {
    return lanewise([](T a, T b) { return to_bits(a) - quotient(a, b) * to_bits(b); });
  }
  if (opcode == "abs") return lanewise([](T a) { return a > 0 ? to_bits(a) : -to_bits(a); });
  if (opcode == "min") return lanewise([](T a, T b) { return a < b ? a : b; });
  if (opcode == "max") return lanewise([](T a, T b) { return a > b ? a : b; });
  return {};
}

// ---- Sums wider than a register: add.cc sets the carry flag, and addc adds it in ----

enum class Sum { add, subtract, low_product, high_product };

// The decoder adds a last operand, which says where the carry goes.
template <class T, Sum Kind, bool ReadsCarry>
void run_with_carry(const Instruction& instruction, Warp& warp, Mask lanes) {
  for (const int lane : Lanes(lanes)) {
    const auto input = [&](int i) {
      return from_bits<T>(warp.read(instruction.operands[i])[lane]);
    };
    const __uint128_t carry = ReadsCarry ? warp.read(kCarry)[lane] & 1 : 0;
    __uint128_t total = 0;
    if constexpr (Kind == Sum::add) total = carry + input(1) + input(2);
    if constexpr (Kind == Sum::subtract) total = input(1) - (carry + input(2));
    if constexpr (Kind == Sum::low_product) total = carry + T(input(1) * input(2)) + input(3);
    if constexpr (Kind == Sum::high_product) {
      total = carry + high_half(input(1), input(2)) + input(3);
    }
    warp.write(instruction.operands[0])[lane] = static_cast<Bits>(total);
    warp.write(instruction.operands.back())[lane] = static_cast<Bits>(total >> 8 * sizeof(T));
  }
}

template <class T, bool ReadsCarry>
Operation decode_with_carry(Mnemonic& mnemonic) {
  const std::string_view opcode = mnemonic.opcode.substr(0, 3);
  if (opcode == "add") return {run_with_carry<T, Sum::add, ReadsCarry>, 4};
  if (opcode == "sub") return {run_with_carry<T, Sum::subtract, ReadsCarry>, 4};
  if (opcode != "mad") return {};
  if (mnemonic.take("lo")) return {run_with_carry<T, Sum::low_product, ReadsCarry>, 5};
  if (mnemonic.type().starts_with('u') && mnemonic.take("hi")) {
    return {run_with_carry<T, Sum::high_product, ReadsCarry>, 5};
  }
  return {};
}

}  // namespace

Operation decode_integer(Mnemonic& mnemonic, Instruction& instruction) {
  return with_integer(mnemonic.type(), [&]<class T>(T) {
    const std::string_view opcode = mnemonic.opcode;
    const bool sets_carry = mnemonic.take("cc");
    const bool reads_carry = opcode == "addc" || opcode == "subc" || opcode == "madc";
    if constexpr (sizeof(T) >= 4) {
      if (sets_carry || reads_carry) {
        using Unsigned = std::make_unsigned_t<T>;
        instruction.operands.push_back(sets_carry ? kCarry : kDiscarded);
        return reads_carry ? decode_with_carry<Unsigned, true>(mnemonic)
                           : decode_with_carry<Unsigned, false>(mnemonic);
      }
    }
    const Operation wrapping = decode_wrapping(mnemonic);
    return wrapping.run != nullptr ? wrapping : decode_typed<T>(mnemonic);
  });
}

}  // namespace wick::emulator
