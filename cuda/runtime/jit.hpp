// Every kernel is compiled at run time, by NVRTC, when it is first needed.
//
// A fused program is not known any sooner. And building the other kernels ahead of time, for each
// dtype, rank and GPU, would mean thousands of instantiations, of which a program uses a dozen.
// The text of kernels/ is embedded in the library, so nothing is read from disk.
#pragma once

#include <string>
#include <vector>

#include "lower/launch.hpp"

namespace wick::cuda {

// The Program as the C++ source of a struct called `name`.
std::string formula_of(const Program& program, std::string_view name);

// For each reduction in the program, the pass over the row that computes it. That is pass 0, unless
// the reduction's argument depends on another reduction.
std::vector<int> passes_of_reductions(const Program& program);

// A few lines of CUDA C++: the Program as a formula, and an entry point that runs the kernel.
std::string source_of(const KernelCall& call);
std::string entry_point_of(const KernelCall& call);

// Compiles `source` to an image that the driver can load on a GPU of this architecture, such as 90
// for sm_90. Compiling needs no GPU.
std::string compile_kernel(const std::string& source, int architecture);

// The same for several sources, in parallel.
std::vector<std::string> compile_kernels(std::span<const std::string> sources, int architecture);

}  // namespace wick::cuda
