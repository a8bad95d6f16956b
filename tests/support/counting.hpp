// Counts what real-time code must not do. A program that links counting.cpp has the C library's
// allocators and mutex wrapped, unless a sanitizer has done that already: then the count stays 0.
#pragma once

#include <cstdint>

namespace wick::testing {

std::int64_t allocations();  // on this thread; frees count too
std::int64_t locks();

}  // namespace wick::testing
