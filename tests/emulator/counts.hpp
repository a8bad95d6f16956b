// How much a program has asked of the GPU. WICK_EMULATOR_COUNTS=1 prints it at exit.
//
// The emulator's speed says nothing about a GPU's, but these numbers are the same on both.
#pragma once

#include <cstdint>

namespace wick::emulator {

struct Counts {
  int64_t kernels_loaded;
  int64_t kernel_launches;  // outside graphs, as are the matmuls
  int64_t matmuls;
  int64_t copies_to_device;
  int64_t copies_to_host;
  int64_t waits;
  int64_t graphs_built;
  int64_t graph_launches;
  int64_t graph_nodes;  // summed over the launches
  int64_t last_graph_nodes;
  int64_t node_updates;
};

extern Counts counts;

}  // namespace wick::emulator
