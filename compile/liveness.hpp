// Liveness: when each slot needs memory, and how much that comes to at each task.
//
// It pictures what eager mode does. A new slot is allocated when it is first written, and a
// temporary is freed when it has last been read. Fusion and the memory plan both measure
// themselves against this, so that compiling does not raise a program's peak.
#pragma once

#include "graph.hpp"

namespace wick::compiler {

class Liveness {
 public:
  explicit Liveness(const Graph& graph);

  const std::vector<Life>& lives() const { return lives_; }
  int64_t peak() const { return peak_; }

  // Tasks `first` and `second` are to become `fused`, at `place`, which is one of the two. That
  // can make results appear sooner or inputs linger. Returns false if that would raise the peak.
  // Otherwise it updates the slots' lives, and returns true.
  bool try_merge(size_t first, size_t second, const Task& fused, size_t place);

 private:
  const Graph& graph_;
  std::vector<Life> lives_;
  std::vector<int64_t> bytes_at_;  // by task; after `try_merge`, an upper bound
  int64_t peak_ = 0;
};

// Below this, speed counts for more than memory.
inline constexpr int64_t kNegligibleBytes = 64 << 10;

// What the allocator hands out for this many bytes.
int64_t allocated(int64_t bytes);

}  // namespace wick::compiler
