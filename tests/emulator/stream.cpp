// The queue behind a stream.
#include "stream.hpp"

namespace wick::emulator {
namespace {

// A real driver's queue is about this long, and a launch that finds it full waits for room.
constexpr size_t kLongestQueue = 1024;

}  // namespace

void Stream::push(Work work) {
  if (capture) {
    std::vector<size_t> after;
    if (!capture->nodes.empty()) after.push_back(capture->nodes.size() - 1);
    capture->nodes.push_back({std::move(work), std::move(after)});
    return;
  }
  if (queue_.size() == kLongestQueue) run_until(finished_ + 1);
  queue_.push_back(std::move(work));
}

void Stream::run_until(uint64_t position) {
  if (capture) fault("a stream cannot be waited for while it is being captured");
  for (; finished_ < position; ++finished_) {
    queue_.front().run();
    queue_.pop_front();
  }
}

bool Stream::poll() {
  const bool is_idle = queue_.empty();
  run_until(end() - queue_.size() / 2);
  return is_idle;
}

Handles<CUstream, Stream>& streams() {
  static auto* all = new Handles<CUstream, Stream>("stream");
  return *all;
}

}  // namespace wick::emulator
