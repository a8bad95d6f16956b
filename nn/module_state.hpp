// What the copies of a module share.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <wick/module.hpp>

#include "oversight.hpp"

namespace wick::nn {

struct Module::State {
  struct Slot {
    std::string name;
    Tensor value;
    Role role;
  };

  bool training = true;
  bool is_added = false;
  std::once_flag first_call;
  std::atomic<uint64_t> calls = 0;  // those whose result was on the tape
  std::shared_ptr<Loner> loner;  // set at the first call with gradients, unless it has been added
  std::deque<Slot> slots;        // a deque never moves its elements, so references to them last
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> parts;
};

}  // namespace wick::nn
