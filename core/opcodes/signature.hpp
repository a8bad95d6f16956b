// Checks an instruction against its signature: the operands that its row in opcodes.inc lists.
#pragma once

#include <string>

#include "instruction.hpp"

namespace wick {

// Returns the mismatch, such as "index must be int64", or "". The views must already be valid.
std::string mismatch_with_signature(const Instruction& instruction);

}  // namespace wick
