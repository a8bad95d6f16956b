// Making a plan, and launching it. plan.hpp has the idea.
#include "plan.hpp"

#include <algorithm>
#include <utility>

#include "liveness.hpp"

namespace wick::compiler {

namespace {

// A plan's offsets count from the start of each slot, which is this many bytes into the storage.
int64_t start_of(int slot, const Graph& graph, const Recording& recording) {
  return recording.bindings()[slot].origin + graph.slots[slot].start;
}

Storage& storage_of(int slot, const Recording& recording) {
  return *recording.bindings()[slot].storage;
}

// The task as an instruction on the call's own storages.
encoding::Bound on_own_storages(const Task& task, const Graph& graph, const Recording& recording) {
  const auto view_for = [&](const Value& value) {
    View view{recording.bindings()[value.slot].storage, value.dtype, value.layout};
    view.layout.offset += start_of(value.slot, graph, recording) / size_of(value.dtype);
    return view;
  };
  return {task, view_for, recording.scalars()};
}

}  // namespace

void skip_all(const Recording& recording, const Failure& cause) {
  const Graph graph = recording.to_graph();
  for (const Recording::Binding& binding : recording.bindings()) {
    if (binding.is_new) binding.storage->release();  // memory that was reserved holds no values
  }
  for (const Task& task : graph.tasks) {
    run_or_skip(on_own_storages(task, graph, recording).instruction(), cause);
  }
}

bool run_in_turn(const Graph& graph, const Recording& recording, size_t first,
                 const std::optional<Failure>& failure) {
  const Liveness liveness(graph);
  bool all_ran = true;
  for (size_t i = first; i < graph.tasks.size(); ++i) {
    const Task& task = graph.tasks[i];
    const encoding::Bound bound = on_own_storages(task, graph, recording);
    const auto cause = run_or_skip(bound.instruction(), i == first ? failure : std::nullopt);

    // An update that is skipped leaves its outputs as they were, if they have memory. That is wrong
    // for an output which `reserve` allocated and nothing has written, and for a piece of a result
    // that was fused with an update. Those hold no values, so they are marked as lost here.
    if (cause) {
      all_ran = false;
      for (const Value& output : task.outputs) {
        const bool had_values =
            !graph.slots[output.slot].is_new || liveness.lives()[output.slot].first < i;
        if (had_values && output.in_place) continue;
        recording.backend().failures()->note_lost(storage_of(output.slot, recording), {}, *cause);
      }
    }
    for (const auto* values : {&task.inputs, &task.outputs}) {
      for (const Value& value : *values) {
        if (!value.is_view() || !graph.slots[value.slot].is_temporary()) continue;
        if (liveness.lives()[value.slot].last == i) storage_of(value.slot, recording).release();
      }
    }
  }
  return all_ran;
}

Plan::Plan(const Recording& recording, Purpose purpose)
    : structure_(recording.structure().begin(), recording.structure().end()),
      graph_(recording.to_graph()),
      backend_(recording.backend()),
      stand_ins_(graph_.slots.size()),
      scalars_(recording.scalars().begin(), recording.scalars().end()) {
  if (purpose != Purpose::shown) {
    optimize_graph(purpose);
  } else {
    memory_ = without_arena(graph_);
  }

  const auto view_for = [this](const Value& value) { return stand_in_for(value); };
  for (size_t i = 0; i < graph_.tasks.size(); ++i) {
    const Task& task = graph_.tasks[i];
    if (task.head.opcode == Opcode::depend) continue;
    instructions_.push_back(operands_.emplace_back(task, view_for, scalars_).instruction());
    task_of_.push_back(i);
    if (detail::modes.validate) validate(instructions_.back());
  }

  // The backend knows runs by their instructions and stand-ins, not by tasks and slots.
  for (RowRun& run : runs_) {
    for (size_t i = run.first; i < run.end(); ++i) {
      for (const Value& y : graph_.tasks[i].outputs) {
        Storage* stand_in = stand_ins_[y.slot].get();
        const bool is_local = memory_.placements[y.slot].host == Placement::kBand;
        if (is_local && std::ranges::count(run.local, stand_in) == 0) run.local.push_back(stand_in);
      }
    }
    run.first = std::ranges::lower_bound(task_of_, run.first) - task_of_.begin();
  }
}

// Bands keep more of a run's memory alive at once. On the CPU, if that would be more than eager
// mode ever holds, the plan does without them.
void Plan::optimize_graph(Purpose purpose) {
  remove_dead_work(graph_);
  fuse(graph_);
  const int64_t eager_peak = purpose == Purpose::frozen ? INT64_MAX : Liveness(graph_).peak();
  std::vector<Task> in_order = graph_.tasks;
  runs_ = find_row_runs(graph_, backend_);
  if (backend_.accepts(Opcode::map_reduce)) {
    fuse_sums(graph_);
    locate(runs_, graph_);
  }
  memory_ = place_temporaries(graph_, runs_, eager_peak);
  if (memory_.has_arena || runs_.empty()) return;
  graph_.tasks = std::move(in_order);
  runs_.clear();
  memory_ = place_temporaries(graph_, {}, eager_peak);
}

// A temporary that borrows a result's memory is a view of that result's stand-in.
View Plan::stand_in_for(const Value& value) {
  int slot = value.slot;
  Layout layout = value.layout;
  if (const Placement& place = memory_.placements[slot]; place.is_borrowed()) {
    slot = place.host;
    layout.offset += place.offset / size_of(value.dtype);
  }
  if (!stand_ins_[slot]) {
    stand_ins_[slot] = std::make_shared<Storage>(graph_.device, graph_.slots[slot].bytes, backend_);
  }
  return {stand_ins_[slot], value.dtype, layout};
}

bool Plan::fits(const Recording& recording) const {
  return recording.device() == graph_.device &&
         std::ranges::equal(structure_, recording.structure());
}

std::vector<std::string> Plan::listing() const {
  std::vector<const Storage*> names;  // slot i is called s<i>, before fusion and after
  names.reserve(stand_ins_.size());
  for (const auto& stand_in : stand_ins_) names.push_back(stand_in.get());
  std::vector<std::string> lines;
  lines.reserve(instructions_.size());
  for (const Instruction& instruction : instructions_) {
    lines.push_back(to_string(instruction, names));
  }
  for (const RowRun& run : runs_) {
    for (size_t i = run.first; i < run.end(); ++i) lines[i] += " in bands";
  }
  return lines;
}

void Plan::reserve(const Recording& recording, std::byte* arena) {
  if (!memory_.has_arena) return;
  for (int slot = 0; slot < std::ssize(stand_ins_); ++slot) {
    if (!stand_ins_[slot] || memory_.placements[slot].host == Placement::kBand) continue;
    stand_ins_[slot]->borrow(graph_.slots[slot].is_temporary()
                                 ? arena + memory_.placements[slot].offset
                                 : storage_of(slot, recording).memory() +
                                       start_of(slot, graph_, recording));
  }

  // A GPU's arena is kept, and its executable has that address built in. The CPU's is new each
  // time.
  const bool arena_moves = graph_.device.is_cpu();
  const std::byte* previous = std::exchange(arena_, arena);
  if (!executable_ || (arena != previous && !arena_moves)) {
    std::vector<Storage*> moving;
    for (size_t i = 0; i < stand_ins_.size(); ++i) {
      if (stand_ins_[i] && (arena_moves || !graph_.slots[i].is_temporary())) {
        moving.push_back(stand_ins_[i].get());
      }
    }
    executable_ = nullptr;
    executable_ = backend_.prepare(instructions_, moving, runs_);
  }
}

bool Plan::launch(const Recording& recording, Doubt doubt) {
  if (!memory_.has_arena || instructions_.empty()) return run_in_turn(graph_, recording);
  std::ranges::copy(recording.scalars(), scalars_.begin());
  std::optional<Executable::Interruption> interruption;
  try {
    doubt |= executable_->launch();
  } catch (const Executable::Interruption& thrown) {
    interruption = thrown;
  }

  // The backend saw only stand-ins, and the doubt belongs on the storages that they stood for.
  for (size_t i = 0; doubt && i < graph_.tasks.size(); ++i) {
    for (const Value& output : graph_.tasks[i].outputs) {
      if (graph_.slots[output.slot].is_temporary()) continue;
      backend_.failures()->note_written(storage_of(output.slot, recording), doubt, false);
    }
  }
  return !interruption || resume(recording, *interruption);
}

// The instructions that did run wrote their temporaries into the arena. Each temporary's own
// storage is pointed at that address, so that the remaining instructions can run one at a time.
bool Plan::resume(const Recording& recording, const Executable::Interruption& interruption) {
  for (int slot = 0; slot < std::ssize(graph_.slots); ++slot) {
    const Placement& place = memory_.placements[slot];
    if (!graph_.slots[slot].is_temporary() || place.host == Placement::kBand) continue;
    std::byte* base =
        place.host == Placement::kArena ? arena_ : storage_of(place.host, recording).memory();
    storage_of(slot, recording).borrow(base + place.offset);
  }
  return run_in_turn(graph_, recording, task_of_[interruption.position], interruption.failure);
}

}  // namespace wick::compiler
