// Dates as tables spell them: 2024-03-09, 09.03.2024, 3/9/24, 9 Mar 2024 or March 9, 2024, each
// with or without a time of day; and 20240309T120000.
#pragma once

#include <optional>
#include <string_view>

namespace wick::data {

// Days since the start of 1970, with the time of day as the fraction: in UTC if the cell has a time
// zone. `day_first` settles 3/9/24 and 03-09-2024. A year of two digits is at most `latest_year`.
std::optional<double> parse_date(std::string_view cell, bool day_first, int latest_year = 2068);

int this_year();

}  // namespace wick::data
