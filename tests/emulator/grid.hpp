// A kernel's launch: its blocks one after another, and the warps of each from barrier to barrier.
//
// A GPU promises no order among blocks, or among warps between two barriers. Both are shuffled, so
// a kernel that counts on an order gives wrong results here too.
#pragma once

#include "warp.hpp"

namespace wick::emulator {

// Checks the sizes, and copies the parameters: `arguments` has a pointer to each.
Launch make_launch(const Kernel& kernel, Dim3 grid, Dim3 block, void* const* arguments);

void run(const Launch& launch);

}  // namespace wick::emulator
