// The ring of pinned memory that staging.hpp describes.
#include "staging.hpp"

#include <algorithm>
#include <cstring>

#include "gpu.hpp"

namespace wick::cuda {

void Staging::next_segment() {
  if (!ring_.empty())
    check(driver().cuEventRecord(ring_.back().fetched, stream_), "mark an upload");
  const bool can_reuse =
      ring_.size() > 1 && driver().cuEventQuery(ring_.front().fetched) == CUDA_SUCCESS;
  if (can_reuse || ring_.size() == kMostSegments) {
    if (!can_reuse) check(driver().cuEventSynchronize(ring_.front().fetched), "wait for an upload");
    ring_.push_back(ring_.front());
    ring_.pop_front();
  } else {
    Segment segment{static_cast<std::byte*>(allocate_pinned(kSegmentBytes)), nullptr};
    check(driver().cuEventCreate(&segment.fetched, CU_EVENT_DISABLE_TIMING), "make an event");
    ring_.push_back(segment);
  }
  room_ = kSegmentBytes;
}

void Staging::upload(std::byte* to, const std::byte* from, size_t bytes) {
  constexpr size_t kAlignment = 256;
  for (size_t done = 0; done < bytes;) {
    if (room_ == 0) next_segment();
    const size_t piece = std::min(bytes - done, room_);
    std::byte* pinned = ring_.back().memory + kSegmentBytes - room_;
    std::memcpy(pinned, from + done, piece);
    check(driver().cuMemcpyHtoDAsync(device_pointer(to + done), pinned, piece, stream_),
          "copy to the GPU");
    room_ -= (piece + kAlignment - 1) / kAlignment * kAlignment;
    done += piece;
  }
}

}  // namespace wick::cuda
