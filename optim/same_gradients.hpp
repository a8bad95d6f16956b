// What an optimizer offers to data-parallel training: it can refuse a gradient that is not the same
// in every process. Stepping by such a gradient would let the copies of the model drift apart.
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

// A write through a raw pointer raises no version, so memory that has been exposed never counts.
inline bool is_averaged(const Tensor& gradient) {
  const Storage& storage = *view_of(gradient).storage;
  return gradient.impl().averaged_version == storage.version() && !storage.is_exposed();
}

// While one of these lives, every optimizer's step first calls `compare` for each parameter whose
// gradient is not marked. It throws unless all processes have the same gradient.
class SameGradientsGuard {
 public:
  using Compare = void (*)(const Parameter& parameter);

  explicit SameGradientsGuard(Compare compare) {
    compare_ = compare;
    ++count_;
  }
  ~SameGradientsGuard() { --count_; }
  SameGradientsGuard(const SameGradientsGuard&) = delete;
  SameGradientsGuard& operator=(const SameGradientsGuard&) = delete;

  static Compare current() { return count_ > 0 ? compare_.load() : nullptr; }

 private:
  static inline std::atomic<Compare> compare_ = nullptr;
  static inline std::atomic<int> count_ = 0;
};

}  // namespace wick::optim
