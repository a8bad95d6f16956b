// Liveness analysis: when each slot needs memory, and how many bytes are live at each task.
//
// It models eager mode, where a new slot is allocated at its first write, and a temporary is freed
// after its last read. Fusion and memory planning both compare their memory use with this model,
// so that compiling barely raises a program's peak memory.
#pragma once

#include "graph.hpp"

namespace wick::compiler {

// The lifetime of each slot of a graph, and the peak of the bytes that are live at once.
class Liveness {
 public:
  explicit Liveness(const Graph& graph);

  const std::vector<Lifetime>& lives() const { return lives_; }
  int64_t peak() const { return peak_; }

  // Proposes to replace tasks `first` and `second` with `fused`, at `place`, the position of one of
  // the two. That can allocate outputs earlier or free inputs later. Returns false if the peak
  // would rise. Otherwise it updates the slots' lifetimes, and returns true.
  bool try_merge(size_t first, size_t second, const Task& fused, size_t place);

 private:
  const Graph& graph_;
  std::vector<Lifetime> lives_;
  std::vector<int64_t> bytes_at_;  // by task; after `try_merge`, an upper bound
  int64_t peak_ = 0;
};

// Extra memory up to this size is accepted in exchange for speed.
inline constexpr int64_t kNegligibleBytes = 64 << 10;

// The size of the block that the caching allocator returns for a request of `bytes`.
int64_t allocated(int64_t bytes);

}  // namespace wick::compiler
