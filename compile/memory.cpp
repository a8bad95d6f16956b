// Memory planning: temporaries whose lifetimes do not overlap can share an address.
//
// All temporaries live in one allocation, the *arena*. Picture each as a rectangle, as wide as its
// lifetime and as tall as its size in bytes. The planner places them greedily, largest first, each
// at the lowest offset where it fits. The top of the highest rectangle is the arena's size.
//
//   address ^   [ dz2 ][  dz1  ]
//           |  [ h2 ]
//           | [      h1      ]
//           +--------------------> instructions
//
// The results that the user holds are allocated before the plan starts, whereas eager mode would
// allocate each one only when it is computed. To make up for that, temporaries borrow a result's
// memory until it is written. The first layer's gradient, which is written last, can hold
// activations in the meantime.
#include <algorithm>
#include <optional>

#include "liveness.hpp"

namespace wick::compiler {

namespace {

// First-fit allocation in one buffer. Allocations with disjoint lifetimes may share bytes.
class OffsetAllocator {
 public:
  int64_t lowest_gap(const Lifetime& life, int64_t bytes) const {
    int64_t offset = 0;
    for (const Allocation& other : allocations_) {
      if (!other.life.overlaps(life)) continue;
      if (offset + bytes <= other.begin) break;
      offset = std::max(offset, other.end);
    }
    return offset;
  }

  void add(const Lifetime& life, int64_t offset, int64_t bytes) {
    const auto is_higher = [offset](const Allocation& other) { return other.begin > offset; };
    allocations_.insert(std::find_if(allocations_.begin(), allocations_.end(), is_higher),
                        {life, offset, offset + bytes});
  }

 private:
  struct Allocation {
    Lifetime life;
    int64_t begin;
    int64_t end;
  };
  std::vector<Allocation> allocations_;  // sorted by offset
};

// In a TiledRun, the last task handles the first tile before the first task handles the second.
// So every slot that the run uses is live for the whole run. But a temporary that only passes rows
// between the run's tasks needs no place in the arena, since the backend keeps just one tile of it.
void allow_for_tiles(const Graph& graph, const TiledRun& run, std::vector<Lifetime>& lives,
                     MemoryPlan& plan) {
  const Lifetime whole{run.first, run.end() - 1};
  for (size_t i = run.first; i < run.end(); ++i) {
    const Task& task = graph.tasks[i];
    for (size_t k = 0; k < task.outputs.size(); ++k) {
      const int slot = task.outputs[k].slot;
      const bool is_local = graph.slots[slot].is_temporary() && lives[slot].last <= whole.last &&
                            run.row_dims[i - run.first][k] != TiledRun::kSummed;
      if (is_local) plan.placements[slot].host = Placement::kTile;
    }
  }
  for (size_t i = run.first; i < run.end(); ++i) {
    for_each_view(graph.tasks[i], [&](const Value& value) {
      Lifetime& life = lives[value.slot];
      life = {std::min(life.first, whole.first), std::max(life.last, whole.last)};
    });
  }
}

}  // namespace

MemoryPlan without_arena(const Graph& graph) {
  return {.placements = std::vector<Placement>(graph.slots.size()), .has_arena = false};
}

MemoryPlan place_temporaries(const Graph& graph, std::span<const TiledRun> runs,
                             int64_t eager_peak) {
  MemoryPlan plan{.placements = std::vector<Placement>(graph.slots.size())};
  std::vector<Lifetime> lives = Liveness(graph).lives();
  for (const TiledRun& run : runs) allow_for_tiles(graph, run, lives, plan);

  std::vector<int> temporaries;
  std::vector<int> results;
  int64_t in_tiles = 0;  // the full size, in bytes, of the slots that exist only as tiles
  for (size_t slot = 0; slot < graph.slots.size(); ++slot) {
    if (!lives[slot].is_used() || !graph.slots[slot].is_new) continue;
    if (plan.placements[slot].host == Placement::kTile) {
      in_tiles += graph.slots[slot].bytes;
      continue;
    }
    (graph.slots[slot].is_held ? results : temporaries).push_back(static_cast<int>(slot));
  }
  std::stable_sort(temporaries.begin(), temporaries.end(),
                   [&](int a, int b) { return graph.slots[a].bytes > graph.slots[b].bytes; });

  // Align to a cache line on the CPU. Elsewhere, use the 256 bytes that cuBLAS prefers.
  const int64_t alignment = graph.device.is_cpu() ? 64 : 256;
  OffsetAllocator arena;
  std::vector<OffsetAllocator> lent(graph.slots.size());
  const auto borrow = [&](const Lifetime& life, int64_t bytes) -> std::optional<Placement> {
    for (const int host : results) {
      if (life.last >= lives[host].first || bytes > graph.slots[host].bytes) continue;
      const int64_t offset = lent[host].lowest_gap(life, bytes);
      if (offset + bytes <= graph.slots[host].bytes) return Placement{host, offset};
    }
    return std::nullopt;
  };
  for (const int slot : temporaries) {
    const Lifetime& life = lives[slot];
    const int64_t bytes = (graph.slots[slot].bytes + alignment - 1) / alignment * alignment;
    Placement place{.offset = arena.lowest_gap(life, bytes)};
    // Borrow a result's memory only if the arena would otherwise have to grow.
    if (place.offset + bytes > plan.arena_bytes) place = borrow(life, bytes).value_or(place);
    if (place.host == Placement::kArena) {
      arena.add(life, place.offset, bytes);
      plan.arena_bytes = std::max(plan.arena_bytes, place.offset + bytes);
    } else {
      lent[place.host].add(life, place.offset, bytes);
    }
    plan.placements[slot] = place;
  }

  // Drop the arena if it would raise peak memory, but only on the CPU. There, an allocation costs
  // almost nothing beside the work on a large tensor. A GPU's plan needs fixed addresses.
  //
  // But a long chain of small tasks, as in an LSTM, gains the most from an arena, and packs it the
  // least tightly. So allow 2 KiB a task over eager mode's peak, which is less than the plan itself
  // takes.
  constexpr int64_t kBytesPerTask = 2 << 10;
  constexpr int64_t kHeldByTiles = 1 << 20;  // roughly, whatever the batch size
  int64_t peak = allocated(plan.arena_bytes) + std::min(in_tiles, kHeldByTiles);
  for (const int result : results) peak += allocated(graph.slots[result].bytes);
  const bool is_costly = peak - std::ssize(graph.tasks) * kBytesPerTask > eager_peak;
  if (graph.device.is_cpu() && plan.arena_bytes > kNegligibleBytes && is_costly) {
    return without_arena(graph);
  }
  return plan;
}

}  // namespace wick::compiler
