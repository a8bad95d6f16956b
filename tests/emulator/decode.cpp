// Mnemonics, the control-flow instructions, and the search for any other instruction's decoder.
#include "decode.hpp"

#include <algorithm>

#include "fault.hpp"

namespace wick::emulator {
namespace {

using Flow = Instruction::Flow;

constexpr std::array<std::pair<std::string_view, uint64_t>, 20> kTypes = {{
    {"pred", 1},   {"b8", 1},   {"u8", 1},  {"s8", 1},  {"b16", 2}, {"u16", 2},   {"s16", 2},
    {"f16", 2},    {"bf16", 2}, {"b32", 4}, {"u32", 4}, {"s32", 4}, {"f32", 4},   {"f16x2", 4},
    {"bf16x2", 4}, {"b64", 8},  {"u64", 8}, {"s64", 8}, {"f64", 8}, {"b128", 16},
}};

auto find_type(std::string_view name) {
  return std::ranges::find_if(kTypes, [&](const auto& type) { return type.first == name; });
}

void only_steer(const Instruction& /*instruction*/, Warp& /*warp*/, Mask /*lanes*/) {}

void trap(const Instruction& /*instruction*/, Warp& /*warp*/, Mask /*lanes*/) {
  fault("the kernel trapped");
}

Operation decode_control(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode;
  if (opcode == "exit") {
    instruction.flow = Flow::exit;
    return {only_steer, 0};
  }
  if ((opcode == "bar" || opcode == "barrier") && mnemonic.take("sync")) {
    mnemonic.take("aligned");
    instruction.flow = mnemonic.take("warp") ? Flow::collective : Flow::barrier;
    return {only_steer, 1};
  }
  if (opcode == "membar" || opcode == "fence") {  // every store is seen by all at once here
    mnemonic.take_any({"sc", "acq_rel"});
    mnemonic.take_any({"cta", "gl", "gpu", "sys"});
    return {only_steer, 0};
  }
  return opcode == "trap" ? Operation{trap, 0} : Operation{};
}

}  // namespace

Mnemonic::Mnemonic(std::string_view text) : opcode(text.substr(0, text.find('.'))) {
  for (text.remove_prefix(opcode.size()); !text.empty();) {
    text.remove_prefix(1);
    const std::string_view word = text.substr(0, text.find('.'));
    (find_type(word) != kTypes.end() ? types : modifiers).push_back(word);
    text.remove_prefix(word.size());
  }
}

bool Mnemonic::take(std::string_view modifier) { return std::erase(modifiers, modifier) > 0; }

std::string_view Mnemonic::take_any(std::initializer_list<std::string_view> choices) {
  for (const std::string_view choice : choices) {
    if (take(choice)) return choice;
  }
  return "";
}

uint64_t bytes_of(std::string_view type) {
  const auto* found = find_type(type);
  if (found == kTypes.end()) fault("unknown type: {}", type);
  return found->second;
}

Space space_named(std::string_view name) {
  if (name.empty()) return Space::generic;
  if (name == "global") return Space::global;
  if (name == "const") return Space::constant;
  if (name == "shared") return Space::shared;
  if (name == "local") return Space::local;
  if (name == "param") return Space::parameter;
  fault("unknown state space: {}", name);
}

void take_rounding(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view mode =
      mnemonic.take_any({"rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"});
  if (mode.starts_with("rz")) instruction.rounding = FE_TOWARDZERO;
  if (mode.starts_with("rm")) instruction.rounding = FE_DOWNWARD;
  if (mode.starts_with("rp")) instruction.rounding = FE_UPWARD;
}

void decode(Mnemonic& mnemonic, Instruction& instruction) {
  for (const auto family : {decode_bits, decode_access, decode_comparison, decode_conversion,
                            decode_collective, decode_control, decode_integer, decode_floating}) {
    const Operation operation = family(mnemonic, instruction);
    if (operation.run == nullptr) continue;
    if (!mnemonic.modifiers.empty()) fault("unknown modifier: .{}", mnemonic.modifiers[0]);
    if (operation.operand_count != instruction.operands.size()) fault("unknown operands");
    instruction.run = operation.run;
    return;
  }
  fault("unknown instruction");
}

}  // namespace wick::emulator
