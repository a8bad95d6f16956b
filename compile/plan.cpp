// Making a plan, and launching it. plan.hpp has the idea.
//
// The same work is described at three levels, from the most general to the most specific:
//
//   level       unit of work           its operands are
//   the graph   task                   slots, which are only numbers
//   the plan    instruction            placeholders: storages that own no memory
//   one call    recorded instruction   the storages of the user's tensors, one for each slot
//
// The constructor turns the graph into instructions, once. On every call, `reserve` points each
// placeholder at the memory of the user's storage, or at an offset in the arena, and `launch` runs
// the instructions. `run_in_turn`, `resume` and `skip_all` are slow paths, chiefly for failures.
#include "plan.hpp"

#include <algorithm>
#include <utility>

#include "liveness.hpp"
#include "tracer.hpp"

namespace wick::compiler {

namespace {

// A slot may cover only part of its storage, as one batch does of a dataset. A plan's offsets count
// from the start of the slot. This returns where the slot starts in this call's storage, in bytes.
int64_t start_of(int slot, const Graph& graph, const Recording& recording) {
  return recording.bindings()[slot].origin + graph.slots[slot].start;
}

Storage& storage_of(int slot, const Recording& recording) {
  return *recording.bindings()[slot].storage;
}

// The task as an instruction on this call's storages, with no placeholders.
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
    if (binding.is_new) binding.storage->release();  // reserved memory holds no values yet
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
    const KernelTimer timer(task.head.elapsed_us);
    const encoding::Bound bound = on_own_storages(task, graph, recording);
    const auto cause = run_or_skip(bound.instruction(), i == first ? failure : std::nullopt);

    // `run_or_skip` assumes that if an in-place task is skipped, each output that has memory keeps
    // its old values. But two kinds of output have memory and no old values: one that `reserve`
    // allocated and nothing has written, and a new result that was fused with an in-place write.
    // Reading either would give garbage, so they are marked as lost here.
    if (cause) {
      all_ran = false;
      for (const Value& output : task.outputs) {
        const bool had_values =
            !graph.slots[output.slot].is_new || liveness.lives()[output.slot].first < i;
        if (had_values && output.in_place) continue;
        recording.backend().failures()->note_lost(storage_of(output.slot, recording), {}, *cause);
      }
    }
    // As in eager mode, a temporary is freed after its last use.
    for_each_view(task, [&](const Value& value) {
      if (graph.slots[value.slot].is_temporary() && liveness.lives()[value.slot].last == i)
        storage_of(value.slot, recording).release();
    });
  }
  return all_ran;
}

Plan::Plan(const Recording& recording, Purpose purpose)
    : structure_(recording.structure().begin(), recording.structure().end()),
      graph_(recording.to_graph()),
      profile_(graph_),
      backend_(recording.backend()),
      is_frozen_(purpose == Purpose::frozen),
      placeholders_(graph_.slots.size()),
      scalars_(recording.scalars().begin(), recording.scalars().end()) {
  if (purpose != Purpose::shown) {
    optimize_graph(purpose);
  } else {
    memory_ = without_arena(graph_);
  }

  if (purpose == Purpose::compiled) profile_.attach_to(graph_);

  const auto view_for = [this](const Value& value) { return placeholder_for(value); };
  for (size_t i = 0; i < graph_.tasks.size(); ++i) {
    const Task& task = graph_.tasks[i];
    if (task.head.opcode == Opcode::depend) continue;
    instructions_.push_back(operands_.emplace_back(task, view_for, scalars_).instruction());
    task_of_.push_back(i);
    if (detail::modes.validate) validate(instructions_.back());
  }

  for (TiledRun& run : runs_) translate_for_backend(run);
}

// A TiledRun was found in terms of tasks and slots, but a backend sees only instructions and
// placeholders. So list the placeholders that are local to the run, and convert `first` from an
// index of tasks to an index of instructions.
void Plan::translate_for_backend(TiledRun& run) const {
  for (size_t i = run.first; i < run.end(); ++i) {
    for (const Value& y : graph_.tasks[i].outputs) {
      Storage* placeholder = placeholders_[y.slot].get();
      const bool is_local = memory_.placements[y.slot].host == Placement::kTile;
      if (is_local && std::ranges::count(run.local, placeholder) == 0)
        run.local.push_back(placeholder);
    }
  }
  run.first = std::ranges::lower_bound(task_of_, run.first) - task_of_.begin();
}

// The five passes of graph.hpp, in order.
void Plan::optimize_graph(Purpose purpose) {
  const int64_t eager_peak = purpose == Purpose::frozen ? INT64_MAX : Liveness(graph_).peak();
  remove_dead_work(graph_);
  fuse(graph_);
  std::vector<Task> in_order = graph_.tasks;
  runs_ = find_tiled_runs(graph_, backend_);
  if (backend_.accepts(Opcode::map_reduce)) {
    fuse_sums(graph_);
    locate(runs_, graph_);
  }
  memory_ = place_temporaries(graph_, runs_, eager_peak);
  if (memory_.has_arena || runs_.empty()) return;

  // Batch tiling keeps every slot that a run uses live for the whole run. Here that needed more
  // memory than eager mode's peak, so plan the memory again without batch tiling.
  graph_.tasks = std::move(in_order);
  runs_.clear();
  memory_ = place_temporaries(graph_, {}, eager_peak);
}

// The view that the plan's instructions use for `value`. Each slot gets one placeholder. The
// exception is a temporary that borrows a result's memory (memory.cpp), which becomes a view of
// that result's placeholder.
View Plan::placeholder_for(const Value& value) {
  int slot = value.slot;
  Layout layout = value.layout;
  if (const Placement& place = memory_.placements[slot]; place.is_borrowed()) {
    slot = place.host;
    layout.offset += place.offset / size_of(value.dtype);
  }
  if (!placeholders_[slot]) {
    placeholders_[slot] =
        std::make_shared<Storage>(graph_.device, graph_.slots[slot].bytes, backend_);
  }
  return {placeholders_[slot], value.dtype, layout};
}

bool Plan::fits(const Recording& recording) const {
  return recording.device() == graph_.device &&
         std::ranges::equal(structure_, recording.structure());
}

std::vector<std::string> Plan::listing(const Recording& recording) {
  std::ranges::copy(recording.scalars(), scalars_.begin());
  std::vector<const Storage*> names;  // slot i is called s<i>, before fusion and after
  names.reserve(placeholders_.size());
  for (const auto& placeholder : placeholders_) names.push_back(placeholder.get());
  std::vector<std::string> lines;
  lines.reserve(instructions_.size());
  for (const Instruction& instruction : instructions_) {
    lines.push_back(to_string(instruction, names));
  }
  for (const TiledRun& run : runs_) {
    for (size_t i = run.first; i < run.end(); ++i) lines[i] += " in tiles";
  }
  return lines;
}

// Points every placeholder at its memory for this call. The first time, it also has the backend
// prepare the instructions as an Executable. A plan with no arena needs neither step, since it runs
// directly on the call's storages.
void Plan::reserve(const Recording& recording, std::byte* arena) {
  if (!memory_.has_arena) return;
  for (int slot = 0; slot < std::ssize(placeholders_); ++slot) {
    if (!placeholders_[slot] || memory_.placements[slot].host == Placement::kTile) continue;
    placeholders_[slot]->borrow(graph_.slots[slot].is_temporary()
                                    ? arena + memory_.placements[slot].offset
                                    : storage_of(slot, recording).memory() +
                                          start_of(slot, graph_, recording));
  }

  // Tell the backend which placeholders may have a different address at the next launch. On the CPU
  // any may, since each call gets a new arena. A GPU keeps its arena, and builds the temporaries'
  // addresses into the executable. So a GPU's executable is prepared again if the arena has moved.
  const bool arena_moves = graph_.device.is_cpu();
  const std::byte* previous = std::exchange(arena_, arena);
  if (!executable_ || (arena != previous && !arena_moves)) {
    std::vector<Storage*> moving;
    for (size_t i = 0; i < placeholders_.size() && !is_frozen_; ++i) {
      if (placeholders_[i] && (arena_moves || !graph_.slots[i].is_temporary())) {
        moving.push_back(placeholders_[i].get());
      }
    }
    executable_ = nullptr;  // so that no stale executable is left if `prepare` throws
    executable_ = backend_.prepare(instructions_, moving, runs_);
  }
}

bool Plan::launch(const Recording& recording, PendingErrors pending) {
  if (!memory_.has_arena || instructions_.empty()) return run_in_turn(graph_, recording);
  if (!executable_) return resume(recording, {0, std::nullopt});
  std::ranges::copy(recording.scalars(), scalars_.begin());
  std::optional<Executable::Interruption> interruption;
  try {
    pending |= executable_->launch();
  } catch (const Executable::Interruption& thrown) {
    interruption = thrown;
  }

  // A GPU may find out only later that a label was bad, so the results carry a pending error until
  // then (failure.hpp). The backend saw only placeholders, so mark the user's storages here.
  for (size_t i = 0; pending && i < graph_.tasks.size(); ++i) {
    for (const Value& output : graph_.tasks[i].outputs) {
      if (graph_.slots[output.slot].is_temporary()) continue;
      backend_.failures()->note_written(storage_of(output.slot, recording), pending, false);
    }
  }
  return !interruption || resume(recording, *interruption);
}

// An instruction has failed in the middle of a launch. Later instructions that do not depend on it
// must still run, so `run_in_turn` takes over. That function works on the call's storages, but the
// temporaries computed so far are in the arena. So first point each temporary's storage at the
// memory that the plan gave it.
bool Plan::resume(const Recording& recording, const Executable::Interruption& interruption) {
  for (int slot = 0; slot < std::ssize(graph_.slots); ++slot) {
    const Placement& place = memory_.placements[slot];
    if (!graph_.slots[slot].is_temporary() || place.host == Placement::kTile) continue;
    std::byte* base =
        place.host == Placement::kArena ? arena_ : storage_of(place.host, recording).memory();
    storage_of(slot, recording).borrow(base + place.offset);
  }
  return run_in_turn(graph_, recording, task_of_[interruption.position], interruption.failure);
}

}  // namespace wick::compiler
