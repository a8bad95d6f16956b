// One conformance case: a call, and what PyTorch gave for it. CONTRIBUTING.md has the format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace wick::conformance {

enum class Mode : std::uint8_t { eager, compiled, frozen, exported };

// Runs the case on one line of a .jsonl file. Returns what went wrong, or nothing if it passed.
std::optional<std::string> run_case(const std::string& line, const std::string& data, Mode mode);

// By op, the cases that passed because `freeze` or `export_c` refused them, as documented.
inline std::map<std::string, int> refused_by_freeze;

}  // namespace wick::conformance
