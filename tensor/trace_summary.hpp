// The times that a trace's printed lines and its summary both show.
#pragma once

#include <wick/trace.hpp>

namespace wick {

// The inclusive time of each event, which counts the events nested in it. The time of a plan's
// kernels is attributed to the ops that they came from.
std::vector<double> total_times_us(const std::vector<TraceEvent>& events);

std::string describe_time(double us);  // "12.3 us", "4.56 ms" or "7.89 s"

}  // namespace wick
