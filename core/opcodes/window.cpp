// Reads the window from an instruction whose operands match its signature in opcodes.inc.
#include "window.hpp"

namespace wick {

WindowOperands::WindowOperands(const Instruction& instruction)
    : x(&instruction.input()), y(&instruction.output()) {
  const Opcode opcode = instruction.opcode;
  if (opcode == Opcode::conv2d_weight) {
    w = &instruction.output();
    y = &instruction.input(0);
    x = &instruction.input(1);
  } else if (opcode == Opcode::conv2d || opcode == Opcode::conv2d_input) {
    w = &instruction.input(1);
  }
  if (opcode == Opcode::conv2d_input || opcode == Opcode::max_pool2d_input ||
      opcode == Opcode::avg_pool2d_input) {
    std::swap(x, y);
  }

  // The scalars are three pairs. `direction` is 0 for down, and 1 for across.
  const auto axis = [&](int64_t direction) -> Axis {
    const int64_t pixels = x->shape().last(2)[direction];
    const auto setting = [&](int64_t pair) {
      return instruction.scalar((w != nullptr ? 2 : 1) + 2 * pair + direction).integer();
    };
    if (w == nullptr) return {pixels, setting(0), setting(1), setting(2)};
    return {pixels, w->shape()[2 + direction], setting(0), setting(1), setting(2)};
  };
  window = {axis(0), axis(1)};
}

}  // namespace wick
