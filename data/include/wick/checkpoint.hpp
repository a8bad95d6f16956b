// Checkpoint: all the state that a run needs in order to continue as if it had never stopped.
//
//   data::Checkpoint checkpoint("run.safetensors",
//                               {{"model", net}, {"optimizer", adam}, {"position", position}});
//   checkpoint.resume();  // if the file is there
//   ...
//   checkpoint.save();    // after any step
//
// A checkpoint is one safetensors file. Each part's tensors are saved under the part's name
// ("model.0.weight"). The calling thread's random state is always saved too.
//
// In a data-parallel job every rank makes the same calls, with the same path. Rank 0 writes the
// file, which holds every rank's random state, and all ranks read it. A job may resume with a
// different number of ranks.
#pragma once

#include <wick/state_dict.hpp>

namespace wick::data {

// What can be part of a checkpoint: modules, optimizers, schedules, Position and Curve all qualify.
// `check_state_dict` throws whatever `load_state_dict` would throw, and changes nothing.
template <class T>
concept Stateful = requires(T& part, const StateDict& state) {
  { part.state_dict() } -> std::convertible_to<StateDict>;
  part.check_state_dict(state);
  part.load_state_dict(state);
};

// A path, and the named parts that are saved there together.
class Checkpoint {
 public:
  // Refers to `object`, which must outlive the checkpoint.
  struct Part {
    template <Stateful T>
    Part(std::string its_name, T& object)
        : name(std::move(its_name)),
          get([&object] { return object.state_dict(); }),
          check([&object](const StateDict& state) { object.check_state_dict(state); }),
          set([&object](const StateDict& state) { object.load_state_dict(state); }) {}

    std::string name;
    std::function<StateDict()> get;
    std::function<void(const StateDict&)> check;
    std::function<void(const StateDict&)> set;
  };

  Checkpoint(std::string path, std::vector<Part> parts);

  void save() const;    // atomic: the path holds the old file or the whole new one
  void load() const;    // checks every part before it changes any
  bool resume() const;  // loads if the file exists, and returns whether it did

 private:
  std::string path_;
  std::vector<Part> parts_;
};

}  // namespace wick::data
