// Which instructions of a plan must wait for which.
//
// Two instructions may run concurrently unless one writes bytes that the other reads or writes. The
// test compares addresses, not storages, because a plan's temporaries reuse one arena of memory.
// So an instruction may have to wait for the last reader of a quite different tensor.
#pragma once

#include <vector>

#include "instruction.hpp"

namespace wick::cuda {

struct Access {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  bool writes = false;
};

// Storages in `local` have no memory, and are left out.
std::vector<Access> accesses_of(const Instruction& instruction,
                                std::span<Storage* const> local = {});

// For each instruction, the earlier instructions that it waits for, latest first. A dependency that
// already follows from the others is left out (a transitive reduction).
std::vector<std::vector<size_t>> dependencies(std::span<const std::vector<Access>> accesses);

}  // namespace wick::cuda
