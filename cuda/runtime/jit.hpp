// Every kernel is compiled at run time, by NVRTC, when it is first needed.
//
// A fused program cannot be known any sooner. And for the other kernels, building each dtype,
// rank and GPU ahead of time would mean thousands of instances, of which a program uses a dozen.
// The text of kernels/ is part of the library, so nothing is read from disk.
#pragma once

#include <string>
#include <vector>

#include "lower/launch.hpp"

namespace wick::cuda {

// The Program as a struct of that name.
std::string formula_of(const Program& program, std::string_view name);

// For each of its totals in turn, which walk along the row finds it: 0 unless it needs another.
std::vector<int> walks_of_totals(const Program& program);

// A few lines of CUDA C++: the Program as a formula, and an entry point that runs the kernel.
std::string source_of(const KernelCall& call);
std::string entry_point_of(const KernelCall& call);

// What the driver can load on a GPU of this architecture, such as 90. It needs no GPU itself.
std::string compile_kernel(const std::string& source, int architecture);

// The same for several, side by side.
std::vector<std::string> compile_kernels(std::span<const std::string> sources, int architecture);

}  // namespace wick::cuda
