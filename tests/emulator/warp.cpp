// The interpreter's loop. warp.hpp has the idea.
#include "warp.hpp"

#include <climits>

#include "costs.hpp"

namespace wick::emulator {
namespace {

using Flow = Instruction::Flow;

// The x, y and z of the element with this number, where x varies fastest.
Dim3 coordinates(uint32_t number, const Dim3& size) {
  if (number < size[0]) return {number, 0, 0};
  return {number % size[0], number / size[0] % size[1], number / size[0] / size[1]};
}

}  // namespace

Warp::Warp(Block& block, int first_thread, Storage& storage)
    : block_(block), first_thread_(first_thread) {
  const Launch& launch = block.launch;
  const Kernel& kernel = *launch.kernel;
  if (std::ssize(storage.registers) < kernel.register_count) {
    storage.registers.resize(kernel.register_count);
  }
  storage.locals.assign(kWarpSize * kernel.local_bytes, kPoison);
  code_ = kernel.code.data();
  constants_ = kernel.constants.data();
  registers_ = storage.registers.data();
  locals_ = storage.locals.data();

  const Dim3 block_index = coordinates(block.number, launch.grid);
  for (int axis = 0; axis < 3; ++axis) {
    registers_[kBlockSize + axis].fill(launch.block[axis]);
    registers_[kBlockIndex + axis].fill(block_index[axis]);
    registers_[kGridSize + axis].fill(launch.grid[axis]);
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const Dim3 index = coordinates(thread(lane), launch.block);
    for (int axis = 0; axis < 3; ++axis) registers_[kThreadIndex + axis][lane] = index[axis];
    registers_[kLaneIndex][lane] = lane;
  }

  const int threads = std::min<int>(kWarpSize, volume(launch.block) - first_thread);
  live_ = launched_ = kAllLanes >> (kWarpSize - threads);
  paths_.push_back({0, launched_});
}

Mask Warp::true_lanes(Operand predicate) const {
  const Register& values = read(predicate);
  uint64_t lanes = 0;
#pragma omp simd reduction(| : lanes)
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) lanes |= (values[lane] & 1) << lane;
  return static_cast<Mask>(lanes);
}

const Instruction* Warp::run() {
  while (true) {
    join_paths();
    const auto behind = std::ranges::find(paths_, false, &Path::is_waiting);
    if (behind == paths_.end()) break;
    const Path path = *behind;
    const auto next = paths_.erase(behind);
    advance(path, next != paths_.end() ? next->position : INT_MAX);
  }
  if (paths_.empty()) return nullptr;

  Path& path = paths_.front();
  const Instruction& awaited = code_[path.position];
  if (awaited.flow != Flow::barrier || path.lanes != launched_) {
    fault("only some lanes of a warp reach this instruction\n  at: {}", awaited.text);
  }
  path = {path.position + 1, path.lanes};
  return &awaited;
}

// A joined path is woken, since the lanes that it was waiting for may be the ones that came.
void Warp::join_paths() {
  std::ranges::sort(paths_, {}, &Path::position);
  for (size_t i = paths_.size(); i-- > 1;) {
    if (paths_[i].position != paths_[i - 1].position) continue;
    paths_[i - 1] = {paths_[i].position, paths_[i].lanes | paths_[i - 1].lanes};
    paths_.erase(paths_.begin() + i);
  }
}

// Runs a path until it ends, splits, has to wait, or is no longer behind the next one.
void Warp::advance(Path path, int next_path) {
  while (path.position < next_path && path.lanes != 0 && !path.is_waiting) {
    const Instruction& instruction = code_[path.position];
    Mask active = path.lanes;
    if (instruction.is_guarded) {
      const Mask holds = true_lanes(instruction.guard);
      active &= instruction.guard_is_negated ? ~holds : holds;
    }
    if (CostMeter::current != nullptr) {
      for (const int lane : Lanes(path.lanes)) ++instructions_run_[lane];
      CostMeter::current->instruction(active, std::ranges::max(instructions_run_));
    }
    if (active == 0) {
      ++path.position;
      continue;
    }

    switch (instruction.flow) {
      case Flow::next:
        execute(instruction, active);
        ++path.position;
        break;
      case Flow::branch:
        if (active != path.lanes) {
          paths_.push_back({path.position + 1, path.lanes & ~active});
          paths_.push_back({instruction.target, active});
          return;
        }
        path.position = instruction.target;
        break;
      case Flow::exit:
        live_ &= ~active;
        path = {path.position + 1, path.lanes & ~active};
        for (Path& other : paths_) other.is_waiting = false;  // nobody waits for an exited lane
        break;
      case Flow::barrier:
        if (active != path.lanes) fault("only some lanes reach: {}", instruction.text);
        path.is_waiting = true;
        break;
      case Flow::collective:
        path.is_waiting = !has_all_members(instruction, path.lanes, active);
        if (path.is_waiting) break;
        execute(instruction, active);
        ++path.position;
        break;
    }
  }
  if (path.lanes != 0) paths_.push_back(path);
}

bool Warp::has_all_members(const Instruction& instruction, Mask arrived, Mask active) const {
  const Register& members = read(instruction.operands.back());
  Mask awaited = 0;
  for (const int lane : Lanes(active)) {
    if ((members[lane] >> lane & 1) == 0) {
      fault("lane {} is not in its own member mask\n  at: {}", lane, instruction.text);
    }
    awaited |= members[lane];
  }
  return (awaited & live_ & ~arrived) == 0;
}

void Warp::execute(const Instruction& instruction, Mask active) {
  try {
    if (instruction.rounding == FE_TONEAREST) return instruction.run(instruction, *this, active);
    std::fesetround(instruction.rounding);
    instruction.run(instruction, *this, active);
    std::fesetround(FE_TONEAREST);
  } catch (const Fault& error) {
    fault("{}\n  at: {}\n  in warp {}", error.what(), instruction.text, first_thread_ / kWarpSize);
  }
}

}  // namespace wick::emulator
