// Plan: a graph turned back into instructions, ready to be launched again and again.
//
// Its instructions point to stand-in storages and scalars of its own. To launch it is to aim the
// stand-ins at this call's memory, copy in this call's numbers, and tell the backend to go.
#pragma once

#include <deque>

#include "backend.hpp"
#include "recording.hpp"

namespace wick::compiler {

class Plan {
 public:
  // `recording` is sealed. Without `optimize`, the plan is the queue as it was, with no arena.
  explicit Plan(const Recording& recording, bool optimize = true);

  bool fits(const Recording& recording) const;
  int64_t arena_bytes() const { return memory_.arena_bytes; }
  int64_t size() const { return static_cast<int64_t>(instructions_.size()); }
  std::vector<std::string> listing() const;

  // `reserve` finds all the memory that can be found in advance. If it throws, nothing has run.
  void reserve(const Recording& recording, std::byte* arena);
  void launch(const Recording& recording);

 private:
  Argument bind(const Value& value);
  void aim(size_t slot, const Recording& recording);
  void launch_without_arena(const Recording& recording);
  void run_task(size_t index, const Recording& recording);

  std::vector<int64_t> structure_;
  Graph graph_;
  Backend& allocator_;  // that of the queued storages: on a server, one client's share
  MemoryPlan memory_;

  std::vector<std::shared_ptr<Storage>> stand_ins_;  // by slot; null if no instruction uses it
  std::vector<Scalar> scalars_;
  std::deque<View> views_;
  std::deque<std::vector<Argument>> arguments_;
  std::vector<Instruction> instructions_;

  std::byte* arena_ = nullptr;  // where it was at the last launch
  std::unique_ptr<Executable> executable_;
};

}  // namespace wick::compiler
