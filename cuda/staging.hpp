// Staging: uploads that do not wait for the GPU.
//
// The GPU can only fetch from pinned memory, and does so when the stream gets there, long after
// the caller has reused its buffer. So we copy into a ring of pinned segments, and queue a fetch
// from that. The host waits only if it comes all the way round to a segment not yet fetched. A
// large upload goes the same way in pieces, each being fetched while the next is copied.
#pragma once

#include <array>

#include "libraries.hpp"

namespace wick::cuda {

// Its GPU's context must be current, and calls must not overlap.
class Staging {
 public:
  explicit Staging(CUstream stream);
  void upload(std::byte* to, const std::byte* from, size_t bytes);

 private:
  static constexpr size_t kSegments = 16;
  static constexpr size_t kSegmentBytes = size_t{512} << 10;

  CUstream stream_;
  std::byte* ring_;
  std::array<CUevent, kSegments> fetched_{};
  size_t segment_ = 0;
  size_t used_ = 0;  // of that segment
};

}  // namespace wick::cuda
