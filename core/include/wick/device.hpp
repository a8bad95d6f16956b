// Device: where a tensor's memory lives and where its ops run.
//
// A Device is only a name; a Backend does the work (backend.hpp). Ops never move data between
// devices, since a hidden copy is a hidden cost. Mixing devices is an error: copy with `to`.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

namespace wick {

// Each device type has its own backend.
enum class DeviceType : std::uint8_t { cpu, cuda, remote };

// A device type and an index. It is cheap to copy, and the default is the CPU.
class Device {
 public:
  constexpr Device() = default;

  static constexpr Device cpu() { return {}; }  // the host's own memory and cores
  static Device cuda(int index = 0);  // throws DeviceError, with the reason, if there is none
  static Device best();               // cuda:0 where there is one, else the CPU
  static Device parse(std::string_view name);  // cpu, cuda, cuda:N, remote:HOST:PORT or best

  // The device that the wick-server at "HOST:PORT" serves. The first call connects, and later
  // ones give the same device for as long as that connection lasts. See also remote.hpp.
  static Device remote(std::string_view address);

  // cuda:1 has the type cuda and the index 1.
  constexpr DeviceType type() const { return type_; }
  constexpr int index() const { return index_; }
  constexpr bool is_cpu() const { return type_ == DeviceType::cpu; }
  constexpr bool is_cuda() const { return type_ == DeviceType::cuda; }
  constexpr bool is_remote() const { return type_ == DeviceType::remote; }

  // The tensors of one op must be on equal devices.
  friend constexpr bool operator==(Device, Device) = default;

 private:
  friend class RemoteDevices;
  constexpr Device(DeviceType type, int index) : type_(type), index_(index) {}

  DeviceType type_ = DeviceType::cpu;
  int index_ = 0;
};

// The device's name, such as "cpu" or "cuda:0".
std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

// Where this thread makes new tensors and modules. It starts as the CPU; see also DeviceGuard.
Device current_device();
void set_current_device(Device device);

// Waits for all queued work, and throws any error that this thread's work ran into.
void synchronize(Device device = current_device());

// How many threads a CPU op may use, for the whole process. The default is OMP_NUM_THREADS, or else
// the cores that the affinity mask and a cgroup's quota allow.
int get_num_threads();
void set_num_threads(int count);

// One device's memory. If several threads make tensors, the CPU's peak is an upper bound.
struct MemoryStats {
  std::int64_t live_bytes = 0;          // held by tensors now
  std::int64_t peak_bytes = 0;          // the highest value of live_bytes so far
  std::int64_t cached_bytes = 0;        // freed by tensors, and kept for reuse
  std::int64_t system_allocations = 0;  // calls to the system's or CUDA's allocator so far
};

MemoryStats memory_stats(Device device = current_device());  // counts all threads
void reset_peak_memory(Device device = current_device());    // sets peak_bytes to live_bytes
void empty_cache(Device device = current_device());          // returns cached memory to the system

namespace cuda {

int device_count();  // 0 without a GPU, a driver or a CUDA build
inline bool is_available() { return device_count() > 0; }  // whether Device::cuda() will work

}  // namespace cuda

}  // namespace wick
