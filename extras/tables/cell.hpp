// What one cell of a table looks like, judged by its text alone.
//
// Only `parse_number` ever gives a value. The looser tests tell a spoilt number from a word, so
// that a column of prices is reported, and is not taken for a column of names.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace wick::data {

// The number that all of `text` spells, whatever the locale. NaN and infinity are not numbers.
std::optional<double> parse_number(std::string_view text, char decimal);

// Digits and the marks that go between them, in anyone's convention: 12, -1.5e3, 1.234,5.
bool looks_numeric(std::string_view cell);

// The number in a cell that has a sign or a unit attached: $12, (3.50), <5, 12.5%, 70 kg.
// A1, 2nd and 1-low have none.
std::optional<std::string_view> amount_in(std::string_view cell);

// What R, pandas, databases, spreadsheets and people write where they have no value.
bool looks_missing(std::string_view cell);

// 1,234 is a thousand and more in London and a little over one in Berlin. 0,234 and 1,23 are not
// unchecked.
bool could_be_thousands(std::string_view cell);

// Whether save_csv puts an apostrophe before `text`, for load_csv to take off again. A spreadsheet
// would run =1+1 or +ve as a formula, but not '+ve. The text '+ve needs one too, or it would come
// back as +ve. A number such as -1 is harmless, and is left alone.
bool needs_formula_guard(std::string_view text);

// For comparing words: ASCII letters in lower case, and an underscore for every kind of space.
std::string fold(std::string_view name);

}  // namespace wick::data
