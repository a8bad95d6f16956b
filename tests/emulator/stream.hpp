// A stream: a queue of work, none of which runs until somebody waits for it.
//
// A GPU may start at once or much later. Running everything at once would hide a missing wait, so
// we are as late as CUDA allows. A program that reads a result too soon, or reuses the source of a
// copy too soon, then goes wrong every time.
#pragma once

#include <cuda.h>

#include <deque>
#include <optional>

#include "api.hpp"
#include "graph.hpp"

namespace wick::emulator {

class Stream {
 public:
  void push(Work work);

  // Positions count all the work that the stream has ever been given.
  uint64_t end() const { return finished_ + queue_.size(); }
  bool has_reached(uint64_t position) const { return finished_ >= position; }
  void run_until(uint64_t position);

  // Says whether the stream is idle. If not, it runs half the queue, so that a polling loop ends.
  bool poll();

  // While there is one, work becomes its nodes instead of being queued.
  std::optional<Graph> capture;

 private:
  std::deque<Work> queue_;
  uint64_t finished_ = 0;
};

Handles<CUstream, Stream>& streams();

}  // namespace wick::emulator
