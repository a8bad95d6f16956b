// Instructions that move, select, shift and pick bits, whatever number those stand for.
#include "lanewise.hpp"

namespace wick::emulator {
namespace {

using Bits = uint64_t;

template <class T>
inline constexpr uint32_t kWidth = 8 * sizeof(T);

Bits low_ones(uint32_t count) { return count >= 64 ? ~Bits{0} : (Bits{1} << count) - 1; }

// mov.b64 %rd1, {%r1, %r2}  and  mov.b64 {%r1, %r2}, %rd1.  The lowest part comes first.
template <int Width>
void pack(const Instruction& instruction, Warp& warp, Mask lanes) {
  for (const int lane : Lanes(lanes)) {
    Bits whole = 0;
    for (size_t i = instruction.operands.size() - 1; i > 0; --i) {
      whole = whole << Width | (warp.read(instruction.operands[i])[lane] & low_ones(Width));
    }
    warp.write(instruction.operands[0])[lane] = whole;
  }
}

template <int Width>
void unpack(const Instruction& instruction, Warp& warp, Mask lanes) {
  for (const int lane : Lanes(lanes)) {
    const Bits whole = warp.read(instruction.operands.back())[lane];
    for (size_t i = 0; i + 1 < instruction.operands.size(); ++i) {
      warp.write(instruction.operands[i])[lane] = whole >> Width * i;
    }
  }
}

Operation decode_move(const Mnemonic& mnemonic, size_t operands) {
  if (operands < 2 || bytes_of(mnemonic.type()) > sizeof(Bits)) return {};
  if (operands == 2) return lanewise([](Bits a) { return a; });
  const uint64_t part_bytes = bytes_of(mnemonic.type()) / (operands - 1);
  if (part_bytes == 1) return {mnemonic.starts_with_vector ? unpack<8> : pack<8>, operands};
  if (part_bytes == 2) return {mnemonic.starts_with_vector ? unpack<16> : pack<16>, operands};
  if (part_bytes == 4) return {mnemonic.starts_with_vector ? unpack<32> : pack<32>, operands};
  return {};
}

// Each hex digit of `selector` picks one of the eight bytes of b:a. Its top bit asks for that
// byte's sign instead, in all eight bits.
uint32_t permute(uint32_t a, uint32_t b, uint32_t selector) {
  const Bits bytes = Bits{b} << 32 | a;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    uint32_t byte = bytes >> 8 * (selector & 7) & 0xFF;
    if ((selector & 8) != 0) byte = byte >= 0x80 ? 0xFF : 0;
    result |= byte << 8 * i;
  }
  return result;
}

// Any function of three bits: bit 4a + 2b + c of `table` is its value.
Bits look_up(Bits a, Bits b, Bits c, Bits table) {
  Bits result = 0;
  for (int row = 0; row < 8; ++row) {
    if ((table >> row & 1) == 0) continue;
    result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

// A funnel shift moves the 64 bits of b:a, and keeps the half that they move toward.
template <bool Left, bool Clamps>
Operation funnel_shift() {
  return lanewise([](uint32_t a, uint32_t b, uint32_t count) {
    const Bits both = Bits{b} << 32 | a;
    count = Clamps ? std::min(count, 32U) : count % 32;
    return Left ? both << count >> 32 : both >> count;
  });
}

Operation decode_funnel_shift(Mnemonic& mnemonic) {
  const bool is_left = mnemonic.take_any({"l", "r"}) == "l";
  if (mnemonic.take_any({"clamp", "wrap"}) == "clamp") {
    return is_left ? funnel_shift<true, true>() : funnel_shift<false, true>();
  }
  return is_left ? funnel_shift<true, false>() : funnel_shift<false, false>();
}

// Shifting by the width or more is undefined in C++. In PTX it leaves zeros, or the sign.
template <class T>
Bits shift_right(T a, uint32_t count) {
  if (count < kWidth<T>) return to_bits(a >> count);
  return std::is_signed_v<T> ? to_bits(a >> (kWidth<T> - 1)) : 0;
}

Bits shift_left(Bits a, uint32_t count) { return count < 64 ? a << count : 0; }

// `length` bits from `start` on, extended with the last of them if T is signed.
template <class T>
Bits extract_field(T a, uint8_t start, uint8_t length) {
  const Bits field = shift_right(a, start) & low_ones(length);
  const bool is_negative =
      std::is_signed_v<T> && length > 0 && (shift_right(a, start + length - 1) & 1) != 0;
  return is_negative ? field | ~low_ones(length) : field;
}

template <class T>
Operation decode_typed_bits(Mnemonic& mnemonic) {
  using Unsigned = std::make_unsigned_t<T>;
  const std::string_view opcode = mnemonic.opcode;
  if (opcode == "shr") return lanewise([](T a, uint32_t count) { return shift_right(a, count); });
  if (opcode == "cnot") return lanewise([](T a) { return a == 0; });
  if (opcode == "popc") return lanewise([](Unsigned a) { return std::popcount(a); });
  if (opcode == "clz") return lanewise([](Unsigned a) { return std::countl_zero(a); });
  if (opcode == "bfe") {
    return lanewise([](T a, uint8_t start, uint8_t n) { return extract_field(a, start, n); });
  }
  if (opcode == "brev") {
    return lanewise([](Unsigned a) {
      Bits reversed = 0;
      for (uint32_t i = 0; i < kWidth<T>; ++i) reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    });
  }
  if (opcode == "bfind" && std::is_unsigned_v<T>) {  // the highest 1, or -1 if there is none
    if (!mnemonic.take("shiftamt")) {
      return lanewise([](Unsigned a) { return static_cast<int>(std::bit_width(a)) - 1; });
    }
    return lanewise([](Unsigned a) { return a == 0 ? -1 : std::countl_zero(a); });
  }
  return {};
}

}  // namespace

Operation decode_bits(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode;
  if (opcode == "mov") return decode_move(mnemonic, instruction.operands.size());
  if (opcode == "cvta") {  // a generic address is the same number: see Variable
    mnemonic.take("to");
    mnemonic.take_any({"global", "const", "shared", "local", "param"});
    return decode_move(mnemonic, 2);
  }
  if (opcode == "selp") return lanewise([](Bits a, Bits b, bool c) { return c ? a : b; });
  if (opcode == "and") return lanewise([](Bits a, Bits b) { return a & b; });
  if (opcode == "or") return lanewise([](Bits a, Bits b) { return a | b; });
  if (opcode == "xor") return lanewise([](Bits a, Bits b) { return a ^ b; });
  if (opcode == "not") return lanewise([](Bits a) { return ~a; });
  if (opcode == "shl") return lanewise([](Bits a, uint32_t count) { return shift_left(a, count); });
  if (opcode == "shf") return decode_funnel_shift(mnemonic);
  if (opcode == "lop3") {
    return lanewise([](Bits a, Bits b, Bits c, Bits table) { return look_up(a, b, c, table); });
  }
  if (opcode == "prmt") {
    return lanewise([](uint32_t a, uint32_t b, uint32_t c) { return permute(a, b, c); });
  }
  if (opcode == "bfi") {
    return lanewise([](Bits field, Bits base, uint8_t start, uint8_t length) {
      const Bits place = shift_left(low_ones(length), start);
      return (base & ~place) | (shift_left(field, start) & place);
    });
  }
  return with_integer(mnemonic.type(), [&]<class T>(T) { return decode_typed_bits<T>(mnemonic); });
}

}  // namespace wick::emulator
