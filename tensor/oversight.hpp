// Catching a layer that gets gradients but that nothing trains.
//
// Modules know which of them were never added to a parent, and optimizers know when training
// happens, but neither folder sees the other. They meet here.
#pragma once

#include <wick/state_dict.hpp>

namespace wick {

// A module that was called with gradients on, and that is part of no other.
struct Loner {
  std::string type;
  std::vector<Parameter> parameters;

  bool is_trained() const;  // some optimizer has one of its parameters
};

void watch_loner(const std::shared_ptr<Loner>& loner);  // until it is trained, or destroyed

// Throws if a loner of this thread has a gradient and no optimizer.
void require_loners_trained();

}  // namespace wick
