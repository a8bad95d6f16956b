// The optimizer's support for data-parallel training: it can refuse a gradient that is not the same
// in every process. Stepping with such a gradient would let the model's replicas drift apart.
//
// Comparing values between processes is slow, and seldom needed. A gradient is marked when it is
// averaged, and the mark holds until something writes to it. Only gradients without a valid mark
// are compared: one from set_grad, one changed in place, or one that was never averaged.
#pragma once

#include <atomic>
#include <wick/state_dict.hpp>

#include "tensor_impl.hpp"

namespace wick::optim {

inline void mark_averaged(const Tensor& gradient) {
  gradient.impl().averaged_version = view_of(gradient).storage->version();
}

// A write through a raw pointer bumps no version, so exposed memory never counts as averaged.
inline bool is_averaged(const Tensor& gradient) {
  const Storage& storage = *view_of(gradient).storage;
  return gradient.impl().averaged_version == storage.version() && !storage.may_change_unseen();
}

// While a guard is alive, every optimizer runs the guard's checks before each step.
class SameGradientsGuard {
 public:
  // Each throws unless all processes have the same gradient, or the same description of a step.
  struct Checks {
    void (*compare)(const Parameter& parameter);  // for a gradient that is not marked
    void (*agree)(const std::string& step);
  };

  explicit SameGradientsGuard(const Checks* checks) {
    checks_ = checks;
    ++count_;
  }
  ~SameGradientsGuard() { --count_; }
  SameGradientsGuard(const SameGradientsGuard&) = delete;
  SameGradientsGuard& operator=(const SameGradientsGuard&) = delete;

  static const Checks* current() { return count_ > 0 ? checks_.load() : nullptr; }

 private:
  static inline std::atomic<const Checks*> checks_ = nullptr;
  static inline std::atomic<int> count_ = 0;
};

}  // namespace wick::optim
