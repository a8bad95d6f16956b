// Opcode: what an instruction does. The table in opcodes.inc has a row for each.
//
// That file is included twice, with two definitions of WICK_OPCODE (the "X macro" technique): once
// to make the enum, and once to make an array of the other columns. So the two cannot disagree. The
// validator, the printer, `compile` and the remote protocol all look opcodes up here.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace wick {

enum class Opcode : std::uint8_t {
#define WICK_OPCODE(name, operands, check, traits) name,
#include "opcodes.inc"
#undef WICK_OPCODE
};

struct OpcodeInfo {
  // Which of the checks in validate.cpp applies.
  enum class Check : std::uint8_t {
    operands,
    elementwise,
    foreach,
    reduction,
    matmul,
    attention,
    norm,
    range,
    convolution,
    pooling,
    sum_of_squares,
    map_reduce,
    depend
  };

  enum Trait : std::uint8_t {
    kNone = 0,
    kFused = 1,         // a backend may decline it: see Backend::accepts
    kMayFault = 2,      // it may find a bad value, so it runs even if its outputs are unused
    kByRows = 4,        // a row of its outputs depends only on the same row of its inputs
    kReadsOutputs = 8,  // the outputs' previous values matter, as an input's values do
    kPacksInputs = 16,  // a kernel may copy its inputs, so a broadcast input can cost memory
  };

  const char* name;
  const char* operands;
  Check check;
  int traits;

  constexpr bool has(Trait trait) const { return (traits & trait) != 0; }

  static constexpr auto table() {
    return std::array{
#define WICK_OPCODE(name, operands, check, traits) \
  OpcodeInfo{#name, operands, Check::check, traits},
#include "opcodes.inc"
#undef WICK_OPCODE
    };
  }
};

// The attention and norm kernels keep a few rows in scratch memory, which a server does not count
// against a client's quota. These limits bound that memory. Longer rows use the plain definitions.
inline constexpr std::int64_t kMaxHeadFeatures = 512;
inline constexpr std::int64_t kMaxNormFeatures = 1 << 18;

inline constexpr auto kOpcodes = OpcodeInfo::table();
constexpr const OpcodeInfo& info(Opcode opcode) {
  return kOpcodes[static_cast<std::size_t>(opcode)];
}

// The first two inputs of a random opcode are a seed, and an offset in that seed's sequence.
constexpr bool is_random(Opcode opcode) {
  return opcode == Opcode::uniform || opcode == Opcode::normal || opcode == Opcode::integers;
}

}  // namespace wick
