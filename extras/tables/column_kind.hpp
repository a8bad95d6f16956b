// What a column holds, judged by its cells and its name.
#pragma once

#include <wick/encoder.hpp>

namespace wick::data {

// 1 for True or yes and 0 for False or no, in any case.
std::optional<double> parse_boolean(std::string_view cell);

// The cells of a column that are not missing: each spelling, and the file's lines that have it.
using Spellings = std::map<std::string, std::vector<int64_t>>;

// Returns the column's kind, and the reason as the end of a sentence. `rows` counts those cells,
// and there must be at least one.
std::pair<Encoder::Kind, const char*> kind_of_column(const Spellings& spellings, size_t rows);

// Why the column seems to identify its rows rather than describe them, or null if it does not.
const char* why_id_like(const std::string& name, Encoder::Kind kind, const Spellings& spellings,
                        size_t rows, bool is_only_column);

}  // namespace wick::data
