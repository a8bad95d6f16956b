// Convolution in which each channel has a kernel of its own, and sees no other channel.
#pragma once

#include "context.hpp"
#include "opcodes/window.hpp"

namespace wick::cpu {

// Whether the convolution is of that kind, and has enough channels and a small enough window.
bool suits_depthwise(const WindowOperands& operands);

// The output or either gradient, as the opcode says. `bias` may be null.
void run_depthwise(Context& context, Opcode opcode, const WindowOperands& operands,
                   const View* bias);

}  // namespace wick::cpu
