// Checkpoint: all that a run needs in order to go on as if it had never stopped.
//
//   data::Checkpoint checkpoint("run.safetensors",
//                               {{"model", net}, {"optimizer", adam}, {"position", position}});
//   checkpoint.resume();  // if the file is there
//   ...
//   checkpoint.save();    // after any step
//
// It is one safetensors file. Each part's tensors go under its name ("model.0.weight"), and this
// thread's random state is always among them.
//
// In a data-parallel job every rank makes the same calls, with the same path. Rank 0 writes the
// file, with the random state of each, and all read it. They need not be as many as saved it.
#pragma once

#include <wick/state_dict.hpp>

namespace wick::data {

// Modules, optimizers, schedules, Position and Curve all fit. `check_state_dict` throws whatever
// `load_state_dict` would, and changes nothing.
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

  void save() const;    // the path holds the old file or the whole new one
  void load() const;    // checks every part before it changes any
  bool resume() const;  // loads if the file exists, and says whether it did

 private:
  std::string path_;
  std::vector<Part> parts_;
};

}  // namespace wick::data
