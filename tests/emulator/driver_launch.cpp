// The driver's functions for loading kernels and launching them, one by one or as a graph.
#include <algorithm>
#include <set>

#include "counts.hpp"
#include "grid.hpp"
#include "stream.hpp"
#include "switches.hpp"

using namespace wick::emulator;

namespace {

struct NodeName {
  CUgraph graph;
  size_t index;
  bool is_kernel;
};

// An executable graph is a copy: later changes to its source do not reach it.
struct Executable {
  CUgraph source;
  Graph graph;
};

auto& modules = *new Handles<CUmodule, std::vector<Kernel>>("module");
auto& functions = *new Handles<CUfunction, const Kernel*>("function");
auto& graphs = *new Handles<CUgraph, Graph>("graph");
auto& nodes = *new Handles<CUgraphNode, NodeName>("graph node");
auto& executables = *new Handles<CUgraphExec, Executable>("executable graph");

Work kernel_work(CUfunction function, Dim3 grid, Dim3 block, unsigned dynamic_shared_bytes,
                 void** arguments, void** extra) {
  if (dynamic_shared_bytes != 0) fault("dynamic shared memory is not emulated");
  if (extra != nullptr) fault("parameters in `extra` are not emulated");
  const Kernel& kernel = *functions.at(function);
  return {kernel.name, [launch = make_launch(kernel, grid, block, arguments)] { run(launch); }};
}

Work kernel_work(const CUDA_KERNEL_NODE_PARAMS& node) {
  return kernel_work(node.func, {node.gridDimX, node.gridDimY, node.gridDimZ},
                     {node.blockDimX, node.blockDimY, node.blockDimZ}, node.sharedMemBytes,
                     node.kernelParams, node.extra);
}

// It takes a copy, so a launch that is still queued keeps the parameters that it was launched with.
Work graph_work(const Graph& graph) {
  return {"a graph", [graph] { graph.run(); }};
}

CUgraphNode add_node(CUgraph graph, std::span<const CUgraphNode> dependencies, Work work,
                     bool is_kernel) {
  std::set<size_t> after;
  for (CUgraphNode dependency : dependencies) {
    const NodeName& name = nodes.at(dependency);
    if (name.graph != graph) fault("an edge comes from another graph");
    if (!after.insert(name.index).second) fault("an edge is given twice");
  }
  std::vector<Graph::Node>& all = graphs.at(graph).nodes;
  all.push_back({std::move(work), {after.begin(), after.end()}});
  return nodes.add({graph, all.size() - 1, is_kernel});
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in another style

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return context_call<CUresult>(__func__, [&] {
    const std::string_view text = static_cast<const char*>(image);
    if (text.starts_with("\177ELF")) fault("this is machine code, and only PTX is emulated");
    *module = modules.add(parse(std::string(text)));
    counts.kernels_loaded += std::ssize(modules.at(*module));
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return context_call<CUresult>(__func__, [&] {
    const std::vector<Kernel>& kernels = modules.at(module);
    const auto found = std::ranges::find(kernels, name, &Kernel::name);
    if (found == kernels.end()) return CUDA_ERROR_NOT_FOUND;
    *function = functions.add(&*found);
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return context_call<CUresult>(__func__, [&] {
    if (!streams().at(stream).capture) ++counts.kernel_launches;
    streams().at(stream).push(kernel_work(function, {grid_x, grid_y, grid_z},
                                          {block_x, block_y, block_z}, shared_bytes, arguments,
                                          extra));
  });
}

// The other modes forbid calls on other streams and threads, and those rules are not emulated.
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return context_call<CUresult>(__func__, [&] {
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) fault("unknown mode {}", static_cast<int>(mode));
    if (streams().at(stream).capture) fault("the stream is being captured already");
    streams().at(stream).capture.emplace();
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return context_call<CUresult>(__func__, [&] {
    std::optional<Graph>& capture = streams().at(stream).capture;
    if (!capture) fault("the stream is not being captured");
    *graph = graphs.add(std::move(*capture));
    capture.reset();
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return context_call<CUresult>(__func__, [&] {
    if (flags != 0) fault("the flags must be 0");
    *graph = graphs.add({});
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return context_call<CUresult>(__func__, [&] { graphs.destroy(graph); });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return context_call<CUresult>(__func__, [&] {
    *node = add_node(graph, {dependencies, count}, kernel_work(*parameters), true);
  });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                                  size_t count, CUgraph child) {
  return context_call<CUresult>(__func__, [&] {
    *node = add_node(graph, {dependencies, count}, graph_work(graphs.at(child)), false);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return context_call<CUresult>(__func__, [&] {
    if (flags != 0) fault("unknown flags {:#x}", flags);
    ++counts.graphs_built;
    *executable = executables.add({graph, graphs.at(graph)});
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return context_call<CUresult>(__func__, [&] {
    Executable& executable = executables.at(handle);
    const NodeName& name = nodes.at(node);
    graphs.at(name.graph);  // a node dies with its graph
    if (name.graph != executable.source || name.index >= executable.graph.nodes.size()) {
      fault("the node is not in this executable graph");
    }
    if (!name.is_kernel) fault("the node is not a kernel");
    if (is_on("WICK_EMULATOR_STALE_NODES")) return;
    ++counts.node_updates;
    executable.graph.nodes[name.index].work = kernel_work(*parameters);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return context_call<CUresult>(__func__, [&] { executables.destroy(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return context_call<CUresult>(__func__, [&] {
    const Graph& graph = executables.at(executable).graph;
    ++counts.graph_launches;
    counts.last_graph_nodes = std::ssize(graph.nodes);
    counts.graph_nodes += counts.last_graph_nodes;
    streams().at(stream).push(graph_work(graph));
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
