// Which instructions of a plan must wait for which.
//
// Two may run side by side unless one writes bytes that the other touches. It is bytes that
// count, not storages: a plan's temporaries take turns in one arena, so an instruction may have
// to wait for the last reader of a quite different tensor.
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

// For each instruction, the earlier ones that it waits for, latest first. Those that it waits for
// anyway, by way of another, are left out.
std::vector<std::vector<size_t>> dependencies(std::span<const std::vector<Access>> accesses);

}  // namespace wick::cuda
