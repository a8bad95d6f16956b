// What a column holds, judged by its cells and its name.
#pragma once

#include <wick/encoder.hpp>

namespace wick::data {

// 1 for True or yes and 0 for False or no, in any case.
std::optional<double> parse_boolean(std::string_view cell);

// Returns the column's kind, and the reason as the end of a sentence. This function and the next
// take the cells that are not missing, in any order. There must be at least one.
std::pair<Encoder::Kind, const char*> kind_of_column(const std::vector<std::string>& cells);

// Why the column seems to identify its rows rather than describe them, or null if it does not.
const char* why_id_like(const std::string& name, Encoder::Kind kind,
                        const std::vector<std::string>& cells, bool is_only_column);

}  // namespace wick::data
