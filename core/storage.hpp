// Storage: a block of bytes on one device. View: a storage, with the dtype and the layout that make
// those bytes a tensor's elements. Many views may share a storage, which lives as long as any does.
//
// A storage gets its memory when it is first used, not when it is made. Usually that is a moment
// later. But `compile` may find that an intermediate result need never be stored, and that result
// then costs no allocation.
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
struct Condition;

class Storage {
 public:
  Storage(Device device, int64_t bytes);
  Storage(Device device, int64_t bytes, Backend& backend);  // one that stands in for the device's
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
  void release();  // gives the memory back now

  // Uses memory that someone else owns: a user's buffer, or a place in a plan's arena.
  void borrow(std::byte* memory) {
    memory_ = memory;
    owns_memory_ = false;
  }

  // Counts writes, through any view. The tape uses it to notice that a saved value has changed.
  // Two threads that write at once may count as one, which is harmless, since the count still
  // changes. So a plain load and store will do, and are cheaper than an atomic increment.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void bump_version() { version_.store(version() + 1, std::memory_order_relaxed); }

  // The user holds a raw pointer, so the memory cannot be taken for another tensor. If that pointer
  // can write, the values may also change at any time, and work on them cannot be put off.
  bool is_exposed() const { return exposed_.load(std::memory_order_relaxed); }
  bool may_change_unseen() const { return may_change_unseen_.load(std::memory_order_relaxed); }
  void expose(bool to_writes) {
    exposed_.store(true, std::memory_order_relaxed);
    if (to_writes) may_change_unseen_.store(true, std::memory_order_relaxed);
  }

  // It is the user's const memory. Set before any other thread can see the storage.
  bool is_read_only() const { return is_read_only_; }
  void make_read_only() { is_read_only_ = true; }

  // Whether the storage is part of the result, or a temporary, of the op that is in progress.
  bool was_made_by_this_op() const;
  void hand_to_this_op();  // for a result that several ops fill, a part each

  // A storage is *marked* while an error may affect its values, and its Condition says how
  // (failure.hpp). Anyone may test the mark. Only a FailureLog, under its mutex, uses the other
  // two.
  bool is_marked() const { return marked_.load(std::memory_order_relaxed); }
  void set_marked(bool marked) { marked_.store(marked, std::memory_order_relaxed); }
  Condition& condition();

  // Marks it as lost without allocating, for when the host has no memory even for a Condition.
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
  uint64_t maker_;  // the op call that made it, or 0
  std::unique_ptr<Condition> condition_;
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

  // Whether the two might have bytes in common, and whether they are the very same elements.
  bool may_overlap(const View& other) const;
  bool is_same(const View& other) const {
    return storage == other.storage && dtype == other.dtype && layout == other.layout;
  }
};

}  // namespace wick
