// Decoding: from a mnemonic such as `fma.rn.f32` to the function that carries it out.
//
// A decoder takes from the mnemonic each modifier that it obeys. If one is left over, or no decoder
// knows the opcode, loading the kernel faults. So nothing is ever ignored by accident. To add an
// instruction, add a line to the decoder of its family.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "kernel.hpp"

namespace wick::emulator {

struct Mnemonic {
  explicit Mnemonic(std::string_view text);

  // Each removes the modifier that it finds. `take_any` gives "" if there is none of them.
  bool take(std::string_view modifier);
  std::string_view take_any(std::initializer_list<std::string_view> choices);

  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<std::string_view> types;  // cvt has two: that of its result, then its source's
  bool starts_with_vector = false;      // as in `mov.b64 {%r1, %r2}, %rd1`

  std::string_view type() const { return types.empty() ? "" : types.back(); }
};

// A function, and how many operands it must be given.
struct Operation {
  Instruction::Run run = nullptr;
  size_t operand_count = 0;
};

// Fills in what the instruction does. Its operands have been read.
void decode(Mnemonic& mnemonic, Instruction& instruction);

// The families. Each gives an empty Operation for an opcode or a type that it does not know.
Operation decode_access(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_bits(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_collective(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_comparison(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_conversion(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_floating(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_integer(Mnemonic& mnemonic, Instruction& instruction);

uint64_t bytes_of(std::string_view type);
Space space_named(std::string_view name);

// .rn, .rz, .rm or .rp; or, to round to a whole number, the same with an i.
void take_rounding(Mnemonic& mnemonic, Instruction& instruction);

}  // namespace wick::emulator
