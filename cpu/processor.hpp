// The check that this processor can run this build. processor.cpp has the idea.
#pragma once

namespace wick::cpu {

// Ends the program with a message if it cannot. It runs by itself, before main, but a static
// library gives a program only the files that something refers to, so the backend calls it too.
void require_suitable_processor();

}  // namespace wick::cpu
