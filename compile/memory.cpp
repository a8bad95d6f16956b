// The memory plan: temporaries that are never alive together can have the same address.
//
// Picture each temporary as a rectangle, as wide as its life and as tall as its size. They are
// packed largest first, each as low as it will go. The arena's size is the top of the pile.
//
//   address ^   [ dz2 ][  dz1  ]
//           |  [ h2 ]
//           | [      h1      ]
//           +--------------------> instructions
//
// The results that the user holds get their memory before the plan starts, where eager mode
// would allocate each only as it is computed. So that this costs nothing, a result's memory is
// lent to temporaries until then: the first layer's gradient, written last, houses activations.
#include <algorithm>
#include <optional>

#include "liveness.hpp"

namespace wick::compiler {

namespace {

class Pile {
 public:
  int64_t lowest_gap(const Life& life, int64_t bytes) const {
    int64_t offset = 0;
    for (const Rectangle& other : rectangles_) {
      if (!other.life.meets(life)) continue;
      if (offset + bytes <= other.begin) break;
      offset = std::max(offset, other.end);
    }
    return offset;
  }

  void add(const Life& life, int64_t offset, int64_t bytes) {
    const auto is_higher = [offset](const Rectangle& other) { return other.begin > offset; };
    rectangles_.insert(std::find_if(rectangles_.begin(), rectangles_.end(), is_higher),
                       {life, offset, offset + bytes});
  }

 private:
  struct Rectangle {
    Life life;
    int64_t begin;
    int64_t end;
  };
  std::vector<Rectangle> rectangles_;  // from the lowest up
};

// A run's last task works on the first tile before its first task works on the second. So all its
// slots are alive from its start to its end. Those that only pass rows from task to task need no
// place at all.
void allow_for_tiles(const Graph& graph, const TiledRun& run, std::vector<Life>& lives,
                     MemoryPlan& plan) {
  const Life whole{run.first, run.end() - 1};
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
    for (const auto* values : {&graph.tasks[i].outputs, &graph.tasks[i].inputs}) {
      for (const Value& value : *values) {
        if (!value.is_view()) continue;
        Life& life = lives[value.slot];
        life = {std::min(life.first, whole.first), std::max(life.last, whole.last)};
      }
    }
  }
}

}  // namespace

MemoryPlan without_arena(const Graph& graph) {
  return {.placements = std::vector<Placement>(graph.slots.size()), .has_arena = false};
}

MemoryPlan place_temporaries(const Graph& graph, std::span<const TiledRun> runs,
                             int64_t eager_peak) {
  MemoryPlan plan{.placements = std::vector<Placement>(graph.slots.size())};
  std::vector<Life> lives = Liveness(graph).lives();
  for (const TiledRun& run : runs) allow_for_tiles(graph, run, lives, plan);

  std::vector<int> temporaries;
  std::vector<int> results;
  int64_t in_tiles = 0;  // bytes, if they existed whole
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

  // A cache line on the CPU; what cuBLAS likes best elsewhere.
  const int64_t alignment = graph.device.is_cpu() ? 64 : 256;
  Pile arena;
  std::vector<Pile> lent(graph.slots.size());
  const auto borrow = [&](const Life& life, int64_t bytes) -> std::optional<Placement> {
    for (const int host : results) {
      if (life.last >= lives[host].first || bytes > graph.slots[host].bytes) continue;
      const int64_t offset = lent[host].lowest_gap(life, bytes);
      if (offset + bytes <= graph.slots[host].bytes) return Placement{host, offset};
    }
    return std::nullopt;
  };
  for (const int slot : temporaries) {
    const Life& life = lives[slot];
    const int64_t bytes = (graph.slots[slot].bytes + alignment - 1) / alignment * alignment;
    Placement place{.offset = arena.lowest_gap(life, bytes)};
    // Borrow only what would otherwise make the arena grow.
    if (place.offset + bytes > plan.arena_bytes) place = borrow(life, bytes).value_or(place);
    if (place.host == Placement::kArena) {
      arena.add(life, place.offset, bytes);
      plan.arena_bytes = std::max(plan.arena_bytes, place.offset + bytes);
    } else {
      lent[place.host].add(life, place.offset, bytes);
    }
    plan.placements[slot] = place;
  }

  // A GPU's plan needs fixed addresses. On the CPU, an allocation is next to nothing beside the
  // work on a tensor big enough for its memory to matter.
  constexpr int64_t kHeldByTiles = 1 << 20;  // roughly, however many rows there are
  int64_t peak = allocated(plan.arena_bytes) + std::min(in_tiles, kHeldByTiles);
  for (const int result : results) peak += allocated(graph.slots[result].bytes);
  if (graph.device.is_cpu() && plan.arena_bytes > kNegligibleBytes && peak > eager_peak) {
    return without_arena(graph);
  }
  return plan;
}

}  // namespace wick::compiler
