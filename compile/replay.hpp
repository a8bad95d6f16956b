// Replay: one call's recording, launched again without calling the function that made it.
//
// `compile` runs the user's function at every call, only to learn that the instructions are the
// same as last time. For a small training step that is over half of the time. A caller that *knows*
// that the instructions would be the same can keep the recording, and change only its parameters:
//
//   addresses   of the batch's row numbers, and of the place for the loss      `move`
//   scalars     the offsets of random draws                                    `advance_draws`
//               the optimizer's rate, and its corrections                      `set_last_scalars`
//
// The launch is the one that `compile` would have made, with the same plan and the same handling of
// errors. Knowing when that is right is the caller's job: see optim/fit.cpp.
#pragma once

#include <functional>
#include <optional>
#include <wick/compile.hpp>

#include "recording.hpp"

namespace wick::compiler {

// Calls `function` as `compile` does. Gives its recording only if all of its work was one launch,
// which a read of a value, a second device or a server prevents. So does an op on memory that the
// user has a pointer to, unless it is listed as `steady`: the function will not use that pointer.
std::optional<Recording> run_and_record(detail::QueuePool& pool,
                                        std::span<const Storage* const> steady,
                                        const std::function<void()>& function);

// No other thread may use the pool, and this one may not be inside `compile`.
void launch_again(detail::QueuePool& pool, const Recording& recording);

class Replay {
 public:
  // Null if a second launch would not start from the same values as the first.
  static std::optional<Replay> of(Recording recording);

  // A slot's instructions now use `storage`, and the first of them starts at `byte_offset`. That
  // must differ from the recorded offset by a multiple of Recording::kOriginStep.
  size_t slot_of(const Storage& storage) const;
  void move(size_t slot, const std::shared_ptr<Storage>& storage, int64_t byte_offset) {
    recording_.move(slot, storage, byte_offset);
  }
  void advance_draws(uint64_t seed, uint64_t by);  // those of the generator with that seed
  void set_last_scalars(std::span<const Scalar> values);

  void launch(detail::QueuePool& pool) { launch_again(pool, recording_); }

  // Whether the two would now do the same work on the same tensors.
  bool is_same_as(const Replay& other) const;

  // Frees the results that nobody else holds, such as old gradients, until the next launch.
  void release_results();

 private:
  explicit Replay(Recording recording) : recording_(std::move(recording)) {}

  Recording recording_;
  std::vector<std::pair<int, int>> draws_;  // where each seed and offset is among the scalars
};

}  // namespace wick::compiler
