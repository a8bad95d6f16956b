// Staging: uploads that do not wait for the GPU.
//
// The GPU can only fetch from pinned memory, and does so when the stream gets there, long after
// the caller has reused its buffer. So we copy into a ring of pinned segments, and queue a fetch
// from that. A large upload goes in pieces, each being fetched while the next is copied.
//
// Those fetches are queued behind the previous training step. If the host comes all the way round
// to a segment that has not been fetched, waiting for it would mean waiting for that step. So the
// ring grows instead, up to a limit.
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
  std::deque<Segment> ring_;  // the one that was filled longest ago comes first
  size_t room_ = 0;           // left in the last
};

}  // namespace wick::cuda
