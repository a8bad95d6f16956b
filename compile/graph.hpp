// Graph: queued instructions in a form that can be rewritten.
//
// A queue mentions particular storages and numbers. A graph has only numbered *slots* and
// numbered scalars in their place, which is what lets one plan serve every call of the same
// structure. Five passes turn it into a plan:
//
//   remove_dead_work   drops whatever nobody will ever read
//   fuse               merges elementwise work into the instruction that feeds it
//   find_tiled_runs    gathers the tasks that can take the batch a tile of rows at a time
//   fuse_sums          merges sums with the elementwise work before and after them
//   place_temporaries  gives every value that the user does not hold a place in one arena
#pragma once

#include <memory>
#include <vector>

#include "encoding.hpp"
#include "tiled_run.hpp"

namespace wick::compiler {

struct Slot {
  bool is_new = false;   // it has no memory yet, so it holds nothing from before the queue
  bool is_held = false;  // someone outside the queue can still see it
  int64_t bytes = 0;
  // Of a storage that already has memory, the slot is only the part that is used. It starts this
  // many bytes from the storage's origin (see Recording).
  int64_t start = 0;

  bool is_temporary() const { return is_new && !is_held; }
};

using encoding::Value;

struct Task : encoding::Task {
  int number = 0;  // of the queued instruction that it started as
  bool is_removed = false;
  bool is_in_run = false;

  bool may_fault() const { return info(head.opcode).has(OpcodeInfo::kMayFault); }
};

struct Graph {
  Device device;
  std::vector<Slot> slots;
  std::vector<Task> tasks;
  std::vector<std::unique_ptr<Program>> programs;  // the ones that fusion made
  std::vector<int>
      fused_into;  // by queued instruction: the number of another that took it in, or -1
};

void remove_dead_work(Graph& graph);  // fusion.cpp
void fuse(Graph& graph);              //
void fuse_sums(Graph& graph);         // it leaves the tasks of runs alone, but may move them

// Reorders the tasks so that those of each run are together. `local` is left for the plan to fill.
std::vector<TiledRun> find_tiled_runs(Graph& graph, const Backend& backend);  // batch_tiling.cpp
void locate(std::span<TiledRun> runs, const Graph& graph);  // sets `first`, if the tasks have moved

// The first and last task to use a slot.
struct Life {
  size_t first = SIZE_MAX;
  size_t last = 0;

  bool is_used() const { return first <= last; }
  bool meets(const Life& other) const { return first <= other.last && other.first <= last; }
};

// Where a temporary lives: in the arena, or in a result's memory before that result is written.
struct Placement {
  static constexpr int kArena = -1;
  static constexpr int kTile = -2;  // nowhere: it is local to a TiledRun
  int host = kArena;
  int64_t offset = 0;

  bool is_borrowed() const { return host >= 0; }
};

struct MemoryPlan {
  std::vector<Placement> placements;  // by slot; only those of temporaries mean anything
  int64_t arena_bytes = 0;

  // An arena is held from start to end, along with every result. If that would be more than eager
  // mode holds at its worst, there is none, and each slot has memory only while it is in use.
  bool has_arena = true;
};

// memory.cpp. `eager_peak` is the most that eager mode would hold.
MemoryPlan place_temporaries(const Graph& graph, std::span<const TiledRun> runs,
                             int64_t eager_peak);
MemoryPlan without_arena(const Graph& graph);

}  // namespace wick::compiler
