// AllOrNothing: in-place updates that must all run, or all be skipped (failure.hpp).
//
// An optimizer's step is many instructions. If a late error left one gradient uncomputed, the
// updates that do not need that gradient would still run, and leave the model half updated. So the
// step begins with one `depend` instruction, which lists every tensor that will be updated (the
// targets) and every tensor that the updates read (the sources). If any of them has failed, all the
// targets get a pending error, and all their updates are skipped.
#pragma once

#include <wick/pool.hpp>

#include "backend.hpp"
#include "encoding.hpp"

namespace wick {

class AllOrNothing {
 public:
  // From here on, tensors that the current op has already made, such as an optimizer's new state,
  // count as older than the op. They then keep their values if the updates are skipped, whereas a
  // result of the op would be marked as lost.
  explicit AllOrNothing(size_t expected) {
    detail::modes.op_call = 0;
    targets_.reserve(expected);
    sources_.reserve(expected);
  }

  // The views must live until `finish`. Add a source after the targets that depend on it.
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
  // An instruction has one device and a limited number of operands. If `view` does not fit the
  // current instruction, a new one is started.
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

// Under `compile` or on a server, a caller counts an AllOrNothing update before the update has run
// or been skipped. This returns how many updates of `target` were skipped since the last call.
inline int64_t take_skipped_updates(const View& target) {
  return target.storage->backend().take_skipped_updates(*target.storage);
}

}  // namespace wick
