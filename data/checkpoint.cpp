// A checkpoint is the state dicts of its parts, each nested under the part's name. Loading checks
// every part before it copies any, so a file that does not fit leaves the run unchanged.
#include <filesystem>
#include <set>
#include <wick/checkpoint.hpp>
#include <wick/dataset.hpp>
#include <wick/tensor_files.hpp>

#include "file.hpp"
#include "job.hpp"
#include "text.hpp"

namespace wick::data {
namespace {

constexpr const char* kVersionKey = "wick_checkpoint_version";
constexpr const char* kVersion = "1";
constexpr const char* kGenerators = "ranks.random";  // only from a job of several processes

// Seeds and offsets are unsigned, and Wick has no uint64. The cast to int64 keeps all their bits.
template <Integer T>
Tensor count(T value) {
  return scalar_tensor(static_cast<int64_t>(value), {.device = Device::cpu()});
}

int64_t count_in(const StateDict& state, const std::string& name) {
  const Tensor& value = state[name];
  if (value.dtype() != DType::int64) fail<DTypeError>("{} is {}, not int64.", name, value.dtype());
  return value.item<int64_t>();
}

StateDict to_state_dict(RandomState random) {
  return {{"seed", count(random.seed)}, {"offset", count(random.offset)}};
}

RandomState to_random_state(const StateDict& state) {
  state.require_same_layout(to_state_dict({}));
  return {static_cast<uint64_t>(count_in(state, "seed")),
          static_cast<uint64_t>(count_in(state, "offset"))};
}

Position to_position(const StateDict& state) {
  state.require_same_layout(Position().state_dict());
  const Position position{count_in(state, "epoch"), count_in(state, "row"), count_in(state, "rows"),
                          to_random_state(state.under("order."))};
  if (position.epoch < 0 || position.row < 0 || position.row > position.rows) {
    fail<ValueError>("there is no row {} of {} in epoch {}.", position.row, position.rows,
                     position.epoch);
  }
  return position;
}

// The calling thread's random number generator, wrapped so that it is saved like any other part.
struct Generator {
  StateDict state_dict() const { return to_state_dict(get_rng_state()); }
  void check_state_dict(const StateDict& state) const { to_random_state(state); }
  void load_state_dict(const StateDict& state) const { set_rng_state(to_random_state(state)); }
};
constexpr Generator kGenerator;

// Describes this call, for the error that is thrown if the other ranks make a different call.
std::string describe(std::string_view method, const std::string& path) {
  return fmt::format("Checkpoint::{} of {}, which every rank must call", method, path);
}

// int64[ranks, 2]: the seed and the offset of each rank's generator.
Tensor to_tensor(const std::vector<RandomState>& generators) {
  std::vector<int64_t> numbers;
  for (const auto& [seed, offset] : generators) {
    numbers.insert(numbers.end(), {static_cast<int64_t>(seed), static_cast<int64_t>(offset)});
  }
  return from_vector(numbers, {std::ssize(generators), 2}, {.device = Device::cpu()});
}

// Removes the ranks' generators from `state` and returns them, since they belong to no part.
std::vector<RandomState> take_generators(StateDict& state, const std::string& path) {
  if (!state.contains(kGenerators)) return {};
  const Tensor saved = state[kGenerators];
  if (saved.dtype() != DType::int64 || saved.dim() != 2 || saved.size(1) != 2) {
    refuse(path, "{} is {}{}, not int64[ranks, 2].", kGenerators, saved.dtype(), saved.shape());
  }
  state.erase(kGenerators);
  const std::vector<int64_t> numbers = saved.to_vector<int64_t>();
  std::vector<RandomState> generators(saved.size(0));
  for (size_t r = 0; r < generators.size(); ++r) {
    generators[r] = {static_cast<uint64_t>(numbers[2 * r]),
                     static_cast<uint64_t>(numbers[2 * r + 1])};
  }
  return generators;
}

}  // namespace

StateDict Position::state_dict() const {
  StateDict state{{"epoch", count(epoch)}, {"row", count(row)}, {"rows", count(rows)}};
  state.merge("order.", to_state_dict(order));
  return state;
}

void Position::check_state_dict(const StateDict& state) const { to_position(state); }

void Position::load_state_dict(const StateDict& state) { *this = to_position(state); }

Checkpoint::Checkpoint(std::string path, std::vector<Part> parts)
    : path_(std::move(path)), parts_(std::move(parts)) {
  parts_.emplace_back("random", kGenerator);
  std::set<std::string> names = {"ranks"};
  for (const Part& part : parts_) {
    if (part.name.find('.') != std::string::npos || !names.insert(part.name).second) {
      fail<ValueError>("Checkpoint: the name {} has a dot in it or is taken.", quote(part.name));
    }
  }
}

void Checkpoint::save() const {
  const Job& job = Job::current();
  const std::vector<RandomState> generators = job.gather_generators(describe("save", path_));
  job.on_rank_zero(describe("save", path_), [&] {
    StateDict state;
    for (const Part& part : parts_) state.merge(part.name + ".", part.get());
    if (job.size() > 1) state.set(kGenerators, to_tensor(generators));
    state.metadata[kVersionKey] = kVersion;
    save_safetensors(path_, state);
    return true;
  });
}

void Checkpoint::load() const {
  StateDict state = load_safetensors(path_, Device::cpu());
  const auto version = state.metadata.find(kVersionKey);
  if (version == state.metadata.end()) {
    refuse(path_, "this is a safetensors file but not a checkpoint: it has no {}.", kVersionKey);
  }
  if (version->second != kVersion) {
    refuse(path_, "this checkpoint has format version {}, and this Wick reads version {}.",
           quote(version->second), kVersion);
  }
  const std::vector<RandomState> generators = take_generators(state, path_);

  // If the file has a part that this run lacks, the next save would silently drop that part.
  std::set<std::string> unclaimed;
  for (const auto& [name, tensor] : state) unclaimed.insert(name.substr(0, name.find('.')));
  for (const Part& part : parts_) unclaimed.erase(part.name);
  if (!unclaimed.empty()) {
    refuse(path_, "it has a part {}, which this run does not.", quote(*unclaimed.begin()));
  }

  for (const Part& part : parts_) {
    try {
      part.check(state.under(part.name + "."));
    } catch (const Error& error) {
      refuse(path_, "its part {} does not fit this run: {}", quote(part.name), error.what());
    }
  }
  for (const Part& part : parts_) part.set(state.under(part.name + "."));
  Job::current().restore_generators(describe("load", path_), generators);
}

bool Checkpoint::resume() const {
  // Only a missing file means a fresh start. `load` reports any other problem.
  const bool found = Job::current().on_rank_zero(describe("resume", path_), [this] {
    std::error_code ignored;
    const bool is_missing = std::filesystem::status(path_of(path_), ignored).type() ==
                            std::filesystem::file_type::not_found;
    if (is_missing) require_writable(path_);
    return !is_missing;
  });
  if (found) load();
  return found;
}

}  // namespace wick::data
