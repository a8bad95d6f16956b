// The parts of `freeze` that work on storages, not tensors. wick/freeze.hpp has the idea.
//
//   freeze.cpp      calls the user's function, with a Freezer for its queue
//   freezer.cpp     folds constants, records the other instructions, and makes a plan
//
// The plan is an ordinary list of the CPU's kernels. It runs with no allocation, lock or system
// call because it is given a real-time context (cpu/context.hpp).
#pragma once

#include <wick/freeze.hpp>

#include "backend.hpp"
#include "recording.hpp"

namespace wick {

// A plan with buffers of its own, which are contiguous and on the CPU.
class FrozenPlan {
 public:
  virtual ~FrozenPlan() = default;
  virtual bool run() noexcept = 0;  // false after a Fault

  // The copy shares the constants. It reuses each buffer of `predecessor` that matches.
  virtual std::unique_ptr<FrozenPlan> copy(const FrozenPlan* predecessor = nullptr) const = 0;
  virtual bool is_same_as(const FrozenPlan& other) const = 0;  // in instructions and constants
  virtual const compiler::Recording& recording() const = 0;    // on `inputs` and `outputs`

  std::vector<View> inputs;
  std::vector<View> outputs;
};

// The queue that records a function for `freeze`.
class Freezer : public Queue {
 public:
  // Makes x a variable. Its current values are only the initial contents of the input buffer.
  virtual void add_input(const View& x) = 0;
  virtual std::unique_ptr<FrozenPlan> finish(std::span<const View> results) = 0;
};

// Whether a storage is one that the function made itself.
using IsOwn = std::function<bool(const Storage&)>;
std::unique_ptr<Freezer> make_freezer(IsOwn is_own);

// All of `freeze` but its public wrapper. The plan has only the fused opcodes that `accepts`
// allows, which must be among the CPU's.
std::unique_ptr<FrozenPlan> record_plan(const detail::ListFunction& function,
                                        const std::vector<Tensor>& examples,
                                        bool (*accepts)(Opcode));

}  // namespace wick
