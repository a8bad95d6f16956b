// AllOrNothing: in-place updates that must all run, or all be skipped (failure.hpp).
//
// An optimizer's step is many instructions. If one gradient was never computed, the updates that do
// not need it would still run, and leave the model between two steps. So first list every tensor
// that will be updated, and every tensor that the updates need, in one `depend` instruction.
#pragma once

#include <wick/pool.hpp>

#include "backend.hpp"
#include "encoding.hpp"

namespace wick {

class AllOrNothing {
 public:
  // What the op in progress has made so far, such as an optimizer's new state, counts from here on
  // as older than the op. So it keeps its values if the updates are skipped, where a result would
  // be lost.
  explicit AllOrNothing(size_t expected) {
    detail::modes.op_call = 0;
    targets_.reserve(expected);
    sources_.reserve(expected);
  }

  // The views must live until `finish`. A source comes after its targets.
  void add_target(const View& view) { add(targets_, view); }
  void add_source(const View& view) { add(sources_, view); }

  void finish() {
    if (!targets_.empty()) {
      dispatch({.opcode = Opcode::depend, .outputs = targets_, .inputs = sources_});
    }
    targets_.clear();
    sources_.clear();
  }

 private:
  // An instruction has one device and a limit on its operands. Past either, another is begun.
  void add(detail::PooledVector<Argument>& list, const View& view) {
    if (view.layout.numel() == 0) return;
    const bool fits =
        std::ssize(list) < encoding::kMostOperands && device_ == view.storage->device();
    if (!fits) finish();
    device_ = view.storage->device();
    list.emplace_back(view);
  }

  detail::PooledVector<Argument> targets_;
  detail::PooledVector<Argument> sources_;
  Device device_;
};

// What became of a target since this was last asked. An optimizer needs it to count its steps.
inline SkippedUpdates take_skipped_updates(const View& target) {
  return target.storage->backend().take_skipped_updates(*target.storage);
}

}  // namespace wick
