// The headers that every file of wick-tests starts with, to be compiled once.
#include "testing.hpp"
