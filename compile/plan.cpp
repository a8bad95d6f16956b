// Making a plan, and launching it. plan.hpp has the idea.
#include "plan.hpp"

#include <algorithm>
#include <wick/error.hpp>

namespace wick::compiler {

Plan::Plan(const Recording& recording, bool optimize)
    : structure_(recording.structure().begin(), recording.structure().end()),
      graph_(recording.to_graph()),
      allocator_(recording.bindings().front().storage->backend()),
      stand_ins_(graph_.slots.size()),
      scalars_(recording.scalars().begin(), recording.scalars().end()) {
  if (optimize) {
    remove_dead_work(graph_);
    fuse(graph_);
  }
  memory_ = optimize ? place_temporaries(graph_) : without_arena(graph_);

  const auto bind_all = [this](const std::vector<Value>& values) -> std::span<const Argument> {
    std::vector<Argument>& arguments = arguments_.emplace_back();
    for (const Value& value : values) arguments.push_back(bind(value));
    return arguments;
  };
  for (const Task& task : graph_.tasks) {
    instructions_.push_back({task.opcode, bind_all(task.outputs), bind_all(task.inputs),
                             task.program, task.compute, task.tf32, task.origin});
    if (detail::modes.validate) validate(instructions_.back());
  }
}

Argument Plan::bind(const Value& value) {
  if (!value.is_view()) return scalars_[value.scalar];
  int slot = value.slot;
  Layout layout = value.layout;
  if (const Placement& place = memory_.placements[slot]; place.host != Placement::kArena) {
    slot = place.host;
    layout.offset += place.offset / size_of(value.dtype);
  }
  if (!stand_ins_[slot]) {
    stand_ins_[slot] =
        std::make_shared<Storage>(graph_.device, graph_.slots[slot].bytes, allocator_);
  }
  return views_.emplace_back(View{stand_ins_[slot], value.dtype, layout});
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
  return lines;
}

void Plan::aim(size_t slot, const Recording& recording) {
  const Recording::Binding& real = recording.bindings()[slot];
  stand_ins_[slot]->borrow(real.storage->memory() + real.origin + graph_.slots[slot].start);
}

void Plan::run_task(size_t index, const Recording& recording) {
  const detail::Override<const char*> origin(detail::modes.op, instructions_[index].origin);
  for (const auto* values : {&graph_.tasks[index].inputs, &graph_.tasks[index].outputs}) {
    for (const Value& value : *values) {
      if (value.is_view() && !graph_.slots[value.slot].is_temporary()) aim(value.slot, recording);
    }
  }
  backend_for(graph_.device).prepare({&instructions_[index], 1}, {})->launch();
}

// If a result does not fit in memory, whatever depends on it is left out, and all else still runs.
// So the weights are not updated from gradients that were never computed, the optimizer's new
// state is still zeroed, and the program can try again with a smaller batch.
void Plan::launch_without_arena(const Recording& recording) {
  std::exception_ptr failure;
  std::vector<bool> is_lost(graph_.slots.size());
  for (size_t i = 0; i < graph_.tasks.size(); ++i) {
    const Task& task = graph_.tasks[i];
    const auto needs_lost = [&](const Value& value) {
      return value.is_view() && is_lost[value.slot];
    };
    bool has_run = false;
    try {
      if (std::ranges::none_of(task.inputs, needs_lost) &&
          std::ranges::none_of(task.outputs, needs_lost)) {
        run_task(i, recording);
        has_run = true;
      }
    } catch (const OutOfMemoryError&) {
      if (!failure) failure = std::current_exception();
    }
    for (const Value& output : task.outputs) is_lost[output.slot] = !has_run;
    for (const auto* values : {&task.inputs, &task.outputs}) {
      for (const Value& value : *values) {
        if (value.is_view() && memory_.lives[value.slot].last == i) {
          stand_ins_[value.slot]->release();
        }
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Plan::launch(const Recording& recording) {
  std::ranges::copy(recording.scalars(), scalars_.begin());
  memory_.has_arena ? executable_->launch() : launch_without_arena(recording);
}

void Plan::reserve(const Recording& recording, std::byte* arena) {
  if (!memory_.has_arena) return;
  for (size_t i = 0; i < stand_ins_.size(); ++i) {
    if (!stand_ins_[i]) continue;
    if (graph_.slots[i].is_temporary()) {
      stand_ins_[i]->borrow(arena + memory_.placements[i].offset);
    } else {
      aim(i, recording);
    }
  }

  if (!executable_ || arena != arena_) {
    std::vector<Storage*> moving;
    for (size_t i = 0; i < stand_ins_.size(); ++i) {
      if (stand_ins_[i] && !graph_.slots[i].is_temporary()) moving.push_back(stand_ins_[i].get());
    }
    executable_ = nullptr;
    executable_ = backend_for(graph_.device).prepare(instructions_, moving);
    arena_ = arena;
  }
}

}  // namespace wick::compiler
