// One conformance case: a call, and what PyTorch gave for it. CONTRIBUTING.md has the format.
#pragma once

#include <optional>
#include <string>

namespace wick::conformance {

// Runs the case on one line of a .jsonl file. Returns what went wrong, or nothing if it passed.
std::optional<std::string> run_case(const std::string& line, const std::string& data,
                                    bool compiled);

}  // namespace wick::conformance
