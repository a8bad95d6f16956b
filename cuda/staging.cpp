// The ring of pinned memory that staging.hpp describes.
#include "staging.hpp"

#include <algorithm>
#include <cstring>

#include "gpu.hpp"

namespace wick::cuda {

Staging::Staging(CUstream stream)
    : stream_(stream), ring_(static_cast<std::byte*>(allocate_pinned(kSegments * kSegmentBytes))) {
  for (CUevent& event : fetched_) {
    check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "make an event");
  }
}

void Staging::upload(std::byte* to, const std::byte* from, size_t bytes) {
  constexpr size_t kAlignment = 256;
  for (size_t done = 0; done < bytes;) {
    if (used_ == kSegmentBytes) {
      check(driver().cuEventRecord(fetched_[segment_], stream_), "mark an upload");
      segment_ = (segment_ + 1) % kSegments;
      used_ = 0;
      // An event that has never been recorded counts as passed.
      check(driver().cuEventSynchronize(fetched_[segment_]), "wait for an upload");
    }
    const size_t piece = std::min(bytes - done, kSegmentBytes - used_);
    std::byte* pinned = ring_ + segment_ * kSegmentBytes + used_;
    std::memcpy(pinned, from + done, piece);
    check(driver().cuMemcpyHtoDAsync(device_pointer(to + done), pinned, piece, stream_),
          "copy to the GPU");
    used_ += (piece + kAlignment - 1) / kAlignment * kAlignment;
    done += piece;
  }
}

}  // namespace wick::cuda
