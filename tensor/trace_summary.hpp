// The times that a trace's printed lines and its summary both show.
#pragma once

#include <wick/trace.hpp>

namespace wick {

// The time of each event and all that is nested in it, with a plan's kernels counted for the ops
// that they came from.
std::vector<double> total_times_us(const std::vector<TraceEvent>& events);

std::string describe_time(double us);  // "12.3 us", "4.56 ms" or "7.89 s"

}  // namespace wick
