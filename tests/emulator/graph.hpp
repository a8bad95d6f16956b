// A CUDA graph: pieces of work, and the edges that say which must finish before which.
//
// Each run takes the nodes in a new order that the edges allow, and then checks that no other
// order could have given another result (footprint.hpp).
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace wick::emulator {

// A kernel, a copy or a matmul, with its own copy of every argument.
struct Work {
  std::string name;
  std::function<void()> run;
};

struct Graph {
  struct Node {
    Work work;
    std::vector<size_t> after;  // nodes that were added earlier, so there can be no cycle
  };
  std::vector<Node> nodes;

  void run() const;
};

}  // namespace wick::emulator
