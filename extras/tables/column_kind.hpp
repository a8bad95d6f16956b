// What a column holds, judged by its cells and its name.
#pragma once

#include <wick/encoder.hpp>

namespace wick::data {

// 1 for True or yes and 0 for False or no, in any case.
std::optional<double> parse_boolean(std::string_view cell);

// Both take the cells that are not gaps, of which there must be one at least, in any order. Each
// gives its reason, as the end of a sentence.
std::pair<Encoder::Kind, const char*> kind_of_column(const std::vector<std::string>& cells);

// Null unless the column seems to name its rows rather than describe them.
const char* sign_of_id(const std::string& name, Encoder::Kind kind,
                       const std::vector<std::string>& cells, bool is_only_column);

}  // namespace wick::data
