// Modes: the settings that change what an op does, and the guards that set them for a scope.
//
// Modes belong to a thread, so one thread can evaluate without gradients while another trains.
// A guard's destructor restores the previous value, so guards nest and are exception-safe:
//
//   {
//     NoGradGuard no_grad;
//     y = net(x);             // records nothing on the tape
//   }
#pragma once

#include <typeinfo>
#include <wick/device.hpp>

namespace wick {

class Queue;
class Trace;

namespace detail {

class ModuleScope;
struct OffTapeWatch;

struct Modes {
  bool grad = true;
  bool autocast = false;
  bool tf32 = false;
  bool anomaly = false;
  bool backward = false;  // the op in progress is a backward function
  bool validate = false;  // check each instruction before it runs; the tests turn this on
  bool fused = true;      // use fused kernels; the tests turn this off to run plain definitions
  bool is_single_threaded =
      false;  // use no worker threads; set in workers and data loaders, for example
  Device device;
  std::int64_t thread = 0;              // see `thread_number`
  std::uint64_t op_call = 0;            // see Storage::was_made_by_this_op
  const char* op = nullptr;             // the outermost op in progress, for error messages
  const ModuleScope* module = nullptr;  // the innermost module in progress
  Trace* trace = nullptr;
  Queue* queue = nullptr;            // set under `compile`
  OffTapeWatch* off_tape = nullptr;  // set while the code of a `custom_function` runs

  void begin_op(const char* name) {
    op = name;
    op_call = 0;
  }
};

// constinit tells the compiler that reading this needs no "is it initialised yet?" call.
extern constinit thread_local Modes modes;

// Gives `slot` a value until the end of the scope.
template <class T>
class [[nodiscard]] Override {
 public:
  Override(T& slot, T value) : slot_(slot), previous_(slot) { slot = value; }
  ~Override() { slot_ = previous_; }
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;

 private:
  T& slot_;
  T previous_;
};

std::string class_name(const std::type_info& type);  // without its namespace

// During this scope, errors and traces attribute ops to the module `name`, of class `type`.
class ModuleScope {
 public:
  ModuleScope(const char* name, const std::type_info& type);
  ~ModuleScope();
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;

  std::string path() const;  // "encoder.0"
  const std::type_info& type() const { return type_; }
  std::string describe() const;  // "encoder.0 (Linear)"

 private:
  const char* name_;
  const std::type_info& type_;
  const ModuleScope* parent_;
  std::int64_t event_ = -1;  // its event in the trace
};

}  // namespace detail

// Whether this thread's ops are recorded on the tape. It is false under a NoGradGuard.
inline bool is_grad_enabled() { return detail::modes.grad; }

// New tensors and modules go to `device`.
struct [[nodiscard]] DeviceGuard : private detail::Override<Device> {
  explicit DeviceGuard(Device device) : Override(detail::modes.device, device) {}
};

// Turns recording on or off, as torch.set_grad_enabled does.
struct [[nodiscard]] GradModeGuard : private detail::Override<bool> {
  explicit GradModeGuard(bool enabled) : Override(detail::modes.grad, enabled) {}
};

// Ops are not recorded on the tape.
struct [[nodiscard]] NoGradGuard : GradModeGuard {
  NoGradGuard() : GradModeGuard(false) {}
};

// Matmuls and convolutions of float32 tensors take and give bfloat16. Sums, softmax, norms and
// losses give float32. Parameters, their gradients and the optimizer stay float32.
struct [[nodiscard]] AutocastGuard : private detail::Override<bool> {
  explicit AutocastGuard(bool enabled = true) : Override(detail::modes.autocast, enabled) {}
};

// A GPU may round the operands of float32 matmuls to 10 bits of mantissa, for speed.
struct [[nodiscard]] Tf32Guard : private detail::Override<bool> {
  explicit Tf32Guard(bool enabled = true) : Override(detail::modes.tf32, enabled) {}
};

// The first op to produce a NaN, forward or backward, throws. Checking every result is slow.
struct [[nodiscard]] AnomalyGuard : private detail::Override<bool> {
  explicit AnomalyGuard(bool enabled = true) : Override(detail::modes.anomaly, enabled) {}
};

}  // namespace wick
