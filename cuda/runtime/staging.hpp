// Staging: uploads that do not wait for the GPU.
//
// The GPU can copy asynchronously only from *pinned* memory, which the system never pages out. It
// does so when the stream reaches the copy, long after the caller may have reused its buffer. So
// we copy the data into a ring of pinned segments, and queue the transfer from there. A large
// upload goes in pieces, and the GPU fetches each piece while the host stages the next.
//
// The transfers are queued behind the previous training step. If the host comes round the ring to
// a segment that has not been fetched yet, waiting for the segment would mean waiting for that
// whole step. So the ring grows instead, up to a limit.
#pragma once

#include <deque>

#include "libraries.hpp"

namespace wick::cuda {

// Its GPU's context must be current, and calls must not overlap.
class Staging {
 public:
  explicit Staging(CUstream stream) : stream_(stream) {}
  void upload(std::byte* to, const std::byte* from, size_t bytes);

 private:
  static constexpr size_t kSegmentBytes = size_t{2} << 20;
  static constexpr size_t kMostSegments = 128;

  struct Segment {
    std::byte* memory;
    CUevent fetched;
  };

  void next_segment();

  CUstream stream_;
  std::deque<Segment> ring_;  // oldest first
  size_t room_ = 0;           // bytes left in the newest segment
};

}  // namespace wick::cuda
