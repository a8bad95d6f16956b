// The check of an instruction against the operands that its row in opcodes.inc lists.
#pragma once

#include <string>

#include "instruction.hpp"

namespace wick {

// What is wrong, such as "index must be int64", or nothing. Every view must already be sound.
std::string mismatch_with_signature(const Instruction& instruction);

}  // namespace wick
