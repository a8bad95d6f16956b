// What every function of the emulated libraries has in common: one lock, and checked handles.
//
// All state here is made with `new` and never destroyed, since a tensor that outlives main still
// calls the driver to free its memory.
#pragma once

#include <bit>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "fault.hpp"

namespace wick::emulator {

std::mutex& api_mutex();

// Faults unless this thread has pushed a context.
void require_context();

// Runs the body of an API function. One that returns nothing has succeeded, which is 0 in both
// CUresult and cublasStatus_t.
template <class Status, class Body>
Status api_call(const char* function, Body body) {
  const std::lock_guard lock(api_mutex());
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Status{};
    } else {
      return body();
    }
  } catch (const Fault& fault) {
    abort_with(fault, function);
  }
}

// The same, for the many functions that need a current context.
template <class Status, class Body>
Status context_call(const char* function, Body body) {
  return api_call<Status>(function, [&] {
    require_context();
    return body();
  });
}

uintptr_t next_handle();

// The objects behind one kind of handle. A handle is a serial number rather than an address:
// malloc reuses addresses, so the handle of a destroyed graph could come to name a new one.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(Object object) {
    const auto handle = std::bit_cast<Handle>(next_handle());
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  Object& at(Handle handle) {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) fault("the {} was never made, or has been destroyed", kind_);
    return found->second;
  }

  void destroy(Handle handle) {
    at(handle);
    objects_.erase(handle);
  }

 private:
  const char* kind_;
  std::unordered_map<Handle, Object> objects_;
};

}  // namespace wick::emulator
