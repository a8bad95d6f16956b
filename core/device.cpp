// From a device to the backend that does its work.
#include <ostream>

#include "backend.hpp"
#include "check.hpp"

namespace wick {

// A weak reference does not make the linker pull in its definition from a static library, so a
// program without remote devices does not link the remote backend. These two are called only for a
// remote device, and the code that made that device has already pulled them in.
[[gnu::weak]] Backend& remote_backend(int index);
[[gnu::weak]] std::string remote_address(int index);

Device Device::cuda(int index) {
  cuda_backend(index);
  return {DeviceType::cuda, index};
}

Device Device::best() { return cuda::is_available() ? cuda() : cpu(); }

std::string to_string(Device device) {
  if (device.is_remote()) return "remote:" + remote_address(device.index());
  return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

Backend& backend_for(Device device) {
  if (device.is_remote()) return remote_backend(device.index());
  return device.is_cpu() ? cpu_backend() : cuda_backend(device.index());
}

Device current_device() { return detail::modes.device; }
void set_current_device(Device device) { detail::modes.device = device; }

void synchronize(Device device) {
  if (detail::modes.queue != nullptr) detail::modes.queue->flush();
  Backend& backend = backend_for(device);
  backend.synchronize();
  backend.failures()->report();
}

MemoryStats memory_stats(Device device) { return backend_for(device).memory_stats(); }
void reset_peak_memory(Device device) { backend_for(device).reset_peak_memory(); }
void empty_cache(Device device) { backend_for(device).empty_cache(); }

}  // namespace wick
