// Runs a test once for each of some values that refer to its own variables.
#pragma once

#include "testing.hpp"

// GENERATE keeps its values from the test's first run, so a lambda among them would refer to that
// run's variables. This takes only the position from it. Call it once in a test.
template <class T>
T one_of(const std::vector<T>& values) {
  return values[GENERATE_REF(range<size_t>(0, values.size()))];
}
