// What one cell of a table looks like, judged by its text alone. Its spaces are normalized first,
// so that cells which look alike compare equal.
//
// Only `parse_number` produces a value. The looser tests distinguish a malformed number from a
// word, so that a column of prices such as $12 is reported, and not mistaken for a column of names.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace wick::data {

// Removes the spaces at both ends, including no-break and zero-width spaces.
std::string_view trim(std::string_view text);

// Replaces every kind of space with an ASCII space.
std::string plain_spaces(std::string_view text);

// Parses all of `text` as a number, whatever the locale. NaN and infinity are rejected.
std::optional<double> parse_number(std::string_view text, char decimal);

// Whether the cell is digits with separators, in any country's convention: 12, -1.5e3, 1.234,5.
bool looks_numeric(std::string_view cell);

// The number in a cell that has a sign or a unit attached: $12, (3.50), <5, 12.5%, 70 kg.
// A1, 2nd and 1-low have none.
std::optional<std::string_view> amount_in(std::string_view cell);

// Whether the cell marks a missing value, as R, pandas, databases, spreadsheets or people write it.
bool looks_missing(std::string_view cell);

// Whether the cell's mark is ambiguous: 1,234 is over a thousand in London, but a little over one
// in Berlin. 0,234 and 1,23 are unambiguous, since thousands are never written that way.
bool could_be_thousands(std::string_view cell);

// Whether save_csv puts an apostrophe before `text`, which load_csv removes again. This prevents
// formula injection: a spreadsheet would run =1+1 or +ve as a formula, but not '+ve. The text '+ve
// needs an apostrophe too, or it would load as +ve. A number such as -1 is harmless, and gets none.
bool needs_formula_guard(std::string_view text);

// Case folding, for comparing words: lowers ASCII letters, and turns any space into an underscore.
std::string fold(std::string_view name);

}  // namespace wick::data
