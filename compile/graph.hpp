// Graph: queued instructions in a form that the compiler's passes can rewrite.
//
// A queued instruction refers to particular storages and scalar values. In a graph it becomes a
// *task*, which refers only to numbered *slots* and numbered scalars. That is what lets one plan
// serve every call of the same structure. Five passes turn a graph into a plan:
//
//   remove_dead_work   dead code elimination: drops the tasks whose results are never read
//   fuse               elementwise fusion: merges an elementwise task with the task that feeds it
//   find_tiled_runs    batch tiling: groups the tasks that can take the batch a tile at a time
//   fuse_sums          reduction fusion: merges sums with the elementwise work around them
//   place_temporaries  memory planning: gives each intermediate result an offset in one arena
#pragma once

#include <memory>
#include <vector>

#include "encoding.hpp"
#include "tiled_run.hpp"

namespace wick::compiler {

// What the compiler knows about one storage.
struct Slot {
  bool is_new = false;   // the storage has no memory yet, and so no values from before the queue
  bool is_held = false;  // something outside the queue, such as a tensor, still refers to it
  int64_t bytes = 0;
  // If the storage already has memory, the slot covers only the bytes that the tasks use. They
  // start this many bytes from the storage's origin (see Recording).
  int64_t start = 0;

  bool is_temporary() const { return is_new && !is_held; }
};

using encoding::Value;

// An instruction whose operands are slots and numbered scalars.
struct Task : encoding::Task {
  int number = 0;  // the position in the queue of the instruction that it started as
  bool is_removed = false;
  bool is_in_run = false;  // it belongs to a TiledRun

  bool may_fault() const { return info(head.opcode).has(OpcodeInfo::kMayFault); }
};

// Calls visit(value) on each operand of a task that is not a scalar, the outputs first.
void for_each_view(auto& task, const auto& visit) {
  for (auto* values : {&task.outputs, &task.inputs}) {
    for (auto& value : *values) {
      if (value.is_view()) visit(value);
    }
  }
}

struct Graph {
  Device device;
  std::vector<Slot> slots;
  std::vector<Task> tasks;
  std::vector<std::unique_ptr<Program>> programs;  // owns the programs that fusion made
  // For each queued instruction, the number of the task that it was fused into, or -1.
  std::vector<int> fused_into;
};

// These three are in fusion.cpp. `fuse_sums` fuses no task of a TiledRun, but may shift the run's
// position in the list.
void remove_dead_work(Graph& graph);
void fuse(Graph& graph);
void fuse_sums(Graph& graph);

// Reorders the tasks so that each TiledRun is contiguous. The plan fills in `local` later.
std::vector<TiledRun> find_tiled_runs(Graph& graph, const Backend& backend);  // batch_tiling.cpp
void locate(std::span<TiledRun> runs, const Graph& graph);  // updates each run's `first`

// A slot's lifetime, or live range: the first and the last task that use the slot.
struct Lifetime {
  size_t first = SIZE_MAX;
  size_t last = 0;

  bool is_used() const { return first <= last; }
  bool overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

// Where a temporary lives: at an offset in the arena, or in the memory of a result (its `host`
// slot) that has not been written yet.
struct Placement {
  static constexpr int kArena = -1;
  static constexpr int kTile = -2;  // no memory: it exists only one tile at a time, in a TiledRun
  int host = kArena;
  int64_t offset = 0;

  bool is_borrowed() const { return host >= 0; }
};

// The result of memory planning.
struct MemoryPlan {
  std::vector<Placement> placements;  // by slot; meaningful only for temporaries
  int64_t arena_bytes = 0;

  // The arena and all the results stay allocated for the whole launch. If together they would
  // clearly exceed eager mode's peak, the plan has no arena, and each slot is allocated only while
  // in use.
  bool has_arena = true;
};

// These are in memory.cpp. `eager_peak` is the peak memory of eager mode, in bytes.
MemoryPlan place_temporaries(const Graph& graph, std::span<const TiledRun> runs,
                             int64_t eager_peak);
MemoryPlan without_arena(const Graph& graph);

}  // namespace wick::compiler
