// The driver's functions for memory, copies, streams and events.
#include <cstring>

#include "counts.hpp"
#include "memory.hpp"
#include "stream.hpp"

using namespace wick::emulator;

namespace {

// A place in a stream. An event that has not been recorded has none.
struct Event {
  CUstream stream = nullptr;
  uint64_t position = 0;
};

auto& events = *new Handles<CUevent, Event>("event");

std::byte* device_bytes(Address address, size_t bytes, Access access) {
  if (!is_device(address)) fault("{:#x} is not device memory", address);
  return reach(address, bytes, access);
}

void require_host(const void* memory) {
  if (is_device(std::bit_cast<Address>(memory))) fault("{} is not host memory", memory);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in another style

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return context_call<CUresult>(__func__, [&] {
    *address = allocate_device(bytes);
    return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

// The manual does not promise that this waits, so queued work that uses the block will fault.
CUresult cuMemFree(CUdeviceptr address) {
  return context_call<CUresult>(__func__, [&] { free_device(address); });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return context_call<CUresult>(__func__, [&] {
    if (flags != CU_MEMHOSTALLOC_DEVICEMAP) fault("unknown flags {:#x}", flags);
    *memory = allocate_pinned(bytes);
  });
}

// Pinned memory is read when the copy runs. Any other is first staged by the driver, so the caller
// may change it as soon as this returns.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return context_call<CUresult>(__func__, [&] {
    require_host(from);
    ++counts.copies_to_device;
    std::vector<std::byte> staged;
    if (!is_pinned(std::bit_cast<Address>(from), bytes)) {
      staged.assign(static_cast<const std::byte*>(from),
                    static_cast<const std::byte*>(from) + bytes);
    }
    const auto copy = [=, staged = std::move(staged)] {
      std::memcpy(device_bytes(to, bytes, Access::write), staged.empty() ? from : staged.data(),
                  bytes);
    };
    streams().at(stream).push({"a copy to the device", copy});
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return context_call<CUresult>(__func__, [&] {
    require_host(to);
    ++counts.copies_to_host;
    const auto copy = [=] { std::memcpy(to, device_bytes(from, bytes, Access::read), bytes); };
    streams().at(stream).push({"a copy to the host", copy});
  });
}

// The default stream, and the streams that synchronize with it, are not emulated.
CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return context_call<CUresult>(__func__, [&] {
    if (flags != CU_STREAM_NON_BLOCKING) fault("unknown flags {:#x}", flags);
    *stream = streams().add({});
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return context_call<CUresult>(__func__, [&] {
    ++counts.waits;
    Stream& stream = streams().at(handle);
    stream.run_until(stream.end());
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return context_call<CUresult>(
      __func__, [&] { return streams().at(stream).poll() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return context_call<CUresult>(__func__, [&] {
    if (flags != CU_EVENT_DISABLE_TIMING) fault("unknown flags {:#x}", flags);
    *event = events.add({});
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return context_call<CUresult>(__func__, [&] {
    if (streams().at(stream).capture) fault("events in a capture are not emulated");
    events.at(event) = {stream, streams().at(stream).end()};
  });
}

CUresult cuEventQuery(CUevent event) {
  return context_call<CUresult>(__func__, [&] {
    const auto [stream, position] = events.at(event);
    const bool has_passed = stream == nullptr || streams().at(stream).has_reached(position);
    return has_passed ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return context_call<CUresult>(__func__, [&] {
    ++counts.waits;
    const auto [stream, position] = events.at(event);
    if (stream != nullptr) streams().at(stream).run_until(position);
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
