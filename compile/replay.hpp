// Replay: one call's recording, launched again without calling the function that made it.
//
// `compile` runs the user's function at every call, only to learn that the instructions are the
// same as last time. For a small training step that is over half of the time. A caller that *knows*
// that the instructions would be the same can keep the recording, and change only its parameters:
//
//   addresses   of the batch's row indices, and of where the loss is stored    `move`
//   scalars     the random generators' offsets                                 `advance_draws`
//               the optimizer's learning rate and bias corrections             `set_last_scalars`
//
// The launch is the same as `compile` would have made, with the same plan and error handling. The
// caller must decide when a replay is valid: see optim/fit.cpp.
#pragma once

#include <functional>
#include <optional>
#include <wick/compile.hpp>

#include "recording.hpp"

namespace wick::compiler {

// Calls `function` as `compile` does. Returns the recording only if all the work was one launch.
// Reading a value, or using a second device or a server, prevents that. So does an op on memory
// that the user has a pointer to, unless that storage is listed in `steady`, which is a promise
// that the function will not use the pointer.
std::optional<Recording> run_and_record(detail::QueuePool& pool,
                                        std::span<const Storage* const> steady,
                                        const std::function<void()>& function);

// Launches a kept recording. No other thread may be using the pool, and the calling thread must not
// be inside `compile`.
void launch_again(detail::QueuePool& pool, const Recording& recording);

class Replay {
 public:
  // Returns nothing if a second launch would not start from the same values as the first.
  static std::optional<Replay> of(Recording recording);

  // `move` rebinds a slot to `storage`, with the slot's first recorded view at `byte_offset`. That
  // offset must differ from the recorded one by a multiple of Recording::kOriginStep.
  size_t slot_of(const Storage& storage) const;
  void move(size_t slot, const std::shared_ptr<Storage>& storage, int64_t byte_offset) {
    recording_.move(slot, storage, byte_offset);
  }
  void advance_draws(uint64_t seed, uint64_t by);  // for the random draws that use this seed
  void set_last_scalars(std::span<const Scalar> values);

  void launch(detail::QueuePool& pool) { launch_again(pool, recording_); }

  // Whether the two replays would now do the same work on the same tensors.
  bool is_same_as(const Replay& other) const;

  // Frees the results that only the recording holds, such as old gradients, until the next launch.
  void release_results();

 private:
  explicit Replay(Recording recording) : recording_(std::move(recording)) {}

  Recording recording_;
  std::vector<std::pair<int, int>> draws_;  // where each seed and offset is among the scalars
};

}  // namespace wick::compiler
