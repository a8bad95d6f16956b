// Changing a recording's parameters, and comparing two recordings. replay.hpp has the idea.
#include "replay.hpp"

#include <algorithm>

#include "backend.hpp"

namespace wick::compiler {

namespace {

std::vector<std::byte> bytes_of(const std::shared_ptr<Storage>& storage) {
  std::vector<std::byte> bytes(storage->bytes());
  read(bytes.data(), {storage, DType::uint8, Layout::contiguous({storage->bytes()})});
  return bytes;
}

// A constant that the function uploads, as with tensor({1, 2}), gets a new storage at each call,
// which only the recording holds. Two such storages are the same input if their bytes are equal.
bool is_same_input(const Recording::Binding& a, const Recording::Binding& b) {
  if (a.is_new) return true;
  if (a.origin != b.origin) return false;
  return a.storage == b.storage || (a.storage.use_count() == 1 && b.storage.use_count() == 1 &&
                                    bytes_of(a.storage) == bytes_of(b.storage));
}

}  // namespace

std::optional<Replay> Replay::of(Recording recording) {
  const Graph graph = recording.to_graph();
  Replay replay(std::move(recording));
  for (const Task& task : graph.tasks) {
    // After `t = tensor({1, 2}); t += x`, a second launch would add to the sum, and not to {1, 2}.
    const auto is_constant = [&](const Value& y) {
      return !graph.slots[y.slot].is_new && !graph.slots[y.slot].is_held;
    };
    if (std::ranges::any_of(task.outputs, is_constant)) return std::nullopt;
    if (is_random(task.head.opcode)) {
      replay.draws_.emplace_back(task.inputs[0].scalar, task.inputs[1].scalar);
    }
  }
  return replay;
}

size_t Replay::slot_of(const Storage& storage) const {
  const auto bindings = recording_.bindings();
  const auto is_it = [&](const Recording::Binding& x) { return x.storage.get() == &storage; };
  return std::ranges::find_if(bindings, is_it) - bindings.begin();
}

void Replay::advance_draws(uint64_t seed, uint64_t by) {
  const std::span<Scalar> scalars = recording_.scalars();
  for (const auto& [its_seed, offset] : draws_) {
    if (static_cast<uint64_t>(scalars[its_seed].integer()) != seed) continue;
    scalars[offset] = static_cast<int64_t>(static_cast<uint64_t>(scalars[offset].integer()) + by);
  }
}

void Replay::set_last_scalars(std::span<const Scalar> values) {
  std::ranges::copy(values, recording_.scalars().last(values.size()).begin());
}

bool Replay::is_same_as(const Replay& other) const {
  return recording_.has_same_work(other.recording_) &&
         std::ranges::equal(recording_.bindings(), other.recording_.bindings(), is_same_input);
}

void Replay::release_results() {
  for (const Recording::Binding& binding : recording_.bindings()) {
    if (binding.is_new && binding.storage.use_count() == 1) binding.storage->release();
  }
}

}  // namespace wick::compiler
