// Plan: an optimized graph, turned back into instructions that can be launched many times.
//
// The instructions refer to the plan's own scalars and to *placeholders*, storages that own no
// memory. A launch points the placeholders at this call's memory, copies in this call's scalars,
// and has the backend run the instructions.
//
// That is the fast path. It needs all its memory at the start, and inputs that have not failed.
// The slow path, `run_in_turn`, runs one instruction at a time on the call's storages. It behaves
// as eager mode does, except that a failure is recorded rather than thrown (failure.hpp).
#pragma once

#include <deque>

#include "backend.hpp"
#include "profile.hpp"
#include "recording.hpp"

namespace wick::compiler {

// Runs or skips the tasks from `first` on, and frees each temporary after its last use. If there is
// a `failure`, task `first` has already failed with it. Returns whether every task ran.
bool run_in_turn(const Graph& graph, const Recording& recording, size_t first = 0,
                 const std::optional<Failure>& failure = {});

// Skips every instruction, as failed with `cause`. It is used when making a plan has thrown.
void skip_all(const Recording& recording, const Failure& cause);

// The optimized instructions for every recording that has one structure.
class Plan {
 public:
  enum class Purpose : std::uint8_t {
    compiled,
    frozen,  // for `freeze`: it always has an arena, even one above eager mode's peak
    shown,   // for a trace: the instructions as they were queued, with no arena
  };

  // The recording must be sealed.
  explicit Plan(const Recording& recording, Purpose purpose = Purpose::compiled);

  bool fits(const Recording& recording) const;  // whether it has this plan's structure and device
  int64_t arena_bytes() const { return memory_.arena_bytes; }
  int64_t size() const { return std::ssize(instructions_); }
  std::vector<std::string> listing(const Recording& recording);  // as text, with its scalars

  // Allocates all the memory that can be allocated in advance. If this throws, nothing has run.
  void reserve(const Recording& recording, std::byte* arena);

  // Runs the plan. The results inherit the `pending` errors. Returns whether every instruction ran.
  bool launch(const Recording& recording, PendingErrors pending);

  // Call this after a launch under a Trace. The arguments are those of PlanProfile::charge.
  void charge(std::span<const int64_t> ops, double us) { profile_.charge(graph_, ops, us); }

  // The prepared instructions, valid after `reserve`. For `freeze`, whose operands never change.
  Executable& executable() const { return *executable_; }

 private:
  void optimize_graph(Purpose purpose);
  void translate_for_backend(TiledRun& run) const;
  View placeholder_for(const Value& value);
  bool resume(const Recording& recording, const Executable::Interruption& interruption);

  std::vector<int64_t> structure_;
  Graph graph_;
  PlanProfile profile_;
  Backend& backend_;  // the queued storages' backend; on a server, each client has one
  bool is_frozen_;
  MemoryPlan memory_;
  std::vector<TiledRun> runs_;

  std::vector<std::shared_ptr<Storage>> placeholders_;  // by slot; null if no instruction uses it
  std::vector<Scalar> scalars_;
  std::deque<encoding::Bound> operands_;
  std::vector<Instruction> instructions_;
  std::vector<size_t> task_of_;  // by instruction; a `depend` is a task, but needs no instruction

  std::byte* arena_ = nullptr;  // the arena's address at the last launch
  std::unique_ptr<Executable> executable_;
};

}  // namespace wick::compiler
