// A storage's memory, and the test for two views sharing some of it.
#include "storage.hpp"

#include <cstdint>

#include "backend.hpp"

namespace wick {

Storage::Storage(Device device, int64_t bytes) : Storage(device, bytes, backend_for(device)) {}

Storage::Storage(Device device, int64_t bytes, Backend& backend)
    : backend_(&backend), bytes_(bytes), device_(device) {}

Storage::~Storage() { release(); }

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
