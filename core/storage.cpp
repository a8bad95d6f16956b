// A storage's memory, and the test for whether two views overlap.
#include "storage.hpp"

#include <cstdint>

#include "backend.hpp"
#include "numbering.hpp"

namespace wick {

namespace {

constinit Numbering<Storage> op_calls;

// A unique number for the outermost op call in progress, assigned on first use. 0 outside an op.
uint64_t this_op_call() {
  detail::Modes& modes = detail::modes;
  if (modes.op == nullptr) return 0;
  if (modes.op_call == 0) modes.op_call = 1 + op_calls.next();
  return modes.op_call;
}

}  // namespace

Storage::Storage(Device device, int64_t bytes) : Storage(device, bytes, backend_for(device)) {}

Storage::Storage(Device device, int64_t bytes, Backend& backend)
    : backend_(&backend), bytes_(bytes), creator_(this_op_call()), device_(device) {}

Storage::~Storage() { release(); }

bool Storage::was_made_by_this_op() const { return creator_ != 0 && creator_ == this_op_call(); }

void Storage::set_made_by_this_op() { creator_ = this_op_call(); }

ErrorState& Storage::error_state() {
  if (!error_state_) error_state_ = std::make_unique<ErrorState>();
  return *error_state_;
}

void Storage::allocate() {
  memory_ = backend_->allocate(bytes_);
  owns_memory_ = true;
}

void Storage::release() {
  if (memory_ != nullptr && owns_memory_) backend_->release(memory_, bytes_);
  memory_ = nullptr;
}

bool View::may_overlap(const View& other) const {
  // Two storages can be the same memory only if the user made one from a pointer.
  const bool shared = storage == other.storage;
  if (!shared && !(storage->is_exposed() && other.storage->is_exposed())) return false;

  // Two slices of one tensor may interleave without overlapping, as a matrix's left and right
  // halves do. Stacking the two gives one layout with an extra dimension. If that layout does not
  // overlap itself, the slices are disjoint.
  if (shared && dtype == other.dtype && layout.rank() < kMaxRank && shape() == other.shape() &&
      layout.strides == other.layout.strides) {
    Layout both = layout;
    both.shape.push_back(2);
    both.strides.push_back(other.layout.offset - layout.offset);
    if (!both.overlaps_itself()) return false;
  }

  const auto byte_range = [shared](const View& view) {
    const int64_t start = shared ? 0 : reinterpret_cast<std::intptr_t>(view.storage->memory());
    const auto [begin, end] = view.layout.extent();
    return Layout::Extent{start + begin * size_of(view.dtype), start + end * size_of(view.dtype)};
  };
  const Layout::Extent a = byte_range(*this);
  const Layout::Extent b = byte_range(other);
  return a.begin < b.end && b.begin < a.end;
}

}  // namespace wick
