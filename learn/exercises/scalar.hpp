// All of learn/scalar.cpp, with its `main` renamed so that an exercise can have its own.
#pragma once

#define main scalar_main
#include "scalar.cpp"  // the course's program has no header
#undef main
