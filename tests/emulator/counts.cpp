// The line that WICK_EMULATOR_COUNTS prints.
#include "counts.hpp"

#include <fmt/core.h>

#include "switches.hpp"

namespace wick::emulator {

Counts counts{};

namespace {

[[gnu::destructor]] void print_counts() {
  if (!is_on("WICK_EMULATOR_COUNTS")) return;
  fmt::print(stderr,
             "wick emulator: kernels_loaded={} kernel_launches={} matmuls={} copies_to_device={} "
             "copies_to_host={} waits={} graphs_built={} graph_launches={} graph_nodes={} "
             "last_graph_nodes={} node_updates={}\n",
             counts.kernels_loaded, counts.kernel_launches, counts.matmuls, counts.copies_to_device,
             counts.copies_to_host, counts.waits, counts.graphs_built, counts.graph_launches,
             counts.graph_nodes, counts.last_graph_nodes, counts.node_updates);
}

}  // namespace
}  // namespace wick::emulator
