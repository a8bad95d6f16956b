// Storage: a block of bytes on one device. View: a storage, plus the dtype and layout that turn its
// bytes into a tensor's elements. Many views may share a storage, and they keep it alive.
//
// A storage allocates lazily: when its memory is first used, not when it is made. Usually that is a
// moment later. But `compile` may find that an intermediate result never has to be stored, and that
// result then costs no allocation.
//
// On a first reading, `memory`, `version` and View are all that matter here.
//
// Read next: tensor/tensor_impl.hpp, which adds what autograd needs to a View.
#pragma once

#include <atomic>
#include <memory>
#include <wick/device.hpp>
#include <wick/dtype.hpp>

#include "layout.hpp"

namespace wick {

class Backend;
struct ErrorState;

class Storage {
 public:
  Storage(Device device, int64_t bytes);
  Storage(Device device, int64_t bytes, Backend& backend);  // overrides the device's backend
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Device device() const { return device_; }
  Backend& backend() const { return *backend_; }
  int64_t bytes() const { return bytes_; }

  bool has_memory() const { return memory_ != nullptr; }
  std::byte* memory() {
    if (memory_ == nullptr) allocate();
    return memory_;
  }
  void release();  // frees the memory now

  // Uses memory that someone else owns: a user's buffer, or part of a compiled plan's arena.
  void borrow(std::byte* memory) {
    memory_ = memory;
    owns_memory_ = false;
  }

  // The version counts writes, through any view. Autograd uses it to detect that a saved tensor has
  // changed. Two simultaneous writes may count as one, which is harmless, since the version still
  // changes. So a plain load and store will do, and are cheaper than an atomic increment.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void bump_version() { version_.store(version() + 1, std::memory_order_relaxed); }

  // A storage is *exposed* once the user has a raw pointer to it. Its memory then cannot be reused
  // for another tensor. If the pointer is writable, the values may also change at any time, so work
  // on them cannot be deferred.
  bool is_exposed() const { return exposed_.load(std::memory_order_relaxed); }
  bool may_change_unseen() const { return may_change_unseen_.load(std::memory_order_relaxed); }
  void expose(bool to_writes) {
    exposed_.store(true, std::memory_order_relaxed);
    if (to_writes) may_change_unseen_.store(true, std::memory_order_relaxed);
  }

  // Whether the storage wraps the user's const memory. Set it before sharing with other threads.
  bool is_read_only() const { return is_read_only_; }
  void make_read_only() { is_read_only_ = true; }

  // Whether the storage is part of the result, or a temporary, of the op that is in progress.
  bool was_made_by_this_op() const;
  void set_made_by_this_op();  // for a result that several ops fill piece by piece

  // A storage is *marked* while a late error may affect its values, and its ErrorState has the
  // details (failure.hpp). Any thread may test the mark. Only a FailureLog, holding its mutex, may
  // call `set_marked` and `error_state`.
  bool is_marked() const { return marked_.load(std::memory_order_relaxed); }
  void set_marked(bool marked) { marked_.store(marked, std::memory_order_relaxed); }
  ErrorState& error_state();

  // Marks the storage as lost without allocating, for when the host is out of memory.
  void abandon() noexcept {
    abandoned_ = true;
    set_marked(true);
  }
  bool take_abandoned() { return abandoned_ && abandoned_.exchange(false); }

 private:
  void allocate();

  Backend* backend_;
  std::byte* memory_ = nullptr;
  int64_t bytes_;
  std::atomic<uint64_t> version_ = 0;
  uint64_t creator_;  // the number of the op call that made this storage, or 0
  std::unique_ptr<ErrorState> error_state_;
  Device device_;
  bool owns_memory_ = true;
  bool is_read_only_ = false;
  std::atomic<bool> exposed_ = false;
  std::atomic<bool> may_change_unseen_ = false;
  std::atomic<bool> marked_ = false;
  std::atomic<bool> abandoned_ = false;
};

struct View {
  std::shared_ptr<Storage> storage;
  DType dtype = DType::float32;
  Layout layout;

  const Dims& shape() const { return layout.shape; }
  std::byte* data() const { return storage->memory() + layout.offset * size_of(dtype); }
  View with(const Layout& other) const { return {storage, dtype, other}; }

  // Whether two views might have bytes in common, and whether they are exactly the same elements.
  bool may_overlap(const View& other) const;
  bool is_same(const View& other) const {
    return storage == other.storage && dtype == other.dtype && layout == other.layout;
  }
};

}  // namespace wick
