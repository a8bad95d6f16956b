// A plan as a CUDA graph: one launch for a whole training step. See graph.cpp.
#pragma once

#include "backend.hpp"
#include "runtime/gpu.hpp"

namespace wick::cuda {

std::unique_ptr<Executable> make_graph(Gpu& gpu, std::span<const Instruction> instructions,
                                       std::span<Storage* const> moving,
                                       std::span<const TiledRun> runs);

}  // namespace wick::cuda
