// Making a plan, and launching it. plan.hpp has the idea.
//
// The same things go by three sets of names, from the most general to the most particular:
//
//   in the graph   a task          reads and writes  slots, which are only numbers
//   in the plan    an instruction  reads and writes  placeholders: storages that own no memory
//   in one call    the recording   binds each slot to a storage of the user's tensors
//
// The constructor goes from the first to the second, once. On every call, `reserve` lends each
// placeholder the memory of the storage that it stands for, or a place in the arena, and `launch`
// runs the instructions. All the other functions are for when something fails.
#include "plan.hpp"

#include <algorithm>
#include <utility>

#include "liveness.hpp"
#include "tracer.hpp"

namespace wick::compiler {

namespace {

// A slot may be only a part of its storage, as a batch is of a dataset. A plan's offsets count from
// the start of the slot, which in this call is this many bytes into the storage.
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
    const KernelTimer timer(task.head.elapsed_us);
    const encoding::Bound bound = on_own_storages(task, graph, recording);
    const auto cause = run_or_skip(bound.instruction(), i == first ? failure : std::nullopt);

    // `run_or_skip` takes it that the outputs of a skipped in-place task keep their old values, if
    // they have memory. Two kinds have memory and no old values: an output that `reserve` allocated
    // and nothing has written, and a new result that fusion put in one task with an in-place write.
    // Reading those would give garbage, so they are marked as lost here.
    if (cause) {
      all_ran = false;
      for (const Value& output : task.outputs) {
        const bool had_values =
            !graph.slots[output.slot].is_new || liveness.lives()[output.slot].first < i;
        if (had_values && output.in_place) continue;
        recording.backend().failures()->note_lost(storage_of(output.slot, recording), {}, *cause);
      }
    }
    // As in eager mode, a temporary gives up its memory after its last use.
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

// A run was found in terms of tasks and slots, but a backend sees only instructions and
// placeholders. So list the placeholders that only the run uses, and count its start in
// instructions.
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
  remove_dead_work(graph_);
  fuse(graph_);
  const int64_t eager_peak = purpose == Purpose::frozen ? INT64_MAX : Liveness(graph_).peak();
  std::vector<Task> in_order = graph_.tasks;
  runs_ = find_tiled_runs(graph_, backend_);
  if (backend_.accepts(Opcode::map_reduce)) {
    fuse_sums(graph_);
    locate(runs_, graph_);
  }
  memory_ = place_temporaries(graph_, runs_, eager_peak);
  if (memory_.has_arena || runs_.empty()) return;

  // The tasks of a run take turns on each tile, so whatever any of them uses is alive for the whole
  // run. Here that came to more memory than eager mode ever holds. Try again without runs.
  graph_.tasks = std::move(in_order);
  runs_.clear();
  memory_ = place_temporaries(graph_, {}, eager_peak);
}

// The view that the plan's instructions use for `value`. Each slot gets one placeholder, except
// that a temporary which borrows a result's memory (memory.cpp) is a view of that result's
// placeholder.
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

// Points every placeholder at its memory for this call, and has the backend prepare the
// instructions if it has not yet. A plan with no arena needs neither, since it runs on the call's
// own storages.
void Plan::reserve(const Recording& recording, std::byte* arena) {
  if (!memory_.has_arena) return;
  for (int slot = 0; slot < std::ssize(placeholders_); ++slot) {
    if (!placeholders_[slot] || memory_.placements[slot].host == Placement::kTile) continue;
    placeholders_[slot]->borrow(graph_.slots[slot].is_temporary()
                                    ? arena + memory_.placements[slot].offset
                                    : storage_of(slot, recording).memory() +
                                          start_of(slot, graph_, recording));
  }

  // The backend is told which placeholders may have another address at the next launch. On the CPU
  // all may, since each call gets a new arena. A GPU keeps its arena, and builds the temporaries'
  // addresses into the executable. So if that arena has been replaced, the executable must be too.
  const bool arena_moves = graph_.device.is_cpu();
  const std::byte* previous = std::exchange(arena_, arena);
  if (!executable_ || (arena != previous && !arena_moves)) {
    std::vector<Storage*> moving;
    for (size_t i = 0; i < placeholders_.size() && !is_frozen_; ++i) {
      if (placeholders_[i] && (arena_moves || !graph_.slots[i].is_temporary())) {
        moving.push_back(placeholders_[i].get());
      }
    }
    executable_ = nullptr;  // first, so that a `prepare` that throws leaves no stale one behind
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

  // A GPU may find out only later that a label was bad, so the results are unchecked until then
  // (failure.hpp). The backend saw only placeholders, so mark the user's storages here.
  for (size_t i = 0; pending && i < graph_.tasks.size(); ++i) {
    for (const Value& output : graph_.tasks[i].outputs) {
      if (graph_.slots[output.slot].is_temporary()) continue;
      backend_.failures()->note_written(storage_of(output.slot, recording), pending, false);
    }
  }
  return !interruption || resume(recording, *interruption);
}

// One instruction has failed in the middle of a launch. Of those after it, the ones that do not
// need its result must still run, so `run_in_turn` takes over. It uses the call's own storages, but
// the temporaries so far are in the arena. So each temporary's storage first borrows its place
// there.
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
