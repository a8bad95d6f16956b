// A plan as a CUDA graph that cannot go stale.
//
// A *CUDA graph* records many kernels and their dependencies, so that one call launches them all.
// That saves the host a few microseconds for each kernel, which is most of a small model's step.
//
// But a graph freezes its kernels' parameters, and a plan's scalars and addresses change between
// launches. So before each launch, we lower again any instruction whose operands have changed, and
// patch the new parameters into its nodes. Those are usually few: the optimizer's step, a dropout
// mask, and the instructions that read the batch.
//
// The nodes that cuBLAS makes are opaque, and cannot be patched. So once a storage has been seen to
// move, lowering hands cuBLAS a copy at a fixed address (`Target::moves`). The kernel that makes
// the copy is ours, and can be patched. Weights never move, so they are never copied.
//
// The first launch is a plain loop over the instructions. A plan that is used only once then costs
// no graph, and by the second launch we know which storages move. The graph is rebuilt only if
// patching will not do, as when another of cuBLAS's operands starts to move.
#include "graph.hpp"

#include <algorithm>
#include <wick/error.hpp>

#include "check.hpp"
#include "unit.hpp"

namespace wick::cuda {
namespace {

class Graph final : public Executable {
 public:
  Graph(Gpu& gpu, std::span<const Instruction> instructions, std::span<Storage* const> moving,
        std::span<const TiledRun> runs)
      : gpu_(gpu), instructions_(instructions), storages_(moving.begin(), moving.end()) {
    for (size_t i = 0; i < instructions.size(); i += units_.back().instructions().size()) {
      const auto run = std::ranges::find(runs, i, &TiledRun::first);
      units_.emplace_back(instructions.subspan(i), run != runs.end() ? &*run : nullptr);
    }
    for (const Unit& unit : units_) lowered_.emplace_back(unit, gpu, shared_);
    const Gpu::Lock lock(gpu_);
    dry_run();
  }
  ~Graph() override {
    if (Gpu::is_forked()) return;
    const Gpu::Lock lock(gpu_);
    destroy();
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  PendingErrors launch() override {
    size_t launched = 0;
    try {
      const Gpu::Lock lock(gpu_);
      const PendingErrors pending = gpu_.watch(instructions_);
      note_addresses();
      if (std::exchange(has_run_, true) && update()) {
        gpu_.with_retry("launch a graph",
                        [&] { return driver().cuGraphLaunch(executable_, gpu_.stream()); });
        return pending;
      }
      for (const Unit& unit : units_) {
        const ErrorOrigin origin(instructions_[launched].origin);
        unit.lower(gpu_);
        launched += unit.instructions().size();
      }
      return pending;
    } catch (const std::exception&) {
      throw Interruption{launched, Failure::from(std::current_exception())};
    }
  }

 private:
  // Lowers every unit without launching it. Unlike eager mode, a plan knows all its kernels in
  // advance, so they can be compiled in parallel. And if some instruction's scratch memory does not
  // fit, the caller gets the error before anything has run.
  void dry_run() {
    std::vector<KernelCall> kernels;
    for (const Unit& unit : units_) {
      Shared nothing;
      Lowered trial(unit, gpu_, nothing);
      trial.refresh();
      for (const Call& call : trial.calls) {
        if (const auto* kernel = std::get_if<KernelCall>(&call)) kernels.push_back(*kernel);
      }
    }
    gpu_.compile_ahead(kernels);
  }

  // Brings the graph up to date, or returns false if the plan must run as a plain loop. A graph
  // holds the scratch memory of most instructions at once, where the loop holds that of one. So we
  // fall back to the loop for good if memory runs out, or if cuBLAS refuses a call during capture.
  bool update() {
    if (lowered_.empty()) return false;
    try {
      for (Lowered& lowered : lowered_) {
        if (lowered.refresh() && executable_ != nullptr && !patch(lowered)) destroy();
      }
      if (executable_ != nullptr || build()) return true;
    } catch (const OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch): the loop may still fit
    } catch (...) {
      give_up();  // it may be half updated
      throw;
    }
    give_up();
    return false;
  }

  void give_up() {
    destroy();
    lowered_.clear();
    shared_ = {};
  }

  void note_addresses() {
    for (Storage* storage : storages_) {
      Shared::Location& known = shared_.moving[storage];
      known.has_moved |= has_run_ && known.address != storage->memory();
      known.address = storage->memory();
    }
  }

  // Calls `use` with the description of a kernel's node, which is valid only during that call.
  template <class Use>
  void describe(const KernelCall& call, const char* task, Use use) {
    void* parameters = const_cast<std::byte*>(call.parameters().data());
    CUDA_KERNEL_NODE_PARAMS node{};
    node.func = gpu_.function_for(call);
    node.gridDimX = call.blocks;
    node.blockDimX = kThreads;
    node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1;
    node.kernelParams = &parameters;
    gpu_.with_retry(task, [&] { return use(node); });
  }

  // Launches already queued keep their old parameters. Returns false if patching will not do.
  bool patch(const Lowered& lowered) {
    if (lowered.calls.size() != lowered.previous_calls.size()) return false;
    for (size_t i = 0; i < lowered.calls.size(); ++i) {
      if (lowered.calls[i] == lowered.previous_calls[i]) continue;
      const auto* call = std::get_if<KernelCall>(&lowered.calls[i]);
      const auto* previous = std::get_if<KernelCall>(&lowered.previous_calls[i]);
      if (call == nullptr || previous == nullptr || call->name() != previous->name()) return false;
      describe(*call, "update a graph", [&](const CUDA_KERNEL_NODE_PARAMS& node) {
        return driver().cuGraphExecKernelNodeSetParams(executable_, lowered.nodes[i], &node);
      });
    }
    return true;
  }

  // Returns null if cuBLAS refuses the call.
  CUgraphNode add_node(const Call& call, const std::vector<CUgraphNode>& after) {
    CUgraphNode added = nullptr;
    if (const auto* kernel = std::get_if<KernelCall>(&call)) {
      describe(*kernel, "add to a graph", [&](const CUDA_KERNEL_NODE_PARAMS& node) {
        return driver().cuGraphAddKernelNode(&added, graph_, after.data(), after.size(), &node);
      });
    } else {
      CUgraph child = gpu_.capture(std::get<GemmCall>(call));
      if (child == nullptr) return nullptr;
      const CUresult result =
          driver().cuGraphAddChildGraphNode(&added, graph_, after.data(), after.size(), child);
      driver().cuGraphDestroy(child);  // the node has a copy
      check(result, "add to a graph");
    }
    return added;
  }

  // The edges come from the current addresses. They stay valid for later addresses, because a
  // storage that moves never shares its memory with another storage.
  bool build() {
    std::vector<std::vector<Access>> accesses(lowered_.size());
    std::ranges::transform(lowered_, accesses.begin(), &Lowered::accesses);
    const auto waits_for = dependencies(accesses);

    check(driver().cuGraphCreate(&graph_, 0), "make a graph");
    for (size_t i = 0; i < lowered_.size(); ++i) {
      std::vector<CUgraphNode> after;
      after.reserve(waits_for[i].size());
      for (const size_t j : waits_for[i]) after.push_back(lowered_[j].nodes.back());
      lowered_[i].nodes.clear();
      for (const Call& call : lowered_[i].calls) {
        after = {lowered_[i].nodes.emplace_back(add_node(call, after))};
        if (after[0] == nullptr) return false;
      }
    }
    gpu_.with_retry("finish a graph",
                    [&] { return driver().cuGraphInstantiateWithFlags(&executable_, graph_, 0); });
    return true;
  }

  // The driver lets a launch that is under way finish.
  void destroy() noexcept {
    if (executable_ != nullptr) driver().cuGraphExecDestroy(std::exchange(executable_, nullptr));
    if (graph_ != nullptr) driver().cuGraphDestroy(std::exchange(graph_, nullptr));
  }

  Gpu& gpu_;
  std::span<const Instruction> instructions_;
  std::vector<Storage*> storages_;
  std::vector<Unit> units_;
  Shared shared_;
  std::vector<Lowered> lowered_;  // by unit; empty once the graph is given up
  CUgraph graph_ = nullptr;       // kept because an update names a node of this graph
  CUgraphExec executable_ = nullptr;
  bool has_run_ = false;
};

}  // namespace

std::unique_ptr<Executable> make_graph(Gpu& gpu, std::span<const Instruction> instructions,
                                       std::span<Storage* const> moving,
                                       std::span<const TiledRun> runs) {
  return std::make_unique<Graph>(gpu, instructions, moving, runs);
}

}  // namespace wick::cuda
