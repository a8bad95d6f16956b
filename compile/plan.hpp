// Plan: a graph turned back into instructions, ready to be launched again and again.
//
// Its instructions point to placeholder storages and scalars of its own. To launch it is to aim the
// placeholders at this call's memory, copy in this call's numbers, and tell the backend to go.
//
// That is the fast way, and it needs all the memory at the start, and inputs that have not failed.
// The other way, `run_in_turn`, takes one instruction at a time on the call's own storages. It does
// just what eager mode would, except that a failure is noted rather than thrown (failure.hpp).
#pragma once

#include <deque>

#include "backend.hpp"
#include "profile.hpp"
#include "recording.hpp"

namespace wick::compiler {

// Runs or skips the tasks from `first` on, and frees each temporary after its last use. With a
// `failure`, the first task has failed already. Returns whether all of them ran.
bool run_in_turn(const Graph& graph, const Recording& recording, size_t first = 0,
                 const std::optional<Failure>& failure = {});

// For a queue that no plan can be made of.
void skip_all(const Recording& recording, const Failure& cause);

class Plan {
 public:
  enum class Purpose : std::uint8_t {
    compiled,
    frozen,  // it has an arena, even if that takes more memory than eager mode would
    shown,   // it is the queue as it was, with no arena
  };

  explicit Plan(const Recording& recording, Purpose purpose = Purpose::compiled);  // a sealed one

  bool fits(const Recording& recording) const;
  int64_t arena_bytes() const { return memory_.arena_bytes; }
  int64_t size() const { return std::ssize(instructions_); }
  std::vector<std::string> listing(const Recording& recording);  // with its scalars

  // `reserve` finds all the memory that can be found in advance. If it throws, nothing has run.
  void reserve(const Recording& recording, std::byte* arena);

  // The results inherit `pending`. Returns whether every instruction ran.
  bool launch(const Recording& recording, PendingErrors pending);

  // After a launch under a Trace. The arguments are those of PlanProfile::charge.
  void charge(std::span<const int64_t> ops, double us) { profile_.charge(graph_, ops, us); }

  // After `reserve`, for a caller whose addresses and scalars never change.
  Executable& executable() const { return *executable_; }

 private:
  void optimize_graph(Purpose purpose);
  void translate_for_backend(TiledRun& run) const;
  View placeholder_for(const Value& value);
  bool resume(const Recording& recording, const Executable::Interruption& interruption);

  std::vector<int64_t> structure_;
  Graph graph_;
  PlanProfile profile_;
  Backend& backend_;  // that of the queued storages: on a server, one client's share
  bool is_frozen_;
  MemoryPlan memory_;
  std::vector<TiledRun> runs_;

  std::vector<std::shared_ptr<Storage>> placeholders_;  // by slot; null if no instruction uses it
  std::vector<Scalar> scalars_;
  std::deque<encoding::Bound> operands_;
  std::vector<Instruction> instructions_;
  std::vector<size_t> task_of_;  // by instruction; a `depend` is a task, but needs no instruction

  std::byte* arena_ = nullptr;  // where it was at the last launch
  std::unique_ptr<Executable> executable_;
};

}  // namespace wick::compiler
