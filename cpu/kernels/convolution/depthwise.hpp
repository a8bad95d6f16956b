// Depthwise convolution: each channel is convolved with its own kernel, independently of the rest.
#pragma once

#include "context.hpp"
#include "opcodes/window.hpp"

namespace wick::cpu {

// Whether the convolution is depthwise, with enough channels and a small enough window.
bool suits_depthwise(const WindowOperands& operands);

// Computes the output or one of the gradients, according to the opcode. `bias` may be null.
void run_depthwise(Context& context, Opcode opcode, const WindowOperands& operands,
                   const View* bias);

}  // namespace wick::cpu
