// The headers that every file of Catch2 tests starts with, to be compiled once.
#include "testing.hpp"
